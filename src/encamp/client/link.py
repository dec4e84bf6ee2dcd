"""HTTP to the server: the token, its errors as ours, and patience while it restarts."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast
from urllib.parse import urlencode, urlsplit

from pydantic import TypeAdapter, ValidationError

import encamp
from encamp.errors import InputError, OperationError
from encamp.model import new_id
from encamp.service import wire
from encamp.threads import aside

T = TypeVar("T")

_SECONDS_TO_CONNECT = 15.0
_SECONDS_TO_ANSWER = 900.0  # a plan waits for clouds
_PATIENCE = 120.0  # once it has answered. Before that, a wrong address is likelier than a restart


class _AwayError(Exception):
    def __init__(self, cause: str, *, sent: bool) -> None:
        super().__init__(cause)
        self.sent = sent


class Link:
    def __init__(self, on_wait: Callable[[str], None] = lambda message: None, owner: str | None = None) -> None:
        if owner and not re.fullmatch(wire.OWNER, owner):
            raise InputError(f"nobody on a server can be called {owner!r}; give the owner of their token")
        self._on_wait, self._owner, self._has_answered = on_wait, owner, False
        self.url, self.token = os.environ["ENCAMP_URL"].strip().rstrip("/"), os.environ.get("ENCAMP_TOKEN", "").strip()
        try:
            self._parts = parts = urlsplit(self.url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        except ValueError:
            sound = False
        if not (sound and re.fullmatch(r"[!-~]+", self.url)):
            raise InputError(
                "ENCAMP_URL must be an address such as https://encamp.example.test:8420, with no login in it"
            )
        if not re.fullmatch(r"[!-~]+", self.token):
            fix = "an administrator makes one with `encamp token create`"
            raise InputError(f"ENCAMP_URL is set, so ENCAMP_TOKEN must hold a token of that server; {fix}")

    def call(
        self,
        shape: type[T],
        method: str,
        path: str,
        body: Any = None,
        *,
        repeatable: bool = False,
        patient: bool = True,
        **query: Any,
    ) -> T:
        """Makes a request. With `repeatable`, one that may have arrived is sent again, under the same key.

        Unless it is `patient`, it does not wait for a server that is away.
        """
        query["owner"] = self._owner
        given = {name: json.dumps(v) if isinstance(v, bool) else v for name, v in query.items() if v is not None}
        target = f"{self._parts.path}{wire.PREFIX}{path}" + (f"?{urlencode(given, errors='replace')}" if given else "")
        data = None if body is None else json.dumps(body, default=str).encode()
        key, since, delay = new_id(24), None, 0.1
        while True:
            try:
                return self._read(shape, *self._exchange(method, target, data, key))
            except _AwayError as error:
                may_repeat = patient and self._has_answered and (repeatable or method == "GET" or not error.sent)
                if not may_repeat or (since and time.monotonic() - since > _PATIENCE):
                    fix = "what it has accepted goes on once it is back" if self._has_answered else "check ENCAMP_URL"
                    raise OperationError(f"no answer from the server at {self.url}: {error}; {fix}") from None
                if since is None:
                    since = time.monotonic()
                    self._on_wait(f"for the server at {self.url}: {error}")
            delay = min(delay * 2, 2.0)
            time.sleep(delay)

    async def ask(self, shape: type[T], method: str, path: str, body: Any = None, **options: Any) -> T:
        return await aside(lambda: self.call(shape, method, path, body, **options))

    def items(self, shape: type[T], path: str, **query: Any) -> Iterator[T]:
        """Yields the items of every page of a list."""
        while True:
            page = self.call(wire.Page[shape], "GET", path, limit=1000, **query)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def _exchange(self, method: str, target: str, data: bytes | None, key: str) -> tuple[int, bytes]:
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Idempotency-Key": key,
            "User-Agent": f"encamp/{encamp.__version__}",
        }
        sent = False
        with contextlib.closing(kind(self._parts.netloc, timeout=_SECONDS_TO_CONNECT)) as connection:
            try:
                connection.connect()
                sent = True
                connection.sock.settimeout(_SECONDS_TO_ANSWER)
                with contextlib.suppress(ConnectionError):  # it may refuse before it has read it all
                    connection.request(method, target, data, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
            except ssl.SSLCertVerificationError as error:
                fix = "name its authority's certificate in SSL_CERT_FILE"
                raise OperationError(f"cannot trust the server at {self.url}: {error.verify_message}; {fix}") from None
            except (OSError, UnicodeError, http.client.HTTPException) as error:
                raise _AwayError(getattr(error, "strerror", None) or str(error) or "no reply", sent=sent) from None

    def _read(self, shape: type[T], status: int, data: bytes) -> T:
        if status in (502, 503, 504):
            raise _AwayError(f"it is unavailable ({status})", sent=True)
        self._has_answered = True
        try:
            if status >= 300:
                raise wire.Failure.model_validate_json(data).error.exception()
            if shape is bytes:
                return cast(T, data)
            found = data.decode() if shape is str else _adapter(cast(Any, shape)).validate_json(data or b"null")
        except (ValidationError, UnicodeError):
            raise OperationError(
                f"{self.url} does not answer as Encamp does (HTTP {status}); check ENCAMP_URL"
            ) from None
        return cast(T, found)


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
