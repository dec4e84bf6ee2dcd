"""The XML that defines a guest."""

from __future__ import annotations

import string
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from encamp.provider import Request
from encamp.providers.libvirt import notes
from encamp.providers.libvirt.specs import GuestSpec
from encamp.providers.libvirt.virsh import element

TARGETS = tuple(f"vd{letter}" for letter in string.ascii_lowercase[2:22])  # for volumes, after the root and the seed
_PORTS_FOR_OTHERS = 8  # on a PCI Express board, each device takes a port, and those cannot be added while it runs


def root_of(name: str) -> str:
    return f"{name}.qcow2"


def seed_of(name: str) -> str:
    return f"{name}.seed.iso"


def console_of(name: str) -> str:
    return f"{name}.console.log"


def files_of(xml: Element) -> set[str]:
    """A domain's own files, with the overlays that snapshots have put on its root. A user's copy is none of them."""
    name = xml.findtext("name", "")
    used = {source.get("file", "").rpartition("/")[2] for source in xml.iterfind("devices/disk//source")}
    return {root_of(name), seed_of(name), console_of(name), *(each for each in used if each.startswith(f"{name}."))}


def disk(path: str, target: str, serial: str | None = None) -> Element:
    """Describes a disk by its path. AppArmor would not let QEMU open it as a pool's volume."""
    return element(
        "disk",
        element("driver", name="qemu", type="qcow2", discard="unmap"),
        element("source", file=path),
        element("target", dev=target, bus="virtio"),
        element("serial", serial) if serial else None,
        type="file",
    )


def domain(request: Request[GuestSpec], written: notes.Notes) -> Element:
    spec, resolved = request.spec, request.resolved
    is_x86, is_uefi = resolved["arch"] == "x86_64", resolved["firmware"] == "uefi"
    # Secure Boot would shut out every kernel that is not signed.
    firmware = element("firmware", element("feature", name="secure-boot", enabled="no")) if is_uefi else None
    board = element("type", "hvm", arch=resolved["arch"], machine=resolved["board"])
    return element(
        "domain",
        element("name", request.name),
        element("uuid", notes.id_for(request.token)),
        notes.as_metadata(written),
        element("memory", str(spec["memory"] // 1024), unit="KiB"),
        element("vcpu", str(spec["cpus"])),
        element("os", board, firmware, element("boot", dev="hd"), firmware="efi" if is_uefi else None),
        element("features", element("acpi"), element("apic") if is_x86 else None),
        _cpu(has_kvm=resolved["has_kvm"], is_x86=is_x86),
        element("devices", *_disks(request), *_others(request, written)),
        type="kvm" if resolved["has_kvm"] else "qemu",
    )


def _cpu(*, has_kvm: bool, is_x86: bool) -> Element:
    if has_kvm:
        return element("cpu", mode="host-passthrough")
    # Today's distributions need more than QEMU's default CPU. Five levels of page tables only slow the emulator down.
    return element("cpu", element("feature", name="la57", policy="disable") if is_x86 else None, mode="maximum")


def _disks(request: Request[GuestSpec]) -> Iterator[Element]:
    folder = request.resolved["folder"]
    yield disk(f"{folder}/{root_of(request.name)}", "vda")
    # As a disk: cloud kernels lack the drivers for a CD drive.
    yield element(
        "disk",
        element("driver", name="qemu", type="raw"),
        element("source", file=f"{folder}/{seed_of(request.name)}"),
        element("target", dev="vdb", bus="virtio"),
        element("readonly"),
        type="file",
    )
    for volume, target in zip(request.spec["first_volumes"], TARGETS, strict=False):
        yield disk(volume["path"], target, volume["serial"])


def _others(request: Request[GuestSpec], written: notes.Notes) -> Iterator[Element]:
    resolved = request.resolved
    for interface in written["interfaces"]:
        yield element(
            "interface",
            element("mac", address=interface["mac"]),
            element("source", network=interface["network"]),
            element("model", type="virtio"),
            element("rom", enabled="no"),
            type="network",
        )
    if resolved["board"] != "pc":
        yield element("controller", type="pci", model="pcie-root")
        for _ in range(_PORTS_FOR_OTHERS + len(written["interfaces"]) + len(request.spec["first_volumes"]) + 4):
            yield element("controller", type="pci", model="pcie-root-port")
    log = element("log", file=f"{resolved['folder']}/{console_of(request.name)}", append="on")
    yield element("serial", log if resolved["logs_console"] else None, type="pty")
    yield element("channel", element("target", type="virtio", name="org.qemu.guest_agent.0"), type="unix")
    yield element("rng", element("backend", "/dev/urandom", model="random"), model="virtio")
    yield element("controller", type="usb", model="none")
    if resolved["arch"] == "x86_64":  # Debian's GRUB resets for ever without a screen
        yield element("video", element("model", type="vga"))
