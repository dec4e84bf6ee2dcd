"""From a machine in the file to resources."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from encamp.provider import Declared, Interface, Machine, Resource, SettingError, digest, reference
from encamp.providers.aws import placement
from encamp.providers.aws.address import AssociationSpec
from encamp.providers.aws.base import TaggedSpec
from encamp.providers.aws.key_pair import KeyPairSpec
from encamp.providers.aws.options import MachineOptions
from encamp.providers.aws.security_group import AMONG_MEMBERS, GroupSpec
from encamp.providers.aws.volume import DEVICES, AttachmentSpec, gibibytes

_DEFAULT_SIZE = "t3.micro"
_SSH, _WINRM = 22, 5986


class InstanceSpec(TaggedSpec):
    image: str
    size: str
    networks: list[dict[str, Any]]  # each by "id", "port" or "one_of"
    security_groups: list[list[str]]  # for each interface
    root_size: int | None  # GiB
    volumes: list[dict[str, Any]]  # its own disks
    near: str | None  # the zone of its first named volume
    user_data: str | None
    ssh: str | None  # the public key, unless the key pair exists already
    key_name: str | None
    password: bool  # EC2 is to generate one
    public_ip: bool | str
    aws: dict[str, Any]  # the rest of MachineOptions, where it differs from the defaults


def resources(declared: Declared[Machine], login_from: str) -> Iterator[Resource]:
    machine: Machine = declared.settings
    options: MachineOptions = declared.options
    if not machine.image:
        raise SettingError("image", "an AWS machine needs one: an id, a name, tag:KEY=VALUE or ssm:PATH")
    _refuse_the_impossible(machine, options)
    groups: list[list[str]] = []  # the keys for each interface
    for interface in machine.networks or [None]:
        if (interface and interface.port) or (options.default_security_group and not machine.security_groups):
            groups.append([])
        elif machine.security_groups:
            groups.append([f"security_groups.{name}" for name in machine.security_groups])
        else:
            login_groups = list(_login_groups(declared, interface, login_from))
            yield from login_groups
            groups.append([group.key for group in login_groups])
    key_pair = _key_pair(declared)
    if key_pair:
        yield key_pair
    own = [disk for disk in machine.volumes if disk.size and not disk.boot]
    volumes = [f"volumes.{disk.volume}" for disk in machine.volumes if disk.volume]
    spec: InstanceSpec = {
        "image": machine.image,
        "size": machine.size or _DEFAULT_SIZE,
        "networks": [_interface(interface) for interface in machine.networks],
        "security_groups": [[reference(key) for key in keys] for keys in groups],
        "root_size": next((gibibytes(disk.size) for disk in machine.volumes if disk.boot and disk.size), None),
        "volumes": [
            {"size": gibibytes(disk.size or 0), "device": disk.device or device}
            for disk, device in zip(own, DEVICES, strict=False)
        ],
        "near": reference(volumes[0], "zone") if volumes else None,
        "user_data": machine.user_data.text if machine.user_data else None,
        "ssh": declared.public_key if key_pair and not key_pair.external else None,
        "key_name": reference(key_pair.key, "name") if key_pair else None,
        "password": machine.password == "generated",
        "public_ip": machine.public_ip,
        "tags": options.tags,
        "aws": options.model_dump(mode="json", exclude={"tags"}, exclude_defaults=True),
    }
    networks = [f"networks.{interface.network}" for interface in machine.networks if interface.network]
    # Not the key pair: a running machine does without it.
    uses = dict.fromkeys([*networks, *(key for keys in groups for key in keys)])
    by_jump = machine.connection == "ssh" and machine.ready != "none" and machine.ssh.jump not in (None, declared.name)
    notes = {
        "ports": declared.dialled_ports,
        "serves": declared.serves,
        "jump": machine.ssh.jump,
        "ports_by_jump": [machine.ssh.port or _SSH] if by_jump else [],
        "public": bool(machine.public_ip or options.auto_public_ip),
        "networks": [interface.network for interface in machine.networks if interface.network],
        "groups": groups,
        "default_groups": not machine.security_groups,
    }
    yield Resource(declared.key, "machine", spec, tuple(uses), notes=notes)
    yield from links(declared, first_position=len(own))


def links(declared: Declared[Machine], first_position: int = 0) -> Iterator[Resource]:
    """What is added to a machine once it runs, and so can be added to an external one."""
    key, name, machine = declared.key, declared.name, declared.settings
    for position, disk in enumerate((disk for disk in machine.volumes if disk.volume), first_position):
        volume = f"volumes.{disk.volume}"
        spec: AttachmentSpec = {
            "volume": reference(volume),
            "machine": reference(key),
            "zones": [reference(volume, "zone"), reference(key, "zone")],
            "device": disk.device,
            "position": position,
        }
        yield Resource(f"attachments.{disk.volume}@{name}", "attachment", spec, (volume,), part_of=key)
    if machine.public_ip:
        if machine.public_ip is True:
            address = Resource(
                f"public_ips.{name}@{declared.provider}", "address", TaggedSpec(tags=declared.options.tags)
            )
        else:
            address = Resource(f"held_ips.{name}", "address", {"name": machine.public_ip}, external=True)
        yield address
        link: AssociationSpec = {
            "allocation": reference(address.key),
            "address": reference(address.key, "address"),
            "interface": reference(key, "interface"),
            "on_external": bool(machine.external),
        }
        yield Resource(f"associations.{name}", "association", link, (address.key,), part_of=key)


def check_disks(machine: Machine) -> None:
    if len(machine.volumes) > len(DEVICES):
        raise SettingError("volumes", f"has more than the limit of {len(DEVICES)} disks")
    if sum(disk.boot for disk in machine.volumes) > 1:
        raise SettingError("volumes", "only one disk can have `boot`")
    for disk in machine.volumes:
        if disk.boot and (disk.volume or disk.device):
            raise SettingError("volumes", "the root disk is made from the image; write {size: 20GiB, boot: true}")


def _refuse_the_impossible(machine: Machine, options: MachineOptions) -> None:
    check_disks(machine)
    if options.zone and any(not interface.one_of for interface in machine.networks):
        raise SettingError("aws.zone", "a machine is in its network's zone; set `aws.zone` on the network")
    if options.auto_public_ip is not None and (len(machine.networks) != 1 or machine.networks[0].port):
        raise SettingError("aws.auto_public_ip", "needs exactly one network, which is no `port`; or use `public_ip`")
    if options.key_pair and not machine.ssh.key and machine.ready != "none":
        raise SettingError("aws.key_pair", "needs that pair's private key; name its file in `ssh.key`")


def _interface(interface: Interface) -> dict[str, Any]:
    if interface.network:
        return {"as": interface.network, "id": reference(f"networks.{interface.network}"), "address": interface.address}
    if interface.port:
        return {"as": interface.port, "port": interface.port}
    return {"one_of": list(interface.one_of), "address": interface.address}


def _key_pair(declared: Declared[Machine]) -> Resource | None:
    name = declared.options.key_pair
    if name:
        return Resource(f"key_pairs.{digest(name)[:8]}@{declared.provider}", "key_pair", {"name": name}, external=True)
    key = " ".join((declared.public_key or "").split()[:2])
    if declared.settings.connection == "winrm" and declared.settings.password != "generated":
        return None
    if not key.startswith(("ssh-rsa ", "ssh-ed25519 ")):
        raise SettingError("ssh.key", "EC2 takes only RSA and Ed25519 keys; name one of those, or none")
    return Resource(f"key_pairs.{digest(key)[:8]}@{declared.provider}", "key_pair", KeyPairSpec(public_key=key))


def _login_groups(declared: Declared[Machine], interface: Interface | None, source: str) -> Iterator[Resource]:
    """The groups of a machine that names none. The VPC's own lets nobody in, and is shared with strangers."""
    network = interface.network if interface else None
    scope = f"{network or digest(interface.one_of)[:8]}@{declared.provider}" if interface else declared.provider
    where = placement.locator([interface] if interface else [], "vpc")
    rules: dict[str, list[list[Any]]] = {"default": [list(AMONG_MEMBERS), ["tcp", _SSH, _SSH, source]]}
    port = _WINRM if declared.settings.connection == "winrm" else declared.settings.ssh.port or _SSH
    if port != _SSH:
        rules[f"login-{port}"] = [["tcp", port, port, source]]
    for name, allowed in rules.items():
        uses = (f"networks.{network}",) if network else ()
        yield Resource(f"security_groups.{name}@{scope}", "security_group", GroupSpec(where=where, rules=allowed), uses)
