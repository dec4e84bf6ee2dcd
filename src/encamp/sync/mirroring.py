"""Brings one folder on one machine up to date.

The machine keeps a list of what it was given. Only what is on that list is ever deleted, so whatever has been built
there stays, and a wrong `to` costs nobody their files.
"""

from __future__ import annotations

import asyncio
import os
import shlex
import shutil
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from encamp.errors import PermanentError
from encamp.model import Mirror, Route
from encamp.spec.sources import Folder, Packed, Stamps
from encamp.ssh import bridge, causes, remote
from encamp.text import digest

# Prints where rsync is, the lines of the list whose entries are no longer as they were given, and then the whole list.
# The shell's `read` would take the list a byte at a time.
_LOOK = """
if ! { mkdir -p "$target" 2>/dev/null && [ -w "$target" ]; }; then
    held=$(ls -A "$target" 2>/dev/null | grep -vx lost+found)
    if [ -n "$held" ] || ! { sudo -n mkdir -p "$target" && sudo -n chown "$(id -u):$(id -g)" "$target"; }; then
        echo "$(id -un) may not write to $target; change its owner, or choose another folder" >&2
        exit 1
    fi
fi
mkdir -p "${list%/*}" && cd -P "$target" || exit
[ "$PWD" != / ] || { echo "$target leads to /; name a folder" >&2; exit 1; }
command -v rsync || echo
[ -f "$list" ] || exit 0
set -f
IFS='
'
for line in $(cat "$list"); do
    path=./${line#* }
    case $line in
    l*) [ -L "$path" ] ;;
    d*) [ ! -L "$path" ] && [ -d "$path" ] ;;
    *) [ ! -L "$path" ] && [ -f "$path" ] && [ ! "$path" -nt "$list" ] ;;
    esac || printf '%s\\n' "-$line"
done
cat "$list"
"""


@dataclass(frozen=True)
class Outcome:
    sent: int
    deleted: int


async def mirror(route: Route, wanted: Mirror, reading: Awaitable[Folder | Packed]) -> Outcome:
    """Copies what differs to a machine.

    `reading` gives the sources, while the machine is asked what it has. Raises PermanentError.
    """
    machine = _Machine(route, wanted)
    (has_rsync, given, intact), sources = await asyncio.gather(machine.look(), asyncio.shield(reading))
    stamps = sources.stamps
    changed = [name for name, stamp in stamps.items() if intact.get(name) != stamp]
    gone = [name for name, stamp in given.items() if stamps.get(name, " ")[0] != stamp[0]]
    if not (changed or gone):
        return Outcome(0, 0)
    if gone or any(name not in given or stamps[name][0] == "d" for name in changed):
        # Listed before they are sent, so that a kill leaves nothing there that a later sync would not delete.
        listed = {**stamps, **{name: stamps[name][0] for name in changed}}
        await machine.run("".join(_clearing(given, intact, gone, changed, stamps)))
        await machine.store(listed)
    if changed and has_rsync and sources.path and shutil.which("rsync"):
        await machine.rsync(sources.path, changed)
    elif changed:
        try:
            await machine.untar(await asyncio.to_thread(sources.pack, changed))
        except OSError as error:
            raise PermanentError(f"cannot read {error.filename}: {error.strerror}") from None
    await machine.store(stamps)
    return Outcome(sum(stamps[name][0] != "d" for name in changed), sum(given[name][0] != "d" for name in gone))


def _clearing(given: Stamps, intact: Stamps, gone: list[str], changed: list[str], stamps: Stamps) -> Iterator[str]:
    """Shell lines that delete what has gone, and the links that stand where a folder is to be."""
    for name in reversed(gone):
        parent, path = name.rpartition("/")[0], shlex.quote(f"./{name}")
        if parent and not intact.get(parent, "").startswith("d"):  # it may be a link to somewhere else by now
            continue
        if given[name][0] != "d":
            yield f"[ -d {path} ] && [ ! -L {path} ] || rm -f {path}\n"
        else:  # what has been built in it stays, unless a file is to take its place
            yield f"rm -rf {path}\n" if name in stamps else f"rmdir {path} 2>/dev/null || true\n"
    for name in changed:
        if stamps[name][0] == "d":
            path = shlex.quote(f"./{name}")
            yield f"[ ! -L {path} ] || rm {path}\n"


