"""Gets one machine's console and artifacts: from the machine, from its provider, or as an abort has kept them."""

from __future__ import annotations

import asyncio
import io
import shlex
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePosixPath
from typing import IO

from encamp.engine.context import Context, describe
from encamp.engine.pacing import together
from encamp.errors import EncampError, NotFoundError, PermanentError
from encamp.guests.scripts import route_to
from encamp.records import Record, RecordState, machine_key, profile_of
from encamp.ssh import bridge, causes, remote
from encamp.text import span, suggest

CONSOLE, ARTIFACTS = "console", "artifacts"

_SECONDS = 300.0
_SECONDS_TO_CONNECT = 10
_LONGEST_CONSOLE = 2**20
# An abort waits for these, and the state holds them.
_SECONDS_TO_KEEP, _MOST_MACHINES_KEPT, _MOST_BYTES_KEPT = 60.0, 50, 64 * 2**20

Write = Callable[[bytes], object]


def _kept(context: Context) -> list[tuple[str, str]]:
    """Each machine's name with what an abort has kept of it."""
    stored = (name.partition("/") for name, _ in context.journal.store.logs(context.environment.id))
    return [(machine, what) for machine, _, what in stored if what]


def machine_names(context: Context) -> list[str]:
    present = (each.key.partition(".")[2] for each in context.records.values() if each.profile)
    return sorted({*present, *(machine for machine, _ in _kept(context))})


def _machine(context: Context, name: str) -> Record | None:
    """None for one that an abort has removed."""
    record = context.records.get(machine_key(name))
    if record and record.profile:
        return record
    if name not in machine_names(context):
        raise NotFoundError(f"there is no machine {name!r}; {suggest(name, machine_names(context))}")
    return None


def _stored(context: Context, name: str, what: str) -> bytes:
    return (
        context.journal.store.log(context.environment.id, f"{name}/{what}") if (name, what) in _kept(context) else b""
    )


async def console(context: Context, name: str) -> str:
    """Returns a machine's console, with secrets hidden. It is empty where the provider has none."""
    machine = _machine(context, name)
    if machine is None:
        return _stored(context, name, CONSOLE).decode()
    if machine.external or not machine.id:
        return ""
    request, kind = context.request(machine), context.kind(machine)
    written = await context.cloud(machine.site).call(lambda: kind.console(request))
    return context.journal.hide.message(written)[-_LONGEST_CONSOLE:]


async def artifacts(context: Context, name: str, write: Write) -> None:
    """Writes tar archives of a machine's `artifacts`, one after another. Raises PermanentError."""
    machine = _machine(context, name)
    if machine is None:
        write(_stored(context, name, ARTIFACTS))
        return
    patterns = profile_of(machine).get("artifacts")
    if not (patterns and machine.id):
        return
    try:
        async with asyncio.timeout(_SECONDS):
            why_not = "it is stopped"
            if machine.state != RecordState.STOPPED and machine.facts.get("address"):
                why_not = await _by_login(context, machine, patterns, write)
            if not why_not:
                return
            if machine.external or not context.cloud(machine.site).offers(machine.kind, "read_files"):
                raise PermanentError(f"{why_not}, and its provider cannot read its disk")
            for pattern in patterns:
                await _from_provider(context, machine, pattern, write)
    except TimeoutError:
        raise PermanentError(f"its artifacts take more than {span(_SECONDS)}; name fewer") from None


async def _by_login(context: Context, machine: Record, patterns: Sequence[str], write: Write) -> str:
    """Returns why there is no login, or "" once it has written them."""
    globs = " ".join(bridge.quote_but_globs(each.removeprefix("~/")) for each in patterns)
    # tar's 1 means that a file has changed while it was read, as logs do.
    pack = f'for p in {globs}; do [ -e "$p" ] && set -- "$@" "$p"; done; [ $# = 0 ] || tar -chf - -- "$@" || [ $? = 1 ]'
    line = f"sh -c {shlex.quote(pack)}"
    if machine.facts.get("disposable") and not machine.external:  # most logs are for root alone
        line = f'if [ "$(id -u)" != 0 ] && sudo -n true 2>/dev/null; then sudo -n {line}; else {line}; fi'
    said, has_written = bytearray(), False

    def take(piece: bytes) -> None:
        nonlocal has_written
        has_written = True
        write(piece)

    route = route_to(context, machine)
    result = await remote.run(route, line, sinks=(take, said.extend), connect_seconds=_SECONDS_TO_CONNECT)
    why = "" if result.ok else _first_cause(said.decode(errors="replace")) or f"it exited with {result.status}"
    if why and has_written:
        raise PermanentError(f"some of its artifacts are missing: {why}")
    return why


def _first_cause(said: str) -> str:
    return causes.last_line(next((line for line in said.splitlines() if "Removing leading" not in line), ""))


async def _from_provider(context: Context, machine: Record, pattern: str, write: Write) -> None:
    """No cloud knows globs, so it is asked for the folder above the first."""
    wanted = PurePosixPath(pattern.removeprefix("~/"))
    top = PurePosixPath(*takewhile(lambda part: not set(part) & set("*?["), wanted.parts))
    with tempfile.TemporaryFile() as whole:
        async for piece in context.kind(machine).read_files(context.request(machine), str(top)):
            whole.write(piece)
        if whole.tell():
            whole.seek(0)
            try:
                write(await asyncio.to_thread(_matching, whole, top, wanted))
            except tarfile.TarError as error:
                raise PermanentError(f"what its provider gave for {top} is no whole archive: {error}") from None


def _matching(whole: IO[bytes], top: PurePosixPath, wanted: PurePosixPath) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=whole, mode="r:") as source, tarfile.open(fileobj=packed, mode="w") as archive:
        for member in source:
            inside = PurePosixPath(member.name.lstrip("/")).parts
            path = top.joinpath(*inside[1:]) if top.name else top.joinpath(*inside)
            is_match = len(path.parts) >= len(wanted.parts) and all(map(fnmatchcase, path.parts, wanted.parts))
            if member.isfile() and is_match:
                content = source.extractfile(member)
                member.name, member.pax_headers = str(path).lstrip("/"), {}
                archive.addfile(member, content)
    return packed.getvalue()


async def keep(context: Context, machines: list[Record]) -> None:
    """Stores what can be had of machines that an abort is about to delete, those that have failed first."""
    chosen = sorted(machines, key=lambda each: each.state == RecordState.READY)[:_MOST_MACHINES_KEPT]
    room = _MOST_BYTES_KEPT

    async def keep_one(machine: Record) -> None:
        name, packed = machine.key.partition(".")[2], bytearray()

        def write(piece: bytes) -> None:
            nonlocal room
            room -= len(piece)
            if room < 0:
                raise PermanentError("an abort keeps 64 MiB of artifacts; `--keep-on-failure` keeps the machines")
            packed.extend(piece)

        context.journal.keep(f"{name}/{CONSOLE}", b"")
        try:
            with suppress(EncampError):  # the artifacts may be there all the same
                context.journal.keep(f"{name}/{CONSOLE}", (await console(context, name)).encode())
            await artifacts(context, name, write)
        except Exception as error:  # nothing may keep the machine alive
            context.journal.say(machine.key, "warning", f"cannot keep its artifacts: {describe(error)}", "warning")
        finally:
            context.journal.keep(f"{name}/{ARTIFACTS}", bytes(packed))

    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_KEEP):
            await together(map(keep_one, chosen))
