"""Runs a command in a pod, as `kubectl exec -i` does. This is the program behind `connection: exec`.

Arguments: SERVER CONTEXT NAMESPACE POD CONTAINER KUBECONFIG... [--tty] -- COMMAND...

It exits as the command did, or with 255 when it could not run it. Ansible starts it for each task: keep it light.
"""

from __future__ import annotations

import json
import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote, urlencode

from wsproto.utilities import ProtocolError

from encamp.providers.kubernetes import kubeconfig
from encamp.providers.kubernetes.websocket import WebSocket, WebSocketError

_PROTOCOL = "v5.channel.k8s.io"  # the first in which stdin can be closed
_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255  # a message's first byte
_NO_CONNECTION = 255
_CHUNK = 2**15
_SECONDS_BETWEEN_PINGS = 20.0  # load balancers drop a silent connection


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else 0
    target, command = [word for word in arguments[:split] if word != "--tty"], arguments[split + 1 :]
    if len(target) < 6 or not command:
        print(__doc__, file=sys.stderr)
        return _NO_CONNECTION
    server, context, namespace, pod, container, *files = target
    tty = "--tty" in arguments[:split]
    streams = {"stdin": "true", "stdout": "true", "tty" if tty else "stderr": "true"}
    query = urlencode({"container": container, "command": list(map(os.fsencode, command)), **streams}, doseq=True)
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(pod, safe='')}/exec?{query}"
    try:
        channel = WebSocket(kubeconfig.load(files, context, server), path, _PROTOCOL)
        with _terminal(tty and os.isatty(_STDIN)) as resized:
            return _relay(channel, resized, tty)
    except (kubeconfig.KubeconfigError, WebSocketError, ProtocolError, OSError, ValueError) as error:
        print(f"cannot run a command in the pod {pod} at {server}: {' '.join(str(error).split())}", file=sys.stderr)
        return _NO_CONNECTION


@contextmanager
def _terminal(wanted: bool) -> Iterator[int | None]:
    """Hands every key to the pod. Yields a descriptor that is readable when the window's size is to be sent."""
    if not wanted:
        yield None
        return
    import termios
    import tty

    resized, scheduler = os.pipe()
    os.write(scheduler, b".")
    signal.signal(signal.SIGWINCH, lambda *_: os.write(scheduler, b"."))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield resized
    finally:
        with suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _relay(channel: WebSocket, resized: int | None, tty: bool) -> int:
    inputs = [_STDIN] if resized is None else [resized, _STDIN]
    while True:
        for message in channel.receive():
            if len(message) > 1 and message[0] == _STATUS:
                return _exit_status(message[1:])
            if len(message) > 1 and message[0] in (_STDOUT, _STDERR):
                _write(message[0], message[1:])
        # Input waits while the pod is not taking it, but output never does: the pod may be waiting to write.
        socket = [channel.fileno()]
        reading, writing = (socket, socket) if channel.unsent else (socket + inputs, [])
        readable, writable, _ = select.select(reading, writing, [], _SECONDS_BETWEEN_PINGS)
        if not (readable or writable):
            channel.ping()
        if resized is not None and resized in readable:
            os.read(resized, _CHUNK)
            width, height = os.get_terminal_size(_STDIN)
            channel.send(bytes([_RESIZE]) + json.dumps({"Width": width, "Height": height}).encode())
        if _STDIN in readable and not _forward_input(channel, tty):
            inputs.remove(_STDIN)
        if channel.unsent:
            channel.flush()


def _forward_input(channel: WebSocket, tty: bool) -> bool:
    """Sends the pod what has come on stdin. Returns False at its end."""
    data = os.read(_STDIN, _CHUNK)
    if data:
        channel.send(bytes([_STDIN]) + data)
    elif not tty:  # on a terminal that would be a hang-up
        channel.send(bytes([_CLOSE, _STDIN]))
    return bool(data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except BrokenPipeError:
            sys.exit(128 + signal.SIGPIPE)


def _exit_status(message: bytes) -> int:
    status = json.loads(message)
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise WebSocketError(status.get("message") or "it failed")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(main(sys.argv[1:]))
