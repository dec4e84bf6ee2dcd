"""Lets OpenSSH reach a machine that has `connection: exec`. It is a ProxyCommand, whose arguments are the bridge's.

It speaks SSH on a socket that only its own `ssh` holds, so it asks for no key.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import socket
import sys
import termios
from typing import Any

import asyncssh

from encamp.model import Route
from encamp.ssh import bridge


class _Server(asyncssh.SSHServer):
    def begin_auth(self, username: str) -> bool:
        return False


async def _on_pipes(session: Any, words: list[str]) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*words, stdin=pipe, stdout=pipe, stderr=pipe)
    await session.redirect(child.stdin, child.stdout, child.stderr, send_eof=False)
    return child


async def _on_a_terminal(session: Any, words: list[str]) -> asyncio.subprocess.Process:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, session.term_size[1::-1])
    child = await asyncio.create_subprocess_exec(
        *words,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    await session.redirect(ours, os.dup(ours), send_eof=False)
    return child


async def _serve(connection: socket.socket, route: Route) -> None:
    async def run(session: Any) -> None:
        if session.subsystem:
            session.stderr.write(b"this machine has no sshd, and so no SFTP; copy with `encamp cp` or rsync\n")
            session.exit(1)
            return
        has_terminal = session.term_type is not None
        start = _on_a_terminal if has_terminal else _on_pipes
        child = await start(session, bridge.command(route, session.command, terminal=has_terminal))
        status = await child.wait()
        await session.stdout.drain()
        await session.stderr.drain()
        session.exit(status if status >= 0 else 128 - status)

    key = asyncssh.generate_private_key("ssh-ed25519")
    options = {"server_host_keys": [key], "process_factory": run, "encoding": None, "line_editor": False}
    await (await asyncssh.run_server(connection, server_factory=_Server, **options)).wait_closed()


def main(words: list[str]) -> None:
    ours, theirs = socket.socketpair()
    with theirs, socket.socket(fileno=os.dup(sys.stdout.fileno())) as to_ssh:
        socket.send_fds(to_ssh, [b"\0"], [theirs.fileno()])
    if os.fork() == 0:  # ssh waits for this process to end
        asyncio.run(_serve(ours, Route("", bridge=tuple(words))))


if __name__ == "__main__":
    main(sys.argv[1:])
