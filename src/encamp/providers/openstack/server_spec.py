"""From a machine in the file to resources."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict

from encamp.provider import Declared, Interface, Machine, Resource, SettingError, digest, reference
from encamp.providers.openstack.base import ExternalSpec, LinkSpec
from encamp.providers.openstack.floating_ip import AssociationSpec
from encamp.providers.openstack.key_pair import KeyPairSpec
from encamp.providers.openstack.options import OpenStackOptions
from encamp.providers.openstack.port import ExternalInterfacesSpec, InterfaceSpec, PortSpec, Wiring
from encamp.providers.openstack.security_group import GroupSpec, MembershipSpec
from encamp.providers.openstack.volume import AttachmentSpec, VolumeSpec, gibibytes

_SSH, _WINRM = 22, 5986


class RootDisk(TypedDict, total=False):
    id: str  # with "zone", a declared volume's
    zone: str
    size: int  # GiB, for a new one


class ServerSpec(TypedDict):
    image: str | None  # None when a declared volume is the root disk
    size: str | None
    networks: list[Wiring]  # the interfaces that only a new server can change
    management_network: str | None
    boot_order: list[Wiring]  # all interfaces
    security_groups: list[str]
    volumes: RootDisk | None
    data_volumes: NotRequired[list[str] | None]  # the ids of the other declared volumes, in order
    user_data: str | None
    ssh: str | bool | None  # the public key, unless the key pair exists already
    key_name: str | None
    password: bool  # the guest is to post one
    connection: str
    hostname: str | None
    booking: str | None  # the scheduler's hint
    ip_version: int
    openstack: dict[str, Any]  # the rest of MachineOptions, where it differs from the defaults


class ExternalServerSpec(ExternalSpec, total=False):
    management_network: str | None
    password: bool
    ip_version: int
    openstack: dict[str, Any]


def router_key(network: str) -> str:
    return f"routers.{network}"


def public_network(declared: Declared[Machine], management: str | None) -> str | None:
    """The declared network that the machine's public address leads to, if it has one that does."""
    machine, to = declared.settings, getattr(declared.options, "public_to", None)
    if not machine.public_ip:
        return None
    if to:
        return next((each.network for each in machine.networks if to in (each.network, each.address)), None)
    return next((each.network for each in machine.networks if management in (None, each.network)), None)


def resources(declared: Declared[Machine], site: OpenStackOptions) -> Iterator[Resource]:
    machine, options = declared.settings, declared.options
    _refuse_the_impossible(declared)
    groups = {name: f"security_groups.{name}" for name in machine.security_groups}
    if machine.public_ip and not groups and not machine.external and site.default_groups == ("default",):
        login = _login_group(declared)
        yield login
        groups = {login.key.partition(".")[2]: login.key}
    key_pair = _key_pair(declared)
    if key_pair:
        yield key_pair
    group_ids = [reference(key) for key in groups.values()]
    fixed: list[Wiring] = []
    order: list[Wiring] = []
    for index, (name, interface) in enumerate(_named_interfaces(machine)):
        is_first = interface.network == site.management_network if site.management_network else index == 0
        # One that may turn out to be external must not have interfaces added to it.
        if (is_first and not fixed) or machine.external:
            yield from filter(None, [_held_port(declared, interface)])
            fixed.append(_interface(declared, name, interface))
            order.append(fixed[-1])
        else:
            port, link = _plugged(declared, name, interface, group_ids)
            yield from (port, link)
            order.append({"as": link.spec["as"], "port": reference(port.key), "on": reference(port.key, "network")})
    boot = next((disk for disk in machine.volumes if disk.boot), None)
    root = f"volumes.{boot.volume}" if boot and boot.volume else None
    booking = f"bookings.{machine.booking}" if machine.booking else None
    root_disk: RootDisk | None = None
    if root:
        root_disk = {"id": reference(root), "zone": reference(root, "zone")}
    elif boot:
        root_disk = {"size": gibibytes(boot.size or 0)}
    data_volumes = [reference(f"volumes.{disk.volume}") for disk in machine.named_disks.values() if disk.volume]
    spec: ServerSpec = {
        "image": None if root else machine.image,
        "size": machine.size,
        "networks": fixed,
        "management_network": site.management_network,
        "boot_order": order,
        "security_groups": group_ids,
        "volumes": root_disk,
        "data_volumes": data_volumes or None,
        "user_data": machine.user_data.text if machine.user_data else None,
        "ssh": (False if key_pair.external else declared.public_key) if key_pair else None,
        "key_name": reference(key_pair.key, "name") if key_pair else None,
        "password": machine.password == "generated",
        "connection": machine.connection,
        "hostname": declared.hostname,
        "booking": booking and reference(booking, "reservation"),
        "ip_version": options.ip_version,
        "openstack": options.model_dump(mode="json", exclude={"ip_version", "public_to"}, exclude_defaults=True),
    }
    # Not the key pair, the groups or the later ports: a running machine does without them.
    networks = [f"networks.{each['as']}" for each in fixed if "network" in each]
    named = [each.network for each in machine.networks if each.network]
    is_only_on_those = len(named) == len(machine.networks) and site.management_network in (None, *named)
    notes = {
        "ports": declared.dialled_ports,
        "serves": declared.serves,
        "public": bool(machine.public_ip),
        "networks": named if is_only_on_those else [],
        "groups": list(groups.values()),
    }
    # A router serves the metadata, and cloud-init does not wait for that.
    routers = tuple(map(router_key, named))
    yield Resource(
        declared.key, "machine", spec, (*networks, *filter(None, (root, booking))), after=routers, notes=notes
    )
    yield from _links(declared, site, groups)


