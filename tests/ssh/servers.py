"""SSH servers on loopback that can misbehave, and that note who got in."""

import asyncio
import os
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from encamp.ssh import keys
from encamp.ssh.probe import asyncssh  # there, its import is kept quiet
from tests.support import eventually


def new_key(path):
    path.write_text(keys.generate()[0])
    path.chmod(0o600)
    return path


class Server:
    """Lets one user in with one key, and hangs up on the second wrong key, as `MaxAuthTries 2` does."""

    def __init__(self, key, user="tester", answers=(), resets=0):
        self.key, self.user = asyncssh.read_private_key(key).public_data, user
        self.answers, self.resets = list(answers), resets
        self.commands, self.forwarded, self.connections = [], [], []
        # Bound but not listening, so that it refuses connections until it is opened.
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.port = self.socket.getsockname()[1]

    def answer(self, process):
        self.commands.append(process.command)
        status, text = self.answers.pop(0) if self.answers else (0, "")
        process.stdout.write(text)
        process.exit(status)


class _Guard(asyncssh.SSHServer):
    def __init__(self, server):
        self.server, self.tries = server, 2

    def connection_made(self, connection):
        self.connection = connection
        self.server.connections.append(connection)

    def begin_auth(self, username):
        if self.server.resets:
            self.server.resets -= 1
            self.connection.abort()
        return True

    def public_key_auth_supported(self):
        return True

    def validate_public_key(self, username, key):
        right = (username, key.public_data) == (self.server.user, self.server.key)
        self.tries -= not right
        if not self.tries:
            self.connection.disconnect(2, "Too many authentication failures")
        return right

    def connection_requested(self, dest_host, dest_port, orig_host, orig_port):
        self.server.forwarded.append(dest_port)
        return dest_host == "127.0.0.1"


class Servers:
    """Runs them on a thread, beside the code under test."""

    def __init__(self):
        self._loop, self._made, self._listeners = asyncio.new_event_loop(), [], []
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def closed(self, *arguments, **options):
        self._made.append(Server(*arguments, **options))
        return self._made[-1]

    def start(self, *arguments, **options):
        return self.open(self.closed(*arguments, **options))

    def open(self, server):
        async def listen():
            return await asyncssh.listen(
                sock=server.socket,
                server_factory=lambda: _Guard(server),
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                process_factory=server.answer,
                gss_host=None,
            )

        self._listeners.append(asyncio.run_coroutine_threadsafe(listen(), self._loop).result())
        return server

    def close(self):
        async def end():
            for each in (*self._listeners, *(c for server in self._made for c in server.connections)):
                each.close()
                await each.wait_closed()

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for server in self._made:
            server.socket.close()


@contextmanager
def agent(key_files):
    """An ssh-agent of our own that holds these keys. Gives its socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket
        path = Path(folder, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
            try:
                environ = {**os.environ, "SSH_AUTH_SOCK": str(path)}
                eventually(lambda: not subprocess.run(["ssh-add", "-q", *key_files], env=environ).returncode)
                yield str(path)
            finally:
                process.terminate()