def _on_one_line(name: str) -> str:
    return name.replace("%", "%25").replace("\n", "%0A")


class _Machine:
    def __init__(self, route: Route, wanted: Mirror) -> None:
        self._route, self._target = route, bridge.shell_path(wanted.target)
        self._names = (
            f'target={self._target} list="$HOME"/.cache/encamp/sync-{digest([wanted.source, wanted.target])[:16]}'
        )

    async def look(self) -> tuple[bool, Stamps, Stamps]:
        """Whether it has rsync, what it has been given, and what of that is still as it was."""
        printed = bytearray()
        await self._call("sh -s", os.fsencode(f"{self._names}\n{{{_LOOK}}} </dev/null\n"), printed)
        rsync, *lines = os.fsdecode(bytes(printed)).split("\n")
        given: Stamps = {}
        intact: Stamps = {}
        touched = {line[1:] for line in lines if line.startswith("-")}
        for line in lines[len(touched) :]:
            stamp, _, name = line.partition(" ")
            name = unquote(name) if "%" in name else name
            parent, _, last = name.rpartition("/")
            if not stamp or last in ("", ".", "..") or name.startswith("/") or (parent and parent not in given):
                continue
            given[name] = stamp
            if line not in touched and (not parent or intact.get(parent, "").startswith("d")):
                intact[name] = stamp
        return rsync.endswith("rsync"), given, intact

    async def run(self, script: str) -> None:
        await self._call("sh -s", os.fsencode(f'set -e\n{self._names}\ncd -P "$target"\n{script}'))

    async def store(self, stamps: Stamps) -> None:
        """Replaces the list, unless the connection is lost half way."""
        lines = os.fsencode("".join(f"{stamp} {_on_one_line(name)}\n" for name, stamp in stamps.items()))
        is_whole = f'[ $(wc -c <"$list.new") -eq {len(lines)} ]'
        await self._call(f'{self._names}; cat >"$list.new" && {is_whole} && mv "$list.new" "$list"', lines)

    async def untar(self, packed: bytes) -> None:
        # A connection that ends with input unread may lose the status.
        await self._call(f"cd -P {self._target} && tar -xpof -; s=$?; cat >/dev/null; exit $s", packed)

    async def rsync(self, folder: Path, names: list[str]) -> None:
        """Sends only the differences within each file."""
        words = ["rsync", "--links", "--perms", "--times", "--ignore-times", "--from0", "--files-from=-"]
        words += ["--rsh", """sh -c 'eval "$ENCAMP_RSH"' sh""", "--rsync-path", f"cd -P {self._target} && rsync"]
        shell = f'shift; exec {shlex.join(remote.prefix(self._route))} "$*"'
        listed = b"\0".join(os.fsencode(f"./{name}") for name in names)
        _check(
            await remote.execute([*words, f"{folder}/", "machine:."], listed, env={**os.environ, "ENCAMP_RSH": shell})
        )

    async def _call(self, line: str, stdin: bytes, printed: bytearray | None = None) -> None:
        said = bytearray()
        sinks = (said if printed is None else printed).extend, said.extend
        result = await remote.run(self._route, line, stdin=stdin, sinks=sinks)
        _check(remote.Result(result.status, "", said.decode(errors="replace")))


def _check(result: remote.Result) -> None:
    if not result.ok:
        lines = [line for line in result.stderr.splitlines() if line.strip() and not line.startswith("rsync error")]
        raise PermanentError(causes.last_line("\n".join(lines)) or f"it exited with {result.status}")
