"""Decides whether an edit bears on a playbook step, from what its last run really used.

A change to a file that the run read always does. Otherwise it does only where there is doubt: the file is new or
gone, or the run started a program here, whose reading cannot be seen. Tests, notes and logs raise no such doubt.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path, PurePosixPath
from typing import Any

from encamp.errors import SettingError
from encamp.playbooks.transcript import Transcript
from encamp.spec import project
from encamp.spec.bundle import Bundle, Listing
from encamp.spec.shelves import Disk
from encamp.text import digest

_BYSTANDER_FOLDERS = ("test", "tests", "molecule", "doc", "docs")
_BYSTANDER = re.compile(
    r"test_.*\.py|.*_test\.py|conftest\.py|(pytest|tox)\.ini|.*\.(log|md|rst)|junit.*\.xml|(.*\.)?encamp.*\.ya?ml"
)
# Ansible, Python and the system are not the project's, and an upgrade of theirs is no edit.
_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/etc", "/usr", "/lib", "/bin", sys.prefix, sys.base_prefix)
_ANSIBLES_IN_THE_SYSTEM = ("/etc/ansible", "/usr/share/ansible")
_A_PYTHON_LIBRARY = re.compile(r"/lib(64)?/python3[\d.]*(/|$)|/(site|dist)-packages(/|$)|/for_ansible(/|$)")
_SETTINGS = {
    "variables": "an ANSIBLE_* variable",
    "world_writable": "the folder's mode",
    "inventories": "its `inventory`",
}
_MOST_STORED = 64 * 2**20
_BESIDE_IN_FIRST_RELEASE = re.compile(
    r"(roles|collections|library|module_utils|\w+_plugins|files|templates|tasks|handlers|vars|group_vars|host_vars)/"
)

Written = Collection[tuple[str, str | None]]
"""The files that steps have left in the checkout, each with its digest. None is for one that they removed."""


@dataclass
class Usage:
    """What a step's last run used and made. Paths start at the file's folder, or are absolute if far from it."""

    read: list[str] | None = None  # of the project's files. None: it is not known which
    listed: list[str] = field(default_factory=list)  # folders that it looked through
    named: list[str] = field(default_factory=list)  # files and folders that its commands here named
    blind: bool = False  # it started a program here
    beyond: Listing = field(default_factory=dict)  # what it used beside the project's files, or in their place
    folders: list[str] = field(default_factory=list)  # those of `beyond` that count as a whole
    written: dict[str, str | None] = field(default_factory=dict)
    made: list[str] = field(default_factory=list)  # those of `written` that were not there before, or are Ansible's own
    files: Listing = field(default_factory=dict)  # those of `beyond` and `written` that are stored
    others: str | None = None  # a digest of the machines that it waited for
    limited: bool = False  # it ran with tags

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Usage:
        return cls(**stored)

    def stored(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def bearing_on(
    old: Mapping[str, Any],
    new: Mapping[str, Any],
    usage: Usage,
    by_earlier: Written,
    by_others: Written,
    checkout: Path | None,
) -> list[str]:
    """What differs between two specs of a step, and could change what it does.

    `by_earlier` is what the steps that it waits for have written, and `by_others` what the rest have.
    """
    found = [shown for setting, shown in _SETTINGS.items() if old["project"][setting] != new["project"][setting]]
    read, watched = set(usage.read or ()), {*old["project"]["watched"], *new["project"]["watched"]}
    # An earlier step may have written these in this very command, after `new` was read.
    handed_on = [name for name, _ in by_earlier if name in read or name in watched]
    if checkout:
        beyond = _listing(checkout, [*usage.beyond, *usage.folders, *handed_on])
    else:
        beyond = {name: each for name, each in usage.beyond.items() if old["files"].get(name) == new["files"].get(name)}
    before, now = {**old["files"], **usage.beyond}, {**new["files"], **beyond}
    for name in _differing(before, now):
        state = (name, now[name][0] if name in now else None)
        is_used = name in read or name in watched or name in usage.beyond or name in beyond
        if state in usage.written.items() and (name in usage.made or not is_used):
            continue
        is_seen = str(PurePosixPath(name).parent) in usage.listed or _is_under(name, usage.named)
        if is_seen and state in by_others and name not in read and name not in watched:
            continue  # or two steps that name one folder, and write to it, would run each other again for ever
        is_in_doubt = usage.blind or usage.read is None or name not in before or name not in now
        is_an_edit = state not in by_earlier and state not in by_others and not _is_bystander(name, new["playbook"])
        if is_used or is_seen or (is_in_doubt and is_an_edit):
            found.append(name)
    return found


def since_first_release(old: Mapping[str, Any], new: Mapping[str, Any], checkout: Path | None) -> list[str]:
    """Returns the changes that bear on a step stored by the first release.

    That stored fewer files, and an upgrade must run nothing.
    """
    beside = PurePosixPath(new["playbook"]).parent
    found = [_SETTINGS["inventories"]] if new.get("project", {}).get("inventories") else []
    now = {**(_listing(checkout, old["files"]) if checkout else {}), **new["files"]}
    for name in _differing(old["files"], now):
        path = PurePosixPath(name)
        was_watched = path.is_relative_to(beside) and _BESIDE_IN_FIRST_RELEASE.match(str(path.relative_to(beside)))
        if name in old["files"] or (was_watched and not _is_through_a_loop(name, now[name], old["files"])):
            found.append(name)
    return found


def _is_through_a_loop(name: str, entry: list[Any], files: Listing) -> bool:
    """Whether it is one of `files` again, by way of a link back up. The first release followed no such link."""
    parts = PurePosixPath(name).parts
    detours = itertools.combinations(range(len(parts)), 2)
    return any(files.get("/".join(parts[:start] + parts[end:])) == entry for start, end in detours if start)


def is_intact(checkout: Path, spec: Mapping[str, Any], written: Written) -> bool:
    """Whether a checkout still holds a step's stored files, but for those that are no part of the playbook."""
    now = _listing(checkout, spec["files"])
    differing = [(name, now[name][0] if name in now else None) for name in _differing(spec["files"], now)]
    return all(each in written or _is_bystander(each[0], spec["playbook"]) for each in differing)


