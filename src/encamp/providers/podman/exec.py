"""Runs a command in a container, as `podman exec -i` does. This is the program behind `connection: exec`.

Arguments: CONTAINER USER (unix://SOCKET | PODMAN [NAME=VALUE]...) [--tty] -- COMMAND...

It exits as the command did, or with 255 when it could not run it. Ansible starts it for each task, so it is run by its
path, and imports only a little of the standard library.
"""

from __future__ import annotations

import io
import json
import os
import select
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress

_STDIN, _STDOUT = 0, 1
_NO_CONNECTION = 255
_CHUNK = 2**16
_AT_HOME = ["sh", "-c", 'cd 2>/dev/null; exec "$@"', "sh"]  # where a login by SSH starts
_KEYS_NOBODY_TYPES = ",".join(["ctrl-^", "ctrl-_"] * 8)  # the API takes none to mean its default, Ctrl-P Ctrl-Q


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else 0
    target, command = [word for word in arguments[:split] if word != "--tty"], arguments[split + 1 :]
    if len(target) < 3 or not command:
        print(__doc__, file=sys.stderr)
        return _NO_CONNECTION
    container, user, podman, *variables = target
    tty = "--tty" in arguments[:split]
    try:
        if not podman.startswith("unix://"):
            _become_podman(podman, variables, [*["--tty"] * tty, f"--user={user}", container, *_AT_HOME, *command])
        return _through_socket(podman.removeprefix("unix://"), container, user, [*_AT_HOME, *command], tty)
    except (OSError, ValueError) as error:
        print(f"cannot run a command in the container {container} through {podman}: {error}", file=sys.stderr)
        return _NO_CONNECTION


def _become_podman(program: str, variables: list[str], arguments: list[str]) -> None:
    """Replaces this process by `podman`, with the settings that the container was made under."""
    environment = {name: value for name, value in os.environ.items() if not _chooses_a_podman(name)}
    environment.update(each.partition("=")[::2] for each in variables)
    os.execvpe(program, [program, "--log-level=error", "exec", "-i", "--detach-keys=", *arguments], environment)


def _chooses_a_podman(variable: str) -> bool:
    return variable.startswith("CONTAINER_") or (variable.startswith("CONTAINERS_") and variable.endswith("_CONF"))


def _through_socket(path: str, container: str, user: str, command: list[str], tty: bool) -> int:
    streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True, "Tty": tty}
    variables = [f"TERM={os.environ.get('TERM', 'xterm')}"] if tty else []
    wanted = {"Cmd": command, "User": user, "Env": variables, "DetachKeys": _KEYS_NOBODY_TYPES, **streams}
    session = "exec/" + json.load(_ask(path, "POST", f"containers/{container}/exec", wanted)[1])["Id"]
    with ExitStack() as stack:
        size = _take_terminal(stack, path, session) if tty and os.isatty(_STDIN) else {}
        connection, output = _ask(path, "POST", f"{session}/start", {"Tty": tty, **size})
        threading.Thread(target=_send_input, args=(connection, tty), daemon=True).start()
        with suppress(ConnectionResetError):  # it has ended with input unread
            _pass_on_output(output, tty)
    ending = json.load(_ask(path, "GET", f"{session}/json")[1])
    if ending["Running"]:
        raise ConnectionError("Podman has dropped the connection")
    return int(ending["ExitCode"])


def _ask(path: str, method: str, route: str, body: object = None) -> tuple[socket.socket, io.BufferedReader]:
    """The connection, and the answer after its head. With HTTP/1.0 that comes plain, until the connection ends."""
    connection, data = socket.socket(socket.AF_UNIX), json.dumps(body).encode() if body else b""
    connection.connect(path)
    connection.sendall(
        f"{method} /v4.0.0/libpod/{route} HTTP/1.0\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
    )
    answer = connection.makefile("rb")
    status = answer.readline().partition(b" ")[2][:3]
    while answer.readline().strip():
        pass
    if not status.startswith(b"2"):
        raise ConnectionError(json.load(answer).get("message") if status else "Podman has dropped the connection")
    return connection, answer


def _take_terminal(stack: ExitStack, path: str, session: str) -> dict[str, int]:
    """Hands every key to the container until `stack` ends. Returns the window's size."""
    import termios
    import tty

    def resize(*_: object) -> None:
        width, height = os.get_terminal_size(_STDIN)
        with suppress(OSError, ValueError):
            _ask(path, "POST", f"{session}/resize?h={height}&w={width}")

    def give_back() -> None:
        with suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)

    before = termios.tcgetattr(_STDIN)
    signal.signal(signal.SIGWINCH, resize)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    stack.callback(give_back)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    width, height = os.get_terminal_size(_STDIN)
    return {"h": height, "w": width}


def _send_input(connection: socket.socket, tty: bool) -> None:
    with suppress(OSError):
        while select.select([_STDIN], [], []) and (data := os.read(_STDIN, _CHUNK)):
            connection.sendall(data)
    if not tty:  # on a terminal that would be a hang-up
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)


def _pass_on_output(output: io.BufferedReader, tty: bool) -> None:
    if tty:
        while data := output.read1(_CHUNK):
            _write(_STDOUT, data)
    while len(head := output.read(8)) == 8:  # the stream's number, and in the last four bytes the piece's length
        _write(head[0], output.read(int.from_bytes(head[4:])))


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except BrokenPipeError:
            sys.exit(128 + signal.SIGPIPE)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main(sys.argv[1:]))
