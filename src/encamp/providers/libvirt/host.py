"""What the hypervisor can run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree import ElementTree

from encamp.provider import PermanentError
from encamp.providers.libvirt.virsh import Virsh

MOST_CPUS = 255  # more would need an IOMMU in the guest
DOCKER = "Docker is here too: if guests reach nothing beyond the host, let the bridges `vir-+` through DOCKER-USER"
NO_KVM = (
    "libvirt offers no KVM, so guests are emulated and many times slower. "
    "Turn on virtualisation in the firmware, or nested virtualisation, so that the host has /dev/kvm"
)


@dataclass(frozen=True)
class Host:
    arch: str
    has_kvm: bool
    boards: Mapping[str, int]  # QEMU's machine types, each with the most CPUs that it takes
    cpus: int
    memory: int  # bytes
    has_selinux: bool


async def lacks_uefi(virsh: Virsh, board: str) -> bool:
    (described,) = await virsh.ask(["domcapabilities", "--machine", board])
    return bool(described) and ElementTree.fromstring(described).find("os/enum/value[.='efi']") is None


async def describe(virsh: Virsh) -> Host:
    capabilities = ElementTree.fromstring(await virsh.run("capabilities"))
    arch = capabilities.findtext("host/cpu/arch", "")
    guest = capabilities.find(f"guest/arch[@name='{arch}']")
    if guest is None:
        raise PermanentError(f"libvirt finds no QEMU for {arch} on its host; install qemu-system, or qemu-kvm")
    cells = capabilities.findall("host/topology/cells/cell/memory")
    return Host(
        arch=arch,
        has_kvm=guest.find("domain[@type='kvm']") is not None,
        boards={board.text or "": int(board.get("maxCpus", MOST_CPUS)) for board in guest.iter("machine")},
        cpus=len(capabilities.findall("host/topology/cells/cell/cpus/cpu")),
        memory=sum(int(cell.text or 0) for cell in cells) * 1024,
        has_selinux=capabilities.find("host/secmodel[model='selinux']") is not None,
    )