def adopted(declared: Declared[Machine], site: OpenStackOptions, itself: Resource) -> Iterator[Resource]:
    machine, options = declared.settings, declared.options
    _check_disks(machine)
    spec: ExternalServerSpec = {
        "name": itself.spec["name"],
        "required": True,
        "management_network": site.management_network,
        "password": machine.password == "generated",
        "ip_version": options.ip_version,
        "openstack": {"key_pair": options.key_pair},
    }
    yield Resource(itself.key, itself.kind, spec, external=True)
    yield from _held_ports(declared)
    yield from _links(declared, site, {name: f"security_groups.{name}" for name in machine.security_groups})


def _links(declared: Declared[Machine], site: OpenStackOptions, groups: dict[str, str]) -> Iterator[Resource]:
    """What is added to a machine once it runs, and so can be added to an external one."""
    machine, name = declared.settings, declared.name
    if machine.external and machine.networks:
        spec: ExternalInterfacesSpec = {
            "server": reference(declared.key),
            "managed": reference(declared.key, "managed"),
            "interfaces": [_interface(declared, *each) for each in _named_interfaces(machine)],
            "ip_version": declared.options.ip_version,
        }
        yield Resource(f"interfaces.{name}", "interface", spec, part_of=declared.key, external=True)
    spared = [reference(port.key) for port in _held_ports(declared)]
    for group, key in groups.items():
        membership = MembershipSpec(**_ends(declared, group, key), group=reference(key), spared=spared)
        yield _link(declared, "membership", membership, key)
    earlier: tuple[str, ...] = ()  # one at a time, so that the guest meets them in the file's order
    for called, disk in machine.named_disks.items():
        key = f"disks.{called}@{name}" if disk.size else f"volumes.{called}"
        if disk.size:
            size = VolumeSpec(size=gibibytes(disk.size), near=reference(declared.key, "zone"))
            yield Resource(key, "disk", size, part_of=declared.key)
        device = None if disk.device == "auto" else disk.device
        attachment = AttachmentSpec(**_ends(declared, called, key), volume=reference(key), device=device)
        link = dataclasses.replace(_link(declared, "attachment", attachment, key), after=earlier)
        earlier = (link.key,)
        yield link
    if machine.public_ip:
        yield from _public_address(declared, site)


def _ends(declared: Declared[Machine], called: str, end: str) -> LinkSpec:
    is_ours = end.startswith("disks.") or reference(end, "managed")
    return {"as": called, "server": reference(declared.key), "managed": [reference(declared.key, "managed"), is_ours]}


def _link(declared: Declared[Machine], kind: str, spec: LinkSpec, *uses: str) -> Resource:
    key = f"{kind}s.{spec['as']}@{declared.name}"
    return Resource(key, kind, spec, uses, declared.key, "if-exists" if declared.settings.external else False)


def _public_address(declared: Declared[Machine], site: OpenStackOptions) -> Iterator[Resource]:
    machine, to = declared.settings, declared.options.public_to
    if machine.public_ip is True:
        address = Resource(f"public_ips.{declared.name}@{declared.provider}", "floating_ip")
    else:
        spec = ExternalSpec(name=str(machine.public_ip), required=True, setting="public_ip")
        address = Resource(f"held_ips.{declared.name}", "floating_ip", spec, external=True)
    yield address
    network, after = public_network(declared, site.management_network), []
    if network:
        after.append(router_key(network))  # which is there unless the network is external
        after += [f"interfaces.{network}@{declared.name}"]
    if to and to == network:
        to = reference(f"networks.{network}")
    elif to and not (set(to) <= set("0123456789.") or "${" in to):
        raise SettingError("openstack.public_to", f"{to!r} is none of the machine's `networks`, nor an IPv4 address")
    link: AssociationSpec = {
        **_ends(declared, "public", address.key),
        "ip": reference(address.key),
        "address": reference(address.key, "address"),
        "to": to or reference(declared.key, "private_address"),
    }
    yield _link(declared, "association", link, address.key, *after)


