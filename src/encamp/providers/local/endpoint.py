"""A local machine's SSH server. It is the machine, not the provider: a detached process of its own.

Run as a script with the number of a listening socket, it imports nothing of Encamp, and so starts quickly.
"""

from __future__ import annotations

import asyncio
import ctypes
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import sys
import termios
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import asyncssh
import psutil

_PR_SET_CHILD_SUBREAPER = 36  # a descendant that detaches itself becomes our child, not init's
_PR_SET_NO_NEW_PRIVS = 38  # set-uid programs such as sudo gain nothing
_ROUNDS_OF_KILLING = 10
_ESCALATORS = ("sudo", "su", "doas", "pkexec", "run0")
_REFUSAL = """#!/bin/sh
echo "encamp: ${0##*/} is refused, because a local machine is your own computer. \
To allow it, give the machine 'local: {allow_sudo: true}'." >&2
exit 1
"""


class Machine:
    """Runs the commands and shells of logins."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sessions: set[int] = set()
        self.starting = 0

    def spec(self) -> dict[str, Any]:
        """Read for each login, so that a changed key or variable needs no restart."""
        spec: dict[str, Any] = json.loads((self.folder / "machine.json").read_bytes())["spec"]
        return spec

    def refuse_escalation(self) -> None:
        _switch_on(_PR_SET_NO_NEW_PRIVS)
        # These say why, and they hold for root too, whom the kernel would not stop.
        (self.folder / "bin").mkdir(exist_ok=True)
        for name in _ESCALATORS:
            (self.folder / "bin" / name).write_text(_REFUSAL, "utf-8")
            (self.folder / "bin" / name).chmod(0o700)
        os.environ["PATH"] = f"{self.folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"

    def host_key(self) -> asyncssh.SSHKey:
        path = self.folder / "host_key"
        with suppress(OSError, asyncssh.KeyImportError):
            return asyncssh.read_private_key(path)
        key = asyncssh.generate_private_key("ssh-ed25519")
        path.touch(0o600)
        key.write_private_key(path)
        return key

    async def serve(self, session: asyncssh.SSHServerProcess[bytes]) -> None:
        shell = shutil.which("bash") or "/bin/sh"
        # Bash takes a pipe under sshd as a cue to read start-up files.
        words = [shell, *(["--norc"] if shell.endswith("bash") and session.command else [])]
        words += ["-c", session.command] if session.command else []
        environment = {**os.environ, "HOME": str(self.folder / "home"), "SHELL": shell, **self.spec()["environment"]}
        run = self._on_pipes if session.term_type is None else self._on_terminal
        status = await run(session, words, environment)
        session.exit(status if status >= 0 else 128 - status)

    async def _spawn(self, words: list[str], **how: Any) -> asyncio.subprocess.Process:
        self.starting += 1
        try:
            child = await asyncio.create_subprocess_exec(*words, start_new_session=True, **how)
        finally:
            self.starting -= 1
        self.sessions.add(child.pid)
        return child

    async def _finish(self, child: asyncio.subprocess.Process) -> int:
        try:
            return await child.wait()
        finally:
            self.sessions.discard(child.pid)

    async def _on_pipes(self, session: Any, words: list[str], environment: dict[str, str]) -> int:
        (out, to_out), (err, to_err) = os.pipe(), os.pipe()
        try:
            pipe = asyncio.subprocess.PIPE
            child = await self._spawn(words, stdin=pipe, stdout=to_out, stderr=to_err, env=environment)
        finally:
            os.close(to_out)
            os.close(to_err)
        feeding = asyncio.create_task(_feed(session, child))
        await asyncio.gather(_pass_on(out, session.stdout), _pass_on(err, session.stderr))
        status = await self._finish(child)
        feeding.cancel()
        return status

    async def _on_terminal(self, session: Any, words: list[str], environment: dict[str, str]) -> int:
        ours, theirs = os.openpty()
        _resize(ours, *session.term_size[:2])
        child = await self._spawn(
            words,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**environment, "TERM": session.term_type},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        loop = asyncio.get_running_loop()
        writing, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(ours, "wb", 0))
        typing = asyncio.create_task(_type(session, writing, ours, child))
        copying = asyncio.create_task(_pass_on(os.dup(ours), session.stdout))
        status = await self._finish(child)
        await asyncio.wait([copying], timeout=1)  # a background job may keep the terminal open
        typing.cancel()
        copying.cancel()
        writing.close()
        return status

    def reap(self) -> None:
        """Adopted orphans only: asyncio waits for the sessions."""
        if self.starting:
            return
        for child in psutil.Process().children():
            if child.pid not in self.sessions:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)


class _Screen(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # a terminal ends with an error, not with an end of file


class _Server(asyncssh.SSHServer):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        allowed = [self._machine.spec()["public_key"]]
        with suppress(OSError):  # so that playbooks can let others in, as on any machine
            allowed += (self._machine.folder / "home/.ssh/authorized_keys").read_text("utf-8", "replace").splitlines()
        # A line with options in front is not honoured at all, which is safer than ignoring them.
        return key.export_public_key().decode().split()[:2] in [line.split()[:2] for line in allowed]

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True  # so that it can be a jump host


class _Files(asyncssh.SFTPServer):
    def exit(self) -> None:
        self.channel.exit(0)  # with no status, scp reports a failure after a good copy


def _switch_on(option: int) -> None:
    if sys.platform == "linux" and ctypes.CDLL(None, use_errno=True).prctl(option, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _resize(terminal: int, width: int, height: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0))


async def _pass_on(descriptor: int, writer: Any) -> None:
    """Closes the descriptor once the client has gone, so that a command that writes on gets SIGPIPE."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    reading, _ = await loop.connect_read_pipe(lambda: _Screen(reader), os.fdopen(descriptor, "rb", 0))
    with closing(reading), suppress(OSError, asyncssh.Error):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def _feed(session: Any, child: Any) -> None:
    with suppress(OSError, asyncssh.Error, asyncssh.BreakReceived, asyncssh.SignalReceived):
        while data := await session.stdin.read(2**16):
            child.stdin.write(data)
            await child.stdin.drain()
    child.stdin.close()


async def _type(session: Any, keyboard: asyncio.WriteTransport, terminal: int, child: Any) -> None:
    with suppress(OSError, asyncssh.Error):
        while not session.stdin.at_eof():
            try:
                keyboard.write(await session.stdin.read(2**16))
            except asyncssh.TerminalSizeChanged as size:
                _resize(terminal, size.width, size.height)
            except (asyncssh.BreakReceived, asyncssh.SignalReceived):
                pass
    await session.channel.wait_closed()
    with suppress(ProcessLookupError):
        child.send_signal(signal.SIGHUP)


async def _main(listener: socket.socket, machine: Machine) -> None:
    _switch_on(_PR_SET_CHILD_SUBREAPER)
    if not machine.spec()["allow_sudo"]:
        machine.refuse_escalation()
    await asyncssh.listen(
        sock=listener,
        server_factory=lambda: _Server(machine),
        server_host_keys=[machine.host_key()],
        process_factory=machine.serve,
        sftp_factory=_Files,
        encoding=None,
        line_editor=False,
        gss_host=None,
    )
    # With its folder gone, as when a state folder is thrown away, nobody could find it to end it.
    while (machine.folder / "machine.json").exists():
        machine.reap()
        await asyncio.sleep(1)
    for _ in range(_ROUNDS_OF_KILLING):  # again and again, for any that were forked meanwhile
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main(socket.socket(fileno=int(sys.argv[-1])), Machine(Path.cwd().parent)))
