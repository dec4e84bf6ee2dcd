"""What the hypervisor can run."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree import ElementTree

from encamp.provider import PermanentError
from encamp.providers.libvirt.virsh import Virsh

NO_KVM = (
    "libvirt offers no KVM, so guests are emulated and many times slower. "
    "Turn on virtualisation in the firmware, or nested virtualisation, so that the host has /dev/kvm"
)


@dataclass(frozen=True)
class Host:
    arch: str
    has_kvm: bool
    boards: frozenset[str]  # QEMU's machine types
    memory: int  # bytes
    has_selinux: bool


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
        boards=frozenset(board.text or "" for board in guest.iter("machine")),
        memory=sum(int(cell.text or 0) for cell in cells) * 1024,
        has_selinux=capabilities.find("host/secmodel[model='selinux']") is not None,
    )
