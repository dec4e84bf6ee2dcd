"""Adds the actions inside virtual machines to a blueprint: a mount for each volume, and one for all their names."""

from __future__ import annotations

import dataclasses
import posixpath
import re
from collections.abc import Iterator, Mapping

from encamp.declarations import Machine
from encamp.errors import SettingError
from encamp.provider import reference
from encamp.records import Guest, Node, Origin, hosts_in, machine_key
from encamp.spec.validation import Checker
from encamp.values import is_pending

Options = dict[str, list[tuple[Node, ...]]]

NAMES = "names.machines"


def guest_of(machine: Machine) -> Guest:
    """What is to be done inside a virtual machine."""
    is_windows = machine.connection == "winrm" or (machine.os or "").lower().startswith("win")
    is_open = not (is_windows or machine.ready == "none" or machine.external is True)
    if any(disk.mount and disk.boot for disk in machine.volumes):
        raise SettingError("volumes", "the disk with `boot` is mounted at / already; drop its `mount`")
    mounts = {name: _mount_point(disk.mount) for name, disk in machine.named_disks.items() if disk.mount}
    if mounts and (machine.external or not is_open):
        needs = "a login to a Linux machine that Encamp has made"
        raise SettingError("volumes", f"`mount` needs {needs}; drop it, or `external`, `ready: none` and Windows")
    if len(set(mounts.values())) < len(mounts):
        raise SettingError("volumes", "two volumes have the same `mount`; change one")
    return {"mounts": mounts, "names": is_open and machine.resolve_names}


def _mount_point(written: str) -> str:
    if is_pending(written):
        raise SettingError("volumes", "a `mount` can hold variables, but no reference to a resource")
    path = posixpath.normpath(written)
    if not re.fullmatch(r"/[\w.+@=,:-][\w.+@=,:/-]*", path):
        raise SettingError("volumes", f"`mount` must be an absolute path below / with no spaces, not {written!r}")
    return path


def add_actions(options: Options, checker: Checker, top: Origin) -> None:
    """Adds the actions, and makes each step wait for its machines' mounts."""
    guests = _guests(options)
    last_mount = {}
    for name, choices in guests.items():
        if any(_guest(node)["mounts"] != _guest(choices[0])["mounts"] for node in choices):
            checker.add(choices[0].origin, "fallback", "cannot change what is mounted where; give each the same")
        for node in _mounts(name, choices[0]):
            options[node.key], last_mount[name] = [(node,)], node.key
    for step in steps_in(options):
        _wait(options, step, *(last_mount[name] for name in hosts_in(step.spec) if name in last_mount))
    if _named(guests):
        spec = {"machines": {name: reference(machine_key(name)) for name in guests}}
        options[NAMES] = [(Node(NAMES, "names", None, spec, top, why_again="the machines have changed"),)]


def order_names(options: Options) -> None:
    """Makes the steps on guests wait for the names. A step that some guest needs cannot: it would wait for ever."""
    if NAMES not in options:
        return
    needs: dict[str, set[str]] = {}
    for node in (node for choices in options.values() for option in choices for node in option):
        needs.setdefault(node.key, set()).update(node.after)
        needs.setdefault(node.part_of or node.key, set()).update(node.after)
    earlier: set[str] = set()
    waiting = [NAMES]
    while waiting:
        new = needs.get(waiting.pop(), set()) - earlier
        earlier |= new
        waiting += new
    named = _named(_guests(options))
    for step in steps_in(options):
        if step.key not in earlier and not named.isdisjoint(hosts_in(step.spec)):
            _wait(options, step, NAMES)


def _guests(options: Options) -> dict[str, list[Node]]:
    """Returns each machine's choices that are virtual machines, by its name."""
    guests: dict[str, list[Node]] = {}
    for key, choices in options.items():
        for node in (node for option in choices for node in option if node.profile and "guest" in node.profile):
            guests.setdefault(key.partition(".")[2], []).append(node)
    return guests


def _guest(machine: Node) -> Guest:
    assert machine.profile
    return machine.profile["guest"]


def _named(guests: Mapping[str, list[Node]]) -> set[str]:
    return {name for name, choices in guests.items() if any(_guest(node)["names"] for node in choices)}


def _mounts(name: str, machine: Node) -> Iterator[Node]:
    """Each after the one before: a mount point may lie in another volume, and they share /etc/fstab."""
    assert machine.profile
    after = machine.key
    for disk, path in sorted(_guest(machine)["mounts"].items(), key=lambda mount: mount[1]):
        volume = [key for key in machine.profile["links"] if key == f"volumes.{disk}"][:1]
        spec = {"hosts": [name], "disk": disk, "path": path, "volume": reference(volume[0]) if volume else None}
        uses, why = (machine.key, *volume), "its volume, path or machine has changed"
        yield Node(f"mounts.{disk}@{name}", "mount", None, spec, machine.origin, (after,), uses, why_again=why)
        after = f"mounts.{disk}@{name}"


def steps_in(options: Options) -> list[Node]:
    return [choices[0][0] for key, choices in options.items() if key.startswith("configure.")]


def _wait(options: Options, step: Node, *keys: str) -> None:
    options[step.key] = [(dataclasses.replace(step, after=(*step.after, *keys)),)]