def scan(checkout: Path, spec: Mapping[str, Any]) -> Listing:
    """The project's files as they are now."""
    with suppress(SettingError):
        return Bundle(str(checkout)).playbook(spec["playbook"], (), spec.get("project", {}).get("inventories", ()))
    return {}


def after_run(
    transcript: Transcript, checkout: Path, spec: Mapping[str, Any], before: Listing, earlier: Usage, state: Path
) -> tuple[Usage, dict[str, bytes]]:
    """The usage of a run in the checkout, and the contents that its stored copy needs beside the project's."""
    paths = _paths(transcript, checkout, spec["playbook"], state)
    usage = _usage(transcript, paths, spec)
    outside = [name for name in paths["read"] if name not in spec["files"]]
    usage.folders = sorted({*usage.named, *(each for name in outside for each in _role_folders(name, checkout))})
    usage.beyond = {
        name: each for name, each in _listing(checkout, [*outside, *usage.folders]).items() if name not in spec["files"]
    }
    for name in _differing(spec["files"], before):  # an earlier step has written it since the file was read
        if name in before and (name in paths["read"] or _is_under(name, usage.named)):
            usage.beyond[name] = before[name]
    after = scan(checkout, spec)
    usage.written = {name: each for name, each in earlier.written.items() if after.get(name, [None])[0] == each}
    usage.made = [name for name in earlier.made if name in usage.written]
    for name in _differing(before, after):
        # What Ansible looks for by itself is more likely the user's edit, made while it ran.
        if name in paths["wrote"] or not any(map(project.is_ansibles, PurePosixPath(name).parts)):
            usage.written[name] = after[name][0] if name in after else None
            usage.made += [name] if name in paths["wrote"] or name not in before else []
    contents: dict[str, bytes] = {}
    room = _MOST_STORED
    for name, entry in {**usage.beyond, **{name: after[name] for name in usage.written if name in after}}.items():
        with suppress(OSError):
            if not name.startswith("/") and (checkout / name).stat().st_size <= room:
                content = (checkout / name).read_bytes()
                room -= len(content)
                contents[digest(content)] = content
                usage.files[name] = [digest(content), entry[1]]
    return usage, contents


def after_run_of_copy(transcript: Transcript, top: Path, spec: Mapping[str, Any], earlier: Usage) -> Usage:
    """The usage of a run in a stored copy, which is gone by now. What is known of the checkout stands."""
    usage = _usage(transcript, _paths(transcript, top, spec["playbook"], None), spec)
    return dataclasses.replace(earlier, read=usage.read, listed=usage.listed, named=usage.named, blind=usage.blind)


def _usage(transcript: Transcript, paths: Mapping[str, set[str]], spec: Mapping[str, Any]) -> Usage:
    kinds = {what for what, _ in transcript.notes}
    # Should a later Ansible start its workers in another way, their reading goes unseen.
    is_complete = spec["playbook"] in paths["read"] and ("forked" in kinds or not transcript.tasks)
    read = sorted(paths["read"] & spec["files"].keys()) if is_complete else None
    return Usage(read, sorted(paths["listed"]), sorted(paths["named"]), blind="ran" in kinds)


