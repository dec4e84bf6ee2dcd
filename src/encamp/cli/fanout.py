"""One command or copy on many machines at once."""

from __future__ import annotations

import asyncio
import json
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import click

from encamp.cli.running import execute
from encamp.engine.pacing import together
from encamp.errors import OperationError
from encamp.model import Host
from encamp.service.shell import route_of, shell_line
from encamp.ssh import remote
from encamp.ssh.remote import Result
from encamp.text import Lines, listed, without_terminal_codes

_AT_ONCE = 64
_CHARACTERS_AT_ONCE = 2**20


class _Prefixed:
    """Writes whole lines, each after its machine's name. With no prefix, bytes pass as they are."""

    def __init__(self, stream: BinaryIO, prefix: str) -> None:
        self._stream, self._prefix = stream, prefix.encode()
        self._lines = Lines(lambda lines: self._write(b"".join(self._prefix + each + b"\n" for each in lines)), None)
        self.finish = self._lines.finish

    def __call__(self, data: bytes) -> None:
        (self._lines.add if self._prefix else self._write)(data)

    def _write(self, data: bytes) -> None:
        self._stream.write(data)
        self._stream.flush()


def _on_each(hosts: Sequence[Host], work: Callable[[Host], Awaitable[Result]]) -> dict[str, Result]:
    async def on_all() -> list[Result]:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def on_one(host: Host) -> Result:
            async with slots:
                try:
                    return await work(host)
                except OperationError as error:
                    click.echo(f"error: {error}", err=True)
                    return Result(remote.NO_CONNECTION, "", str(error))

        return await together(map(on_one, hosts))

    return dict(zip((host.name for host in hosts), execute(lambda _: on_all(), live=False), strict=True))


def run_everywhere(hosts: Sequence[Host], command: Sequence[str], stdin: bytes | None, *, as_json: bool) -> int:
    width = max(len(host.name) for host in hosts)

    async def run(host: Host) -> Result:
        prefix = f"{host.name:{width}} | " if len(hosts) > 1 else ""
        out, err = _Prefixed(sys.stdout.buffer, prefix), _Prefixed(sys.stderr.buffer, prefix)
        result = await remote.run(route_of(host), shell_line(command), stdin=stdin, sinks=(out, err))
        out.finish()
        err.finish()
        return result

    results = _run_for_json(hosts, command, stdin) if as_json else _on_each(hosts, run)
    if len(hosts) == 1:
        status = results[hosts[0].name].status
        return status if status >= 0 else 128 - status
    return _verdict(results)


def _run_for_json(hosts: Sequence[Host], command: Sequence[str], stdin: bytes | None) -> dict[str, Result]:
    """Prints the results as JSON. Until then the output waits on disk, since it can be larger than the memory."""
    with tempfile.TemporaryDirectory(prefix="encamp-") as folder:

        async def run(host: Host) -> Result:
            sinks = _appender(Path(folder, f"{host.name}.stdout")), _appender(Path(folder, f"{host.name}.stderr"))
            return await remote.run(route_of(host), shell_line(command), stdin=stdin, sinks=sinks)

        results, write = _on_each(hosts, run), sys.stdout.write
        for number, (name, result) in enumerate(results.items()):
            write(f'{"," if number else "["}\n  {{\n    "machine": {json.dumps(name)},\n    "status": {result.status}')
            for part in ("stdout", "stderr"):
                write(f',\n    "{part}": "')
                for text in _text_in(Path(folder, f"{name}.{part}")):
                    write(json.dumps(text)[1:-1])
                write(json.dumps(getattr(result, part))[1:])  # why it could not run, if so, and the closing quote
            write("\n  }")
        click.echo("\n]")
    return results


def _appender(path: Path) -> remote.Sink:
    def append(data: bytes) -> None:
        with path.open("ab") as file:
            file.write(data)

    return append


def _text_in(path: Path) -> Iterator[str]:
    with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace", newline="") as file:
        while text := file.read(_CHARACTERS_AT_ONCE):
            yield text


def copy_everywhere(hosts: Sequence[Host], sources: list[str], target: str, *, upload: bool) -> int:
    async def copy(host: Host) -> Result:
        destination = target
        if not upload and len(hosts) > 1:
            destination = str(Path(target, host.name))
            Path(destination).mkdir(parents=True, exist_ok=True)
        result = await remote.copy(route_of(host), sources, destination, upload=upload)
        if not result.ok:
            said = without_terminal_codes(result.stderr).strip() or "scp failed without a word"
            click.echo(f"{host.name}: {said}", err=True)
        return result

    return _verdict(_on_each(hosts, copy))


def _verdict(results: dict[str, Result]) -> int:
    failed = [f"{name} ({result.status})" for name, result in results.items() if not result.ok]
    if failed:
        click.echo(f"error: it failed on {len(failed)} of {len(results)}: {listed(failed, 10)}", err=True)
    return 1 if failed else 0
