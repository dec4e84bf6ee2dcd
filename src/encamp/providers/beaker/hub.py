"""Beaker's API, with its failures sorted into the three kinds of error."""

from __future__ import annotations

import asyncio
import re
import ssl
import xmlrpc.client
from functools import cached_property
from typing import Any
from xml.parsers.expat import ExpatError

import aiohttp

from encamp.provider import PermanentError, TransientError, in_thread, listed
from encamp.providers.beaker import client_conf, kerberos

# Every fault has the same code, so its text is all there is to go by. A call that ends in one has stored nothing.
_LOGGED_OUT = ("Anonymous access denied", "need to be authenticated")
_PASSING = ("Please try later", "OperationalError")
_NEEDED = {"password": ("USERNAME", "PASSWORD"), "oauth2": ("ACCESS_TOKEN",), "krbv": ()}


class NoSuchJobError(PermanentError):
    """Beaker says that it has no job with this id."""


class Hub:
    def __init__(self, config: str) -> None:
        self._config = config
        self._session: aiohttp.ClientSession | None = None
        self._user: str | None = None  # while logged in
        self._logging_in = asyncio.Lock()

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return client_conf.read(self._config)

    @property
    def url(self) -> str:
        return str(self._settings["HUB_URL"]).rstrip("/")

    async def user(self) -> str:
        """Who is logged in, after logging in if need be."""
        async with self._logging_in:
            if self._user is None:
                try:
                    await self._log_in()
                    self._user = str((await self._call("auth.who_am_i"))["username"])
                except TransientError as error:  # the call that waits for this has not been sent
                    raise TransientError(str(error), refused=True) from None
            return self._user

    async def call(self, method: str, *arguments: Any) -> Any:
        await self.user()
        return await self._call(method, *arguments)

    async def set_whiteboard(self, job_id: str, text: str) -> None:
        await self.user()
        await self._send("PATCH", f"jobs/{job_id.removeprefix('J:')}", json={"whiteboard": text})

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _log_in(self) -> None:
        self.__dict__.pop("_settings", None)  # a server that runs for long gets a changed password
        settings = self._settings
        method = settings["AUTH_METHOD"]
        if method not in _NEEDED:
            raise PermanentError(f"AUTH_METHOD is {method!r}; in {self._config}, choose from {listed(_NEEDED)}")
        for key in _NEEDED[method]:
            if not settings.get(key):
                raise PermanentError(f"a login by {method} needs {key}; set it in {self._config}")
        arguments = [settings[key] for key in _NEEDED[method]] or [await in_thread(lambda: kerberos.ticket(settings))]
        if method != "oauth2":
            arguments.append(settings.get("PROXY_USER"))
        await self._call(f"auth.login_{method}", *arguments)

    async def _call(self, method: str, *arguments: Any) -> Any:
        body = xmlrpc.client.dumps(arguments, method, allow_none=True).encode()
        answer = await self._send("POST", "client/", data=body, headers={"Content-Type": "text/xml"})
        try:
            return xmlrpc.client.loads(answer)[0][0]
        except xmlrpc.client.Fault as fault:
            raise self._error(method, fault.faultString) from None
        except (ExpatError, xmlrpc.client.ResponseError):
            raise TransientError(f"{self.url} did not answer as Beaker does; check HUB_URL") from None

    def _error(self, method: str, fault: str) -> Exception:
        said = " ".join(re.sub(r"^<(class|type) '[\w.]+'>:", "", fault).split())
        if any(words in fault for words in _PASSING):
            return TransientError(f"Beaker: {said}", refused=True)
        if method.startswith("auth."):
            return PermanentError(f"{self.url} refused the login: {said}; check {self._config}")
        if any(words in fault for words in _LOGGED_OUT):
            return self._logged_out()
        return (NoSuchJobError if re.fullmatch(r"Invalid J \d+", said) else PermanentError)(f"Beaker: {said}")

    def _logged_out(self) -> TransientError:
        self._user = None
        return TransientError("the login to Beaker has expired", refused=True)

    async def _send(self, method: str, path: str, **content: Any) -> bytes:
        url = f"{self.url}/{path}"
        try:
            # A redirect would take the password along.
            async with self._connection().request(method, url, allow_redirects=False, **content) as response:
                answer = await response.read()
        except aiohttp.ClientSSLError as error:
            raise PermanentError(f"{error}; check HUB_URL and CA_CERT in {self._config}") from None
        except aiohttp.InvalidURL:
            raise PermanentError(f"{self.url} is not a URL; check HUB_URL in {self._config}") from None
        except aiohttp.ClientConnectorError as error:
            raise TransientError(f"cannot reach {self.url}: {error.strerror}", refused=True) from None
        except aiohttp.ClientError as error:
            raise TransientError(f"Beaker dropped the connection: {error}") from None
        said = f"{url} answered {response.status} {response.reason}"
        if response.status == 401 and self._user:
            raise self._logged_out()
        if response.status >= 500 or response.status == 429:
            raise TransientError(said, refused=response.status == 429)
        if response.status >= 300:
            moved = f", and points to {response.headers['Location']}" if "Location" in response.headers else ""
            raise PermanentError(f"{said}{moved}; check HUB_URL and the login in {self._config}")
        return answer

    def _connection(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # A connection that the hub closes while it is idle would make the next call one in doubt.
                connector=aiohttp.TCPConnector(ssl=self._trust(), limit=8, force_close=True),
                cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),  # "unsafe": a hub at an IP address too
                timeout=aiohttp.ClientTimeout(),
                trust_env=True,
            )
        return self._session

    def _trust(self) -> ssl.SSLContext | bool:
        authority = self._settings.get("CA_CERT")
        if not authority:
            return bool(self._settings["SSL_VERIFY"])
        context = ssl.create_default_context()
        try:
            context.load_verify_locations(str(authority))
        except OSError as error:
            raise PermanentError(f"cannot read the CA_CERT {authority}: {error.strerror}") from None
        return context