def _named_interfaces(machine: Machine) -> Iterator[tuple[str, Interface]]:
    seen: Counter[str] = Counter()
    for each in machine.networks:
        name = each.network or f"{'port' if each.port else 'pool'}-{digest(each.port or each.one_of)[:8]}"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}-{seen[name]}", each


def _interface(declared: Declared[Machine], name: str, interface: Interface) -> Wiring:
    port = _held_port(declared, interface)
    if port and interface.port:
        return {"as": interface.port, "port": reference(port.key), "on": reference(port.key, "network")}
    if interface.network:
        return {"as": name, "network": reference(f"networks.{interface.network}"), "address": interface.address}
    return {"as": " or ".join(interface.one_of), "one_of": list(interface.one_of), "address": interface.address}


def _held_ports(declared: Declared[Machine]) -> Iterator[Resource]:
    return filter(None, (_held_port(declared, interface) for interface in declared.settings.networks))


def _held_port(declared: Declared[Machine], interface: Interface) -> Resource | None:
    """The port that the interface names as existing already, if it does."""
    if not interface.port:
        return None
    spec = ExternalSpec(name=interface.port, required=True, setting="networks")
    return Resource(f"held_ports.{digest(interface.port)[:8]}@{declared.provider}", "port", spec, external=True)


def _plugged(
    declared: Declared[Machine], name: str, interface: Interface, groups: list[str]
) -> tuple[Resource, Resource]:
    """The port and the link of an interface that can come and go on a running server."""
    port = _held_port(declared, interface) or Resource(
        f"ports.{name}@{declared.name}@{declared.provider}",
        "port",
        PortSpec(**_interface(declared, name, interface), security_groups=groups),
        (f"networks.{interface.network}",) if interface.network else (),
    )
    called = reference(port.key, "network_name") if interface.one_of else interface.port or name
    spec: InterfaceSpec = {
        "as": called,
        "server": reference(declared.key),
        "port": reference(port.key),
        "ip_version": declared.options.ip_version,
    }
    return port, Resource(f"interfaces.{name}@{declared.name}", "interface", spec, (port.key,), part_of=declared.key)


def _key_pair(declared: Declared[Machine]) -> Resource | None:
    name = declared.options.key_pair
    if name:
        return Resource(f"key_pairs.{digest(name)[:8]}@{declared.provider}", "key_pair", {"name": name}, external=True)
    if declared.settings.connection == "winrm" and declared.settings.password != "generated":
        return None
    key = " ".join((declared.public_key or "").split()[:2])
    return Resource(f"key_pairs.{digest(key)[:8]}@{declared.provider}", "key_pair", KeyPairSpec(public_key=key))


def _login_group(declared: Declared[Machine]) -> Resource:
    """A group that opens the login port. The project's `default` lets nobody in at a public address."""
    port = declared.settings.ssh.port or (_WINRM if declared.settings.connection == "winrm" else _SSH)
    spec = GroupSpec(rules=[["tcp", port, port, "0.0.0.0/0"]])
    return Resource(f"security_groups.login-{port}@{declared.provider}", "security_group", spec)


def _check_disks(machine: Machine) -> None:
    if sum(disk.boot for disk in machine.volumes) > 1:
        raise SettingError("volumes", "only one disk can have `boot`")


def _refuse_the_impossible(declared: Declared[Machine]) -> None:
    machine, options = declared.settings, declared.options
    _check_disks(machine)
    if not machine.image and not any(disk.boot and disk.volume for disk in machine.volumes):
        raise SettingError("image", "an OpenStack machine needs one, or a volume with `boot: true`")
    needs_key = machine.password == "generated" or (machine.ready != "none" and machine.connection == "ssh")
    if options.key_pair and not machine.ssh.key and needs_key:
        raise SettingError("openstack.key_pair", "needs that pair's private key; name its file in `ssh.key`")
    if machine.booking and (options.availability_zone or "reservation" in options.scheduler_hints):
        raise SettingError("booking", "chooses the hosts; drop `availability_zone` and the hint `reservation`")
