"""Calls libvirt through `virsh`.

The daemon words its errors in its own language, so nothing here is decided by them: what exists is told by listings.
"""

from __future__ import annotations

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterable, Sequence
from contextlib import suppress
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import PermanentError, TransientError

STDIN = "/dev/stdin"

_BETWEEN = "--encamp--"
_NO_CONNECTION = "failed to connect to the hypervisor"
_BROKEN_OFF = re.compile("Disconnected from|End of file while reading|Cannot (recv|write) data|client socket is closed")


class RefusalError(PermanentError):
    """libvirt has answered with an error."""


class Virsh:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    async def run(self, *words: str, stdin: bytes | AsyncIterable[bytes] = b"") -> str:
        """Runs one command, and returns what it printed."""
        return await self._run(words, stdin)

    async def send(self, *words: str, xml: Element) -> None:
        """Runs a command that takes `xml` as the file STDIN."""
        await self._run(words, ElementTree.tostring(xml))

    async def ask(self, *commands: Sequence[str]) -> list[str]:
        """Runs several queries over one connection, and returns what each printed. One that fails prints nothing."""
        return (await self.ask_then(*commands, ["hostname"]))[:-1] if commands else []

    async def ask_then(self, *commands: Sequence[str], xml: Element | None = None) -> list[str]:
        """Runs commands of which the last has to succeed, which also shows that the connection has held."""
        script = f"; echo -- {_BETWEEN}; ".join(map(shlex.join, commands))
        said = await self._run([script], b"" if xml is None else ElementTree.tostring(xml))
        return [each.strip() for each in said.split(_BETWEEN)]

    async def documents(self, command: Sequence[str], names: Sequence[str]) -> list[Element]:
        """The XML of each of these, which a listing has just shown."""
        texts = await self.ask(*([*command, name] for name in names))
        if not all(texts):
            raise TransientError(f"`virsh {command[0]}` has no answer for {names[texts.index('')]}", refused=True)
        return list(map(ElementTree.fromstring, texts))

    async def _run(self, words: Sequence[str], stdin: bytes | AsyncIterable[bytes]) -> str:
        pipe = asyncio.subprocess.PIPE
        try:
            # In a session of its own, neither polkit nor ssh can wait for a password on the terminal.
            process = await asyncio.create_subprocess_exec(
                *("virsh", "--quiet", "--connect", self.uri, "--", *words),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "en"},
                start_new_session=True,
            )
        except FileNotFoundError:
            raise PermanentError("there is no `virsh` on PATH; install libvirt-clients, or libvirt-client") from None
        assert process.stdout
        assert process.stderr
        try:
            out, err, _ = await asyncio.gather(process.stdout.read(), process.stderr.read(), _feed(process, stdin))
        except BaseException:
            with suppress(ProcessLookupError):
                process.kill()
            raise
        finally:
            await process.wait()
        if process.returncode:
            raise self._error(err.decode(errors="replace"))
        return out.decode(errors="replace")

    def _error(self, said: str) -> Exception:
        lines = dict.fromkeys(line.removeprefix("error: ").strip() for line in said.splitlines())
        message = ": ".join(line for line in lines if line and line != _NO_CONNECTION) or "virsh was killed"
        if _NO_CONNECTION not in lines:
            return TransientError(message) if _BROKEN_OFF.search(message) else RefusalError(message)
        message = f"cannot reach {self.uri}: {message}"
        if "://" in self.uri and ":///" not in self.uri:
            fix = f"`virsh -c {shlex.quote(self.uri)} version` must work with no question"
            return TransientError(f"{message}. {fix}", refused=True)
        if re.search("Permission denied|authentication|access denied", message):
            fix = "Join the group `libvirt` with `sudo usermod -aG libvirt $USER`, and log in again"
            return PermanentError(f"{message}. {fix}")
        fix = "Install libvirt's daemon, and start it with `sudo systemctl enable --now libvirtd`"
        return TransientError(f"{message}. {fix}", refused=True)


async def _feed(process: asyncio.subprocess.Process, data: bytes | AsyncIterable[bytes]) -> None:
    assert process.stdin
    with suppress(ConnectionError):  # it has failed, and says why
        if isinstance(data, bytes):
            process.stdin.write(data)
        else:
            async for chunk in data:
                process.stdin.write(chunk)
                await process.stdin.drain()
    process.stdin.close()


def element(tag: str, *content: Element | str | None, **attributes: object) -> Element:
    """An XML element with these children or this text. What is None is left out."""
    made = Element(tag, {name: str(value) for name, value in attributes.items() if value is not None})
    made.extend(each for each in content if isinstance(each, Element))
    made.text = "".join(each for each in content if isinstance(each, str)) or None
    return made


def attribute(xml: Element, path: str, name: str) -> str:
    """An attribute of the first element at `path`, or "" if there is none."""
    found = xml.find(path)
    return "" if found is None else found.get(name, "")
