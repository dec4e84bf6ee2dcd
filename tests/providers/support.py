"""Lets a cloud's provider, with its real SDK, talk to answers that a test has written down."""

import json
import re
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from encamp.provider import Label, Request

TOKEN = "t0k3n"
LABELS = {Label.STORE: "store", Label.ID: "env", Label.TOKEN: TOKEN, Label.RESOURCE: "machines.box"}


def request_for(kind, spec=None, resolved=None, **more):
    return Request(f"{kind}s.box", kind, f"camp-box-{TOKEN}", TOKEN, LABELS, spec or {}, resolved or {}, **more)


def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@contextmanager
def state_put_back(home):
    """Ends with the state as it was at the start, as if from a backup."""
    with closing(sqlite3.connect(home / "state.db")) as state, closing(sqlite3.connect(":memory:")) as backup:
        state.backup(backup)
        yield
        backup.backup(state)


class Lookups:
    """Shares and pins nothing."""

    dry_run, held = False, ()

    def __init__(self, graph=None):
        self.graph, self.warnings = graph or {}, []

    def planned(self, key):
        return self.graph[key].spec if key in self.graph and not self.graph[key].external else None

    def warn(self, request, setting, message):
        self.warnings.append(message)

    async def once(self, what, ask, timeout=None):
        return await ask()

    async def pin(self, what, name, find, timeout=None):
        return await find(name)


@dataclass
class Call:
    line: str  # METHOD PATH
    body: str
    headers: dict

    @property
    def json(self):
        return json.loads(self.body)


class Canned:
    """An HTTP server on loopback. The latest answer whose pattern is in "METHOD PATH BODY" is given."""

    def __init__(self):
        self.calls, self._answers = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, pattern, body="", status=200, **headers):
        """A `status` of None drops the connection."""
        self._answers.insert(0, (pattern, status, body if isinstance(body, str) else json.dumps(body), headers))

    def seen(self, pattern):
        return [call for call in self.calls if re.search(pattern, f"{call.line} {call.body}")]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer_for(self, call):
        self.calls.append(call)
        for pattern, *answer in self._answers:
            if re.search(pattern, f"{call.line} {call.body}"):
                return answer
        return 418, f"the test has no answer to {call.line} {call.body}", {}

    def _handler(self):
        canned = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                status, text, headers = canned._answer_for(
                    Call(f"{self.command} {self.path}", body, dict(self.headers))
                )
                if status is not None:
                    self.send_response(status)
                    for name, value in {**headers, "Content-Length": len(text.encode())}.items():
                        self.send_header(name.replace("_", "-"), value)
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any  # noqa: N815

            def log_message(self, *_):
                pass

        return Handler
