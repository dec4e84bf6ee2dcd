"""A websocket to the API server, for the `exec` program."""

from __future__ import annotations

import base64
import json
import socket
import ssl
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from wsproto import ConnectionType, WSConnection, events

from encamp.providers.kubernetes import credentials
from encamp.providers.kubernetes.kubeconfig import Context

_CONNECT_SECONDS = 30.0
_CHUNK = 2**16


class WebSocketError(Exception):
    """Why it could not be opened, or did not last."""


class WebSocket:
    """A WebSocket to the API server.

    Once open, it never blocks: `send` queues, and the caller selects on it to `flush` and `receive`.
    """

    def __init__(self, context: Context, path: str, protocol: str) -> None:
        url = urlsplit(context.server)
        issued = credentials.Plugin(context).result() if credentials.needs_plugin(context) else {}
        token = credentials.authorization(context, issued)
        headers = [(b"Authorization", token.encode())] if token else []
        self._socket = _connect(context, issued)
        self._connection = WSConnection(ConnectionType.CLIENT)
        self._message = bytearray()
        self.unsent = bytearray()
        request = events.Request(url.netloc, url.path + path, extra_headers=headers, subprotocols=[protocol])
        self._socket.sendall(self._connection.send(request))
        self._await_acceptance()
        self._socket.setblocking(False)

    def _await_acceptance(self) -> None:
        status, body = 0, b""
        while data := self._socket.recv(_CHUNK):
            self._connection.receive_data(data)
            for event in self._connection.events():
                if isinstance(event, events.AcceptConnection):
                    return
                if isinstance(event, events.RejectConnection):
                    status = event.status_code
                    if not event.has_body:
                        raise WebSocketError(_refusal(status, body))
                if isinstance(event, events.RejectData):
                    body += event.data
                    if event.body_finished:
                        raise WebSocketError(_refusal(status, body))
        raise WebSocketError(_refusal(status, body) if status else "the API server dropped the connection")

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: bytes) -> None:
        self.unsent += self._connection.send(events.BytesMessage(message))

    def ping(self) -> None:
        self.unsent += self._connection.send(events.Ping())

    def flush(self) -> None:
        try:
            del self.unsent[: self._socket.send(self.unsent)]
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
            pass
        except OSError:  # the command has ended without reading it all, and its status is still to be read
            self.unsent.clear()

    def receive(self) -> Iterator[bytes]:
        """The messages that have come."""
        has_read = False
        while True:
            for event in self._connection.events():
                if isinstance(event, events.BytesMessage):
                    self._message += event.data
                    if event.message_finished:
                        message, self._message = bytes(self._message), bytearray()
                        yield message
                elif isinstance(event, events.Ping):
                    self.unsent += self._connection.send(event.response())
                elif isinstance(event, events.CloseConnection):
                    raise WebSocketError("the connection ended before the command did")
            # One read a turn, so that endless output cannot starve the input. Select cannot see what TLS holds.
            buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            if (has_read and not buffered) or not self._read():
                return
            has_read = True

    def _read(self) -> bool:
        try:
            self._connection.receive_data(self._socket.recv(_CHUNK) or None)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
            return False
        return True


def _refusal(status: int, body: bytes) -> str:
    if status == 401:
        return "the cluster does not accept the kubeconfig's credentials; log in to it again"
    try:
        said = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        said = f"the API server answered {status}: {body.decode(errors='replace')[:300]}"
    return f"{said}; exec needs Kubernetes 1.30 or later" if "protocol" in said else said


def _connect(context: Context, issued: credentials.Issued) -> socket.socket:
    url = urlsplit(context.server)
    address = (url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
    proxy = context.proxy()
    plain = _tunnel(proxy, address) if proxy else socket.create_connection(address, _CONNECT_SECONDS)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if url.scheme != "https":
        return plain
    name = context.cluster.get("tls-server-name") or url.hostname
    return credentials.tls(context, issued).wrap_socket(plain, server_hostname=name)


def _tunnel(proxy: str, address: tuple[str, int]) -> socket.socket:
    import http.client

    url = urlsplit(proxy)
    if url.scheme != "http":
        raise WebSocketError(f"exec cannot use a {url.scheme} proxy; use an http:// one")
    headers = {}
    if url.username:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection = http.client.HTTPConnection(url.hostname or "", url.port, timeout=_CONNECT_SECONDS)
    connection.set_tunnel(*address, headers)
    connection.connect()
    tunnel: socket.socket = connection.sock
    return tunnel
