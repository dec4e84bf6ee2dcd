"""A proxy on loopback in front of the bed's real services, which injects faults and notes each request."""

import datetime
import http.client
import ipaddress
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SERVICES = ("compute", "network", "image", "block-storage", "orchestration")
_PAGED = re.compile(r"/(detail|networks|subnets|routers|ports|security-groups|floatingips|images|os-keypairs|stacks)$")


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int
    time: float = field(default_factory=time.monotonic)
    status: int = 0

    def forward(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(self.method, self.path, self.body, self.headers)
        reply = connection.getresponse()
        answer = reply.status, {"Content-Type": reply.getheader("Content-Type", "text/plain")}, reply.read()
        connection.close()
        return answer


def behind_a_proxy(lab, certificate=None):
    proxy = Proxy(lab.cloud.session, certificate)
    lab.undo.callback(proxy.close)
    lab.log_in(**proxy.overrides)
    return proxy


class Proxy:
    def __init__(self, session, certificate=None):
        """`certificate` is where to write one that no system trusts; the proxy then speaks TLS."""
        self.calls, self.page_size, self.overrides, self._standing = [], None, {}, {}
        self.faults, self._expired, self._lock, self._servers = [], set(), threading.Lock(), []
        context = certificate and _tls(certificate)
        for service in SERVICES:
            real = urlsplit(session.get_endpoint(service_type=service, interface="public"))
            server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler(real.port), bind_and_activate=False)
            server.request_queue_size = 128
            server.handle_error = lambda *_: None  # a client that has given up
            server.server_bind(), server.server_activate()
            if context:
                server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._servers.append(server)
            url = f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}{real.path}"
            self.overrides[f"{service.replace('-', '_')}_endpoint_override"] = url

    def close(self):
        for server in self._servers:
            server.shutdown(), server.server_close()

    def once(self, request, answer, holding=b""):
        """`answer(call)` takes the place of the next request that matches."""
        self.faults.append((re.compile(request), holding, answer))

    def always(self, request, answer):
        """`answer(call)` takes the place of every request that matches, unless `once` has one for it."""
        self._standing = {**self._standing, request: answer}

    def seen(self, request):
        return [call for call in self.calls if re.search(request, f"{call.method} {call.path}")]

    def expire_tokens(self):
        self._expired |= {call.headers.get("X-Auth-Token") for call in self.calls}

    def _answer(self, call):
        with self._lock:
            self.calls.append(call)
            line = f"{call.method} {call.path}"
            fault = next((each for each in self.faults if each[0].search(line) and each[1] in call.body), None)
            if fault:
                self.faults.remove(fault)
        if call.headers.get("X-Auth-Token") in self._expired:
            call.headers["X-Auth-Token"] = "expired"  # so the 401 is the service's own
        if self.page_size and call.method == "GET" and _PAGED.search(urlsplit(call.path).path):
            call.path = re.sub(r"(?<=[?&])limit=\d+&?", "", call.path)
            call.path += f"{'&' if '?' in call.path else '?'}limit={self.page_size}"
        standing = (answer for request, answer in self._standing.items() if re.search(request, line))
        return (fault[2] if fault else next(standing, Call.forward))(call)

    def _handler(self, port):
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name: value for name, value in self.headers.items() if name not in _NOT_PASSED_ON}
                call = Call(self.command, self.path, headers, body, port)
                call.status, headers, body = proxy._answer(call)
                self.send_response(call.status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any  # noqa: N815

            def log_message(self, *_):
                pass

        return Handler


_NOT_PASSED_ON = ("Host", "Content-Length", "Accept-Encoding")


def _tls(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=proxy"), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem))
    secret = path.with_suffix(".key")
    secret.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, secret)
    return context
