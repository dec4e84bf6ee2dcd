"""What `sync` mirrors: the files of a folder here, or of the archive of it that a server was sent."""

from __future__ import annotations

import io
import os
import stat
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from encamp.errors import SettingError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Stamps = dict[str, str]
"""By path, parents first: a word that changes when the entry does. It starts with d, f or l, for the entry's type."""

_STAMP = "comment"  # the header of an archive's member that holds its stamp, since tar rounds times
Rules = list[tuple["GitIgnoreSpec", str, int]]  # each with the text to put before a path, and the length to cut off


class Folder:
    """A folder's files, without those that `.gitignore` and `exclude` name. `top` is the environment's own folder."""

    def __init__(self, top: Path, source: str, exclude: Sequence[str]) -> None:
        self.path = Path(os.path.normpath(top / source))
        self.stamps: Stamps = {}
        try:
            self._excluded: Rules = [(_parsed(exclude), "", 0)] if exclude else []
            self._walk("", _rules_above(self.path, top))
        except OSError as error:
            fix = "`from` names a folder, and starts at this file's"
            raise SettingError("sync", f"cannot read {error.filename}: {error.strerror}; {fix}") from None
        except ValueError as error:
            raise SettingError("sync", f"a line of `exclude` or a .gitignore in {source} is wrong: {error}") from None

    def _walk(self, folder: str, rules: Rules) -> None:
        with os.scandir(self.path / folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if any(entry.name == ".gitignore" and entry.is_file() for entry in entries):
            rules = [(_read(self.path / folder / ".gitignore"), "", len(folder)), *rules]
        deciding = [*self._excluded, *rules]
        for entry in entries:
            name, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _is_ignored(f"{name}/" if is_folder else name, deciding):
                continue
            try:
                stamp = _stamp(entry.stat(follow_symlinks=False))
            except FileNotFoundError:  # an editor's, which came and went
                continue
            if stamp:
                self.stamps[name] = stamp
            if is_folder:
                self._walk(f"{name}/", rules)

    def pack(self, names: Iterable[str]) -> bytes:
        """A tar archive of these. Raises OSError."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for name in names:
                member = archive.gettarinfo(self.path / name, name)
                if member.islnk():  # as a file of its own, since its other name may not be sent
                    member.type, member.linkname, member.size = tarfile.REGTYPE, "", (self.path / name).stat().st_size
                member.mtime, member.pax_headers = int(member.mtime), {_STAMP: self.stamps[name]}
                if member.isfile():
                    with (self.path / name).open("rb") as content:
                        archive.addfile(member, content)
                else:
                    archive.addfile(member)
        return packed.getvalue()


class Packed:
    """What `Folder.pack` has made. It is only cut up and passed on, and never unpacked here."""

    path = None

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        try:
            with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
                members = archive.getmembers()
                ends = [*(member.offset for member in members[1:]), archive.offset]
            self.stamps: Stamps = {member.name: member.pax_headers[_STAMP] for member in members}
        except (tarfile.TarError, KeyError, ValueError):
            raise SettingError("sync", "the bundle's archive of it is damaged; send it with Encamp's client") from None
        self._spans = {member.name: slice(member.offset, end) for member, end in zip(members, ends, strict=False)}

    def pack(self, names: Iterable[str]) -> bytes:
        return b"".join(self._packed[self._spans[name]] for name in names) + bytes(2 * tarfile.BLOCKSIZE)


def _stamp(found: os.stat_result) -> str | None:
    """None for a socket, a pipe or a device."""
    mode = found.st_mode
    if stat.S_ISDIR(mode):
        return f"d{mode:o}"
    kind = "f" if stat.S_ISREG(mode) else "l" if stat.S_ISLNK(mode) else None
    return kind and f"{kind}{mode:o}-{found.st_size:x}-{found.st_mtime_ns:x}"


def _parsed(lines: Iterable[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec  # slow to import, and most files sync nothing

    return GitIgnoreSpec.from_lines(lines)


def _read(file: Path) -> GitIgnoreSpec:
    return _parsed(file.read_text("utf-8-sig", "surrogateescape").splitlines())


def _rules_above(folder: Path, top: Path) -> Rules:
    """Reads the .gitignore files above a folder, the nearest first, up to its repository's top or else the file's."""
    chain = [folder, *folder.parents]
    highest = next((each for each in chain if (each / ".git").exists()), top if top in chain else folder)
    rules: Rules = []
    for parent in chain[1 : chain.index(highest) + 1]:
        if (parent / ".gitignore").is_file():
            spec, way = _read(parent / ".gitignore"), f"{folder.relative_to(parent)}/"
            if not spec.match_file(way):  # whoever names an ignored folder, such as build/, means all of it
                rules.append((spec, way, 0))
    return rules


def _is_ignored(name: str, rules: Rules) -> bool:
    for spec, before, cut in rules:
        verdict = spec.check_file(before + name[cut:]).include
        if verdict is not None:
            return verdict
    return False
