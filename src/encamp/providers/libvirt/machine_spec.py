"""From a machine in the file to resources."""

from __future__ import annotations

from collections.abc import Iterator

from encamp.provider import Declared, Machine, Resource, SettingError, reference
from encamp.providers.libvirt.domain_xml import TARGETS
from encamp.providers.libvirt.specs import AttachmentSpec, Drive, GuestSpec, Membership, NetworkSpec, VolumeSpec

_MEMORY, _LEAST_MEMORY = 2 * 2**30, 64 * 2**20
_CPUS = 1
_USER = "encamp"


def resources(declared: Declared[Machine]) -> Iterator[Resource]:
    """The domain, with the default network, the disks of its own and the attachments that it needs."""
    machine, key = declared.settings, declared.key
    if not machine.image:
        raise SettingError("image", "a libvirt machine needs one: the path or URL of a qcow2 cloud image")
    _refuse_the_impossible(machine)
    check_disks(machine)
    networks = [(f"networks.{each.network}", each.network, each.address) for each in machine.networks if each.network]
    if not networks:
        # libvirt's own `default` is often not running, and everybody shares it.
        networks = [(f"networks.default@{declared.provider}", "default", None)]
        yield Resource(networks[0][0], "network", NetworkSpec(cidr=None, internal=False))
    volumes = []
    for name, disk in machine.named_disks.items():
        volume = f"volumes.{name}" if disk.volume else f"volumes.{name}@{declared.name}"
        if not disk.volume:
            yield volume_of(volume, disk.size)
        volumes.append(Drive(path=reference(volume, "path"), serial=reference(volume, "serial")))
        link: AttachmentSpec = {"as": name, "machine": reference(key), **volumes[-1]}
        yield Resource(f"attachments.{name}@{declared.name}", "attachment", link, (volume,), part_of=key)
    spec: GuestSpec = {
        "image": machine.image,
        "folder": declared.folder,
        "cpus": int(machine.cpus or _CPUS),
        "memory": machine.memory or _MEMORY,
        "root_size": next((disk.size for disk in machine.volumes if disk.boot), None),
        "networks": [_membership(*each) for each in networks],
        # Attached from the start, so that cloud-init finds them. Later changes are the attachments' business.
        "first_volumes": volumes,
        "hostname": declared.hostname,
        "user": machine.user or _USER,
        "ssh": declared.public_key,
        "user_data": machine.user_data.text if machine.user_data else None,
        "libvirt": declared.options.model_dump(mode="json", exclude_defaults=True),
    }
    yield Resource(key, "machine", spec, uses=tuple(dict.fromkeys(each[0] for each in networks)))


def volume_of(key: str, size: int | None) -> Resource:
    if not size:
        raise SettingError("size", "a libvirt volume needs one, such as 10GiB")
    return Resource(key, "volume", VolumeSpec(size=size), notes={"is_new": True})  # `check` sees that only if it is


def _membership(key: str, name: str, address: str | None) -> Membership:
    own_name, cidr, gateway, maker = (reference(key, output) for output in ("name", "cidr", "gateway", "maker"))
    return {"as": name, "address": address, "name": own_name, "cidr": cidr, "gateway": gateway, "maker": maker}


def _refuse_the_impossible(machine: Machine) -> None:
    if machine.cpus and machine.cpus != int(machine.cpus):
        raise SettingError("cpus", "a virtual machine has whole CPUs; round it up")
    if machine.memory and machine.memory < _LEAST_MEMORY:
        raise SettingError("memory", "no guest boots in less than 64MiB; write the unit, as in 1GiB")
    if not all(each.network for each in machine.networks):
        raise SettingError("networks", "libvirt has no ports or pools; name one network")
    if len({each.network for each in machine.networks}) < len(machine.networks):
        raise SettingError("networks", "names a network twice; remove one")


def check_disks(machine: Machine) -> None:
    if sum(disk.boot for disk in machine.volumes) > 1:
        raise SettingError("volumes", "only one disk can have `boot`")
    if len(machine.named_disks) < sum(not disk.boot for disk in machine.volumes):
        raise SettingError("volumes", "names a volume twice; remove one")
    if len(machine.named_disks) > len(TARGETS):
        raise SettingError("volumes", f"has more than the limit of {len(TARGETS)} disks")
    for disk in machine.volumes:
        if disk.boot and disk.volume:
            raise SettingError("volumes", "the root disk is made from the image; write {size: 20GiB, boot: true}")
        if disk.device:
            raise SettingError("volumes", "the guest names its own disks; drop `device`, and use the output `devices`")
    if machine.external and machine.named_disks:
        raise SettingError("volumes", "Encamp adds no disk to an external domain; drop them, or `external`")