def _paths(transcript: Transcript, top: Path, playbook: str, state: Path | None) -> dict[str, set[str]]:
    """The names of what the run `read`, `wrote`, `listed` and `named`, without what is not the user's."""
    # A command on this computer starts in the playbook's folder.
    words = [(top / playbook).parent / word for command in transcript.commands for word in _words(command) if word]
    named = [["named", str(path)] for path in words if os.path.exists(path)]  # noqa: PTH110 (Path's can raise)
    found: dict[str, set[str]] = {"read": set(), "wrote": set(), "listed": set(), "named": set()}
    for what, written in (*transcript.notes, *named):
        if what not in found or not written.startswith("/"):
            continue
        path = Path(os.path.normpath(written))
        with suppress(ValueError):
            path = Path(source_from_cache(path))
        if state and (path.is_relative_to(state.absolute()) or path.is_relative_to(state.resolve())):
            continue
        is_inside = path.is_relative_to(top) and not _A_PYTHON_LIBRARY.search(str(path)[len(str(top)) :])
        if is_inside and not _is_private(path, top):
            found[what].add(str(path.relative_to(top)))
        elif state and what == "read" and not _is_the_systems(path, top):
            found[what].add(_name_of(path, top))
    return found


def _words(command: Any) -> list[str]:
    with suppress(ValueError):
        return shlex.split(command) if isinstance(command, str) else list(map(str, command))
    return []


def _is_the_systems(path: Path, top: Path) -> bool:
    is_neighbour = len(Path(os.path.commonpath([path, top])).parts) > 2  # of a project in /usr/src, say
    is_users = is_neighbour or any(map(path.is_relative_to, _ANSIBLES_IN_THE_SYSTEM))
    return bool(_A_PYTHON_LIBRARY.search(str(path))) or (any(map(path.is_relative_to, _SYSTEM)) and not is_users)


def _is_private(path: Path, top: Path) -> bool:
    """Whether it is in ~/.ssh or its like, which are no part of a project that takes in the home folder."""
    hidden = [each for each in (path, *path.parents) if each.name.startswith(".") and each.parent.is_relative_to(top)]
    return any(Disk().is_home(each.parent) for each in hidden)


def _name_of(path: Path, top: Path) -> str:
    """Relative for a neighbour of the project. What is far off, or as private as ~/.ssh, is not stored."""
    name = os.path.relpath(path, top)
    is_hidden = any(part.startswith(".") for part in PurePosixPath(name).parts if part != "..")
    return str(path) if is_hidden or os.path.commonpath([path, top]) == "/" else name


def _role_folders(name: str, checkout: Path) -> Iterator[str]:
    """The folders of the role that a file belongs to. Another run may take other ways through it."""
    for parent in PurePosixPath(name).parents:
        if parent.name in project.OF_A_ROLE and (checkout / parent.parent / "tasks").is_dir():
            yield from (str(parent.parent / folder) for folder in project.OF_A_ROLE)
            return


def _listing(top: Path, names: Iterable[str]) -> Listing:
    """These files, and those in these folders, as they are now. One that cannot be read is left out."""
    disk, listing = Disk(), {}
    for name in names:
        start = Path(os.path.normpath(top / name))
        with suppress(OSError):
            for file in project.everything(disk, [start]):
                with file.open("rb") as opened:
                    content = hashlib.file_digest(opened, "sha256").hexdigest()
                listing[os.path.normpath(name / file.relative_to(start))] = [content, bool(file.stat().st_mode & 0o100)]
    return listing


def _differing(before: Listing, now: Listing) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def _is_under(name: str, folders: Iterable[str]) -> bool:
    return any(map(PurePosixPath(name).is_relative_to, folders))


def _is_bystander(name: str, playbook: str) -> bool:
    """Whether it looks like a test, a note or a log. Never so inside a folder that Ansible looks into."""
    *folders, file = PurePosixPath(name).parts
    if {"files", "templates"} & set(folders) or (folders and project.is_ansibles(folders[-1])):
        return False
    if _BYSTANDER.fullmatch(file):
        return True
    for position, folder in enumerate(folders):
        holds_the_playbook = PurePosixPath(playbook).is_relative_to(PurePosixPath(*folders[: position + 1]))
        if folder in _BYSTANDER_FOLDERS and not holds_the_playbook:
            return not any(map(project.is_ansibles, folders[position + 1 :]))
    return False
