"""A domain as a machine. Its root disk, seed and console log are the pool's files called `DOMAIN.*`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from encamp.provider import (
    Declared,
    Fault,
    Kind,
    Lookups,
    Machine,
    NoCapacityError,
    Observed,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    is_pending,
)
from encamp.providers.libvirt import (
    addresses,
    built_image,
    domain_xml,
    host,
    images,
    machine_spec,
    notes,
    partition,
    seed,
)
from encamp.providers.libvirt.domains import Domain, State, domain, domains, power
from encamp.providers.libvirt.options import MachineOptions
from encamp.providers.libvirt.specs import GuestSpec
from encamp.providers.libvirt.storage import Pool
from encamp.providers.libvirt.virsh import STDIN, RefusalError, Virsh, attribute, element

if TYPE_CHECKING:
    from encamp.providers.libvirt import LibvirtProvider  # noqa: F401 (named as text below)

_ROOT_SIZE = 10 * 2**30  # cloud images leave little room, and an overlay takes only what is written
_IF_SILENT = (
    "if that lasts, watch it boot with `virsh console {}`. The image needs cloud-init, "
    "and perhaps more `memory` or `libvirt: {{firmware: uefi}}`"
)
_KEYFILE = "logins jump through the host without the `keyfile` of its `uri`; move that to ~/.ssh/config as IdentityFile"
_VERBS = {Fault.HARD_STOP: "destroy", Fault.PAUSE: "suspend", Fault.REBOOT: "reboot", Fault.HARD_REBOOT: "reset"}
_NOT_RUNNING = {
    State.PAUSED: (Phase.STOPPED, "it is paused, on request or by a full disk on the host"),
    State.HALTED: (Phase.PENDING, "it is shutting down, or asleep; if that lasts, use `encamp stop --hard MACHINE`"),
    State.OFF: (Phase.STOPPED, "it is shut off"),
}
_EVERYTHING = ("--nvram", "--managed-save", "--snapshots-metadata", "--checkpoints-metadata")


class Guest(Kind["LibvirtProvider"]):
    understands = frozenset({"image", "cpus", "memory", "networks", "volumes", "user_data"})
    Options = MachineOptions
    outputs = frozenset({"devices"})
    updatable = frozenset({"folder", "first_volumes"})  # they bear only on a new one
    faults = frozenset(Fault)
    boots_a_guest = stoppable = idempotent = relabels = True

    def expand(self, declared: Declared[Machine]) -> Iterable[Resource]:
        return machine_spec.resources(declared)

    def adopt(self, declared: Declared[Machine], itself: Resource) -> Iterable[Resource]:
        machine_spec.check_disks(declared.settings)
        return [itself]

    async def check(self, request: Request[GuestSpec], lookups: Lookups) -> Mapping[str, Any]:
        provider, spec = self.provider, request.spec
        hypervisor = await lookups.once("host", lambda: host.describe(provider.virsh))
        provider.notice = None if hypervisor.has_kvm else host.NO_KVM
        if hypervisor.memory and spec["memory"] > hypervisor.memory:
            message = f"{spec['memory'] >> 20}MiB of memory is more than the host's {hypervisor.memory >> 20}MiB"
            raise NoCapacityError(f"{message}; lower `memory`", never=True)
        if provider.options.jump and "keyfile=" in provider.options.uri:
            lookups.warn(request, "provider", _KEYFILE)
        for network in spec["networks"]:
            addresses.check(network, lookups.planned(f"networks.{network['as']}"))
        folder = await lookups.once("pool", provider.pool.folder)
        firmware = spec["libvirt"].get("firmware") or ("bios" if hypervisor.arch == "x86_64" else "uefi")
        # `pc` boots quickest, and takes a disk at any time. Not every QEMU has it, nor every UEFI a build for it.
        boards = ("pc", "q35", "virt") if firmware == "bios" else ("q35", "virt")
        board = next((board for board in boards if board in hypervisor.boards), "")
        most = min(hypervisor.boards.get(board, host.MOST_CPUS), host.MOST_CPUS)
        if spec["cpus"] > most:
            raise SettingError("cpus", f"a guest can have at most {most}, and the host has {hypervisor.cpus}; lower it")
        if 0 < hypervisor.cpus < spec["cpus"]:
            lookups.warn(request, "cpus", f"is more than the host's {hypervisor.cpus}, which slows the guest down")
        if firmware == "uefi" and await lookups.once("uefi", lambda: host.lacks_uefi(provider.virsh, board)):
            raise SettingError("libvirt.firmware", "the host has no UEFI; install ovmf, or on ARM qemu-efi-aarch64")
        return {
            **await self._image(spec, lookups),
            "pool": provider.pool.name,
            "folder": folder,
            "arch": hypervisor.arch,
            "board": board or None,
            "firmware": firmware,
            "has_kvm": hypervisor.has_kvm,
            "logs_console": not hypervisor.has_selinux,  # which keeps libvirt's logger out of a pool
        }

    async def _image(self, spec: GuestSpec, lookups: Lookups) -> dict[str, Any]:
        if is_pending(spec["image"]):
            return {}
        shelf, checksum = images.Shelf(self.provider.pool, self.provider.home, lookups), spec["libvirt"].get("checksum")

        async def find(name: str) -> images.Image:
            if name.startswith(built_image.PREFIX):
                return await built_image.resolve(self.provider.virsh, name)
            return await shelf.resolve(name, spec["folder"], checksum)

        image = await lookups.pin(
            f"image {checksum}" if checksum else "image", spec["image"], find, images.FETCH_SECONDS
        )
        least = image["size"] or 0
        if spec["root_size"] and spec["root_size"] < least:
            raise SettingError("volumes", f"the image's disk has {least >> 20}MiB, so `boot` cannot have less")
        root_size = spec["root_size"] or max(least, _ROOT_SIZE)
        return {"image": image["id"], "base": image.get("path"), "root_size": root_size}

    async def find(self, request: Request) -> Observed | None:
        name = request.spec["name"]
        found = next((each for each in await domains(self.provider.virsh) if name in (each.uuid, each.name)), None)
        return await self._observed(found) if found else None

    async def observe(self, query: Query) -> Iterable[Observed]:
        listed = await domains(self.provider.virsh, [each.id for each in query.expected if each.id])
        ours = (each for each in listed if each.notes and query.labels.items() <= each.notes["labels"].items())
        return [await self._observed(each) for each in ours]

    async def observe_by_id(self, request: Request) -> Observed | None:
        found = await domain(self.provider.virsh, request.id or "")
        return await self._observed(found) if found else None

    async def _observed(self, found: Domain) -> Observed:
        written = found.notes
        labels = written.get("labels", {})
        if written and not written["has_booted"]:
            return Observed(found.uuid, Phase.INCOMPLETE, labels)
        if found.state != State.RUNNING:
            phase, message = _NOT_RUNNING[found.state]
            return Observed(found.uuid, phase, labels, message=message)
        interfaces = written.get("interfaces") or [
            {"name": attribute(each, "source", "network") or "bridge", "mac": attribute(each, "mac", "address")}
            for each in found.xml.iterfind("devices/interface")
        ]
        known = {each["mac"]: each["address"] for each in interfaces if each.get("address")}
        if len(known) < len(interfaces):
            known = await addresses.discover(self.provider.virsh, found.uuid) | known
        missing = [each["name"] for each in interfaces if each["mac"] not in known]
        if written and missing:
            message = f"waiting for its address on {missing[0]}. Without libvirt's DHCP, that takes qemu-guest-agent"
            return Observed(found.uuid, Phase.PENDING, labels, message=message)
        by_network = {each["name"]: known[each["mac"]] for each in interfaces if each["mac"] in known}
        outputs = {
            "address": next(iter(by_network.values()), None),
            "addresses": by_network,
            "devices": {},
            "user": written.get("user"),
            "jump": self.provider.options.jump,
            "disposable": True,
            "if_silent": _IF_SILENT.format(found.name),
        }
        return Observed(found.uuid, Phase.READY, labels, outputs)

    async def create(self, request: Request[GuestSpec]) -> Observed:
        """Defines the guest. Its files come next, so that a kill leaves none that no labels lead to."""
        virsh, uuid = self.provider.virsh, notes.id_for(request.token)
        async with self.provider.choosing:
            others = await domains(virsh)
            if not any(each.uuid == uuid for each in others):
                interfaces = await addresses.choose(virsh, request, [each.xml for each in others])
                written = notes.new(
                    request,
                    pool=request.resolved["pool"],
                    user=request.spec["user"],
                    interfaces=interfaces,
                    first_boot={name: request.resolved.get(name) for name in ("image", "base", "folder", "root_size")},
                    has_booted=False,
                )
                await virsh.send("define", STDIN, xml=domain_xml.domain(request, written))
        return Observed(uuid, Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request[GuestSpec], observed: Observed) -> Observed | None:
        virsh = self.provider.virsh
        found = await domain(virsh, observed.id)
        if found is None:
            return None
        if "labels" in request.changed:
            await _note(virsh, found, labels=dict(request.labels))
            return None
        if not found.notes["has_booted"]:
            if not found.is_active:
                await self._prepare(request, found)
                await power(virsh, found.uuid, "start")
            await _note(virsh, found, has_booted=True)
        elif found.state == State.PAUSED and request.running:
            await power(virsh, found.uuid, "resume")
            return await self._observed(Domain(found.xml, State.RUNNING))
        elif found.is_active != request.running:
            await power(virsh, found.uuid, "start" if request.running else "shutdown")
        return await self.observe_by_id(request)

    async def _prepare(self, request: Request[GuestSpec], found: Domain) -> None:
        virsh, written = self.provider.virsh, found.notes
        pool, first = Pool(virsh, written["pool"]), written["first_boot"]
        base = first.get("base") or f"{first['folder']}/{images.file_of(first['image'])}"
        files = await pool.open()
        if domain_xml.root_of(found.name) not in files:
            await pool.create_disk(domain_xml.root_of(found.name), first["root_size"], base)
        for name in {domain_xml.seed_of(found.name), domain_xml.console_of(found.name)} - files:
            await pool.create_empty(name)
        macs = [interface["mac"] for interface in written["interfaces"]]
        await pool.write(domain_xml.seed_of(found.name), seed.build(found.uuid, request.spec, macs))
        async with self.provider.choosing:
            await addresses.reserve(virsh, written["interfaces"])

    async def inflict(self, request: Request, fault: Fault) -> Observed | None:
        virsh, uuid = self.provider.virsh, request.id or ""
        if fault in (Fault.HARD_STOP, Fault.PAUSE):
            await power(virsh, uuid, _VERBS[fault])
            return Observed(uuid, Phase.STOPPED, request.labels)
        await virsh.run(_VERBS[fault], uuid)
        return Observed(uuid, Phase.READY, request.labels) if fault == Fault.HARD_REBOOT else None

    async def partition(self, request: Request, peers: Sequence[Observed]) -> None:
        await partition.cut_off(self.provider.virsh, request.id or "", peers)

    async def console(self, request: Request) -> str:
        found = await domain(self.provider.virsh, request.id or "")
        if not (found and found.notes):
            return ""
        return await Pool(self.provider.virsh, found.notes["pool"]).read(domain_xml.console_of(found.name))

    async def delete(self, observed: Observed) -> None:
        """The definition goes last, since its labels are all that leads to the rest."""
        virsh = self.provider.virsh
        found = await domain(virsh, observed.id)
        if found is None or not found.notes:
            return
        if found.is_active:
            await power(virsh, found.uuid, "destroy")
        await Pool(virsh, found.notes["pool"]).delete(*domain_xml.files_of(found.xml))
        await partition.remove_filter(virsh, found.uuid)
        await addresses.release(virsh, found.notes["interfaces"])
        try:
            await virsh.run("undefine", found.uuid, *_EVERYTHING)
        except RefusalError:
            if await domain(virsh, found.uuid):  # or else it was transient, and went with its last breath
                raise


async def _note(virsh: Virsh, found: Domain, **changes: object) -> None:
    """Changes the notes of the stored domain, and of the running one."""
    text = ElementTree.tostring(element("notes", notes.as_text(found.notes | changes)), "unicode")
    command = ["metadata", found.uuid, notes.NAMESPACE, "--key", "encamp", "--set", text]
    # In this order, since a listing reads the running one, and must not show the change until both have it.
    await virsh.run(*command, "--config")
    await virsh.run(*command, "--current")
