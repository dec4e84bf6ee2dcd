"""`encamp collect` and `encamp logs`, through either backend."""

from __future__ import annotations

import asyncio
import os
import shutil
import tarfile
import tempfile
import time
from pathlib import Path, PurePosixPath
from typing import IO

from encamp.engine.pacing import together
from encamp.errors import EncampError, InputError, NotFoundError, OperationError
from encamp.model import Event
from encamp.service.backend import Backend
from encamp.text import counted, suggest
from encamp.values import check_name

_MACHINES_AT_ONCE = 8


async def log_of(backend: Backend, environment: str, name: str) -> str:
    """A step's output, or a machine's console. Where both have the name, `machines.NAME` means the machine."""
    steps, machines = [each.step for each in backend.logs(environment)], backend.machine_names(environment)
    for key in (name, name.removeprefix("configure.")):
        if key in steps:
            return backend.log(environment, key)
    for key in (name, name.removeprefix("machines.")):
        if key in machines:
            return await backend.console(environment, key)
    raise NotFoundError(
        f"{environment} has no machine {name!r}, and no such step has run; {suggest(name, steps + machines)}"
    )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; name another folder") from None


async def collect(backend: Backend, environment: str, folder: Path) -> list[Path]:
    """Writes all that can be had into `folder`, and returns the files. Then raises OperationError if any is missing."""
    machines, logs = backend.machine_names(environment), backend.logs(environment)
    make_folder(folder)
    files: list[Path] = []
    problems: list[str] = []
    slots = asyncio.Semaphore(_MACHINES_AT_ONCE)

    def write(path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        files.append(path)

    async def from_machine(machine: str) -> None:
        top = folder / check_name(machine)
        async with slots:
            try:
                if console := await backend.console(environment, machine):
                    write(top / "console.log", console)
            except EncampError as error:
                problems.append(f"{machine}: cannot get its console: {error}")
            with tempfile.TemporaryFile(dir=folder) as packed:
                try:
                    await backend.artifacts(environment, machine, packed.write)
                except EncampError as error:
                    problems.append(f"{machine}: {error}")
                try:
                    await asyncio.to_thread(_unpack, packed, top, files)
                except (tarfile.TarError, KeyError) as error:  # the second is a link to what is not in it
                    problems.append(f"{machine}: its artifacts break off: {error}")
                except OSError as error:  # the other machines' may still fit
                    problems.append(f"{machine}: cannot write {error.filename or top}: {error.strerror}")

    try:
        for log in logs:
            text = backend.log(environment, log.step)
            for machine in log.machines or ["."]:
                write(folder / PurePosixPath(machine).name / "steps" / f"{PurePosixPath(log.step).name}.log", text)
        await together(map(from_machine, machines))
    except OSError as error:
        problems.append(f"cannot write {error.filename or folder}: {error.strerror}")
    backend.listener(Event(time.time(), "", "collected", f"{counted(len(files), 'file')} in {folder}", "progress"))
    if problems:
        raise OperationError("\n".join([*sorted(problems), f"The rest is in {folder}."]))
    return sorted(files)


def _unpack(packed: IO[bytes], top: Path, files: list[Path]) -> None:
    """Unpacks only plain files, and only below `top`: the machine chose what is in the archive."""
    if not packed.tell():
        return
    packed.seek(0)
    with tarfile.open(fileobj=packed, mode="r:", ignore_zeros=True) as archive:
        for member in archive:
            parts = PurePosixPath(member.name.lstrip("/")).parts
            content = archive.extractfile(member) if member.isfile() or member.islnk() else None
            if content and parts and ".." not in parts:
                path = top.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                os.utime(path, (member.mtime, member.mtime))
                files.append(path)
