"""The API server, as plain JSON, with failures sorted into their kinds."""

from __future__ import annotations

import json
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx2
import lightkube  # noqa: F401 (`quota` needs it, and a missing extra should show at once)

from encamp.provider import Label, NoCapacityError, PermanentError, ProviderError, TransientError
from encamp.providers.kubernetes import credentials, kubeconfig
from encamp.providers.kubernetes.options import KubernetesOptions
from encamp.providers.kubernetes.plugin import PluginRuns

Object = dict[str, Any]

_PAGE = "500"
_MOST_CLIENTS = 4  # one for each of the latest logins
_WATCH_SECONDS = 240  # the server ends a watch after this long, so a longer silence is a dead connection
# A namespace gets its service account, and a quota its figures, a moment after it is made.
_NOT_YET = ('serviceaccount "default" not found', "status unknown for quota")


class MissingError(PermanentError):
    """404."""


class ForbiddenError(PermanentError):
    """403."""


class InvalidError(PermanentError):
    """400 or 422."""


class NoNamespaceError(InvalidError):
    """404, of a namespace."""


class ExistsError(TransientError):
    """409 to a create."""


class ExpiredError(TransientError):
    """410: the server no longer has the history that a watch or a page would go on from."""


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items()) or Label.ID


def item(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


class Api:
    def __init__(self, options: KubernetesOptions) -> None:
        self._options = options
        self._loaded: tuple[object, kubeconfig.Context] | None = None
        # The last is in use. An earlier one, with older credentials, may still carry a watch.
        self._clients: list[tuple[object, httpx2.AsyncClient]] = []
        self._plugin = PluginRuns()
        self.has_answered = False

    @property
    def context(self) -> kubeconfig.Context:
        """The kubeconfig's context, read again when a file changes: a server outlives its logins."""
        options = self._options
        stamp = kubeconfig.stamp(options.kubeconfig)
        if self._loaded is None or self._loaded[0] != stamp:
            try:
                self._loaded = (stamp, kubeconfig.load(options.kubeconfig, options.context, options.server))
            except kubeconfig.KubeconfigError as error:
                raise PermanentError(str(error)) from None
        return self._loaded[1]

    @property
    def namespace(self) -> str:
        return self._options.namespace or self.context.namespace

    def path(self, plural: str, group: str = "/api/v1") -> str:
        return f"{group}/namespaces/{self.namespace}/{plural}"

    async def call(self, method: str, path: str, body: Object | None = None, /, **query: str) -> Object:
        response = await self._request(method, path, body, query)
        with self._classifying_errors():
            answer: Object = response.json()
        return answer

    async def text(self, path: str, **query: str) -> str:
        return (await self._request("GET", path, None, query)).text

    async def _request(self, method: str, path: str, body: Object | None, query: dict[str, str]) -> httpx2.Response:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        while len(self._clients) > _MOST_CLIENTS:
            await self._clients.pop(0)[1].aclose()

        async def send() -> httpx2.Response:
            client, login = await self._connection()
            return await client.request(
                method, path, json=body, params=query, headers=headers | login, extensions=self._extensions
            )

        with self._classifying_errors():
            response = await send()
            if response.status_code == 401 and self._plugin.forget(response.request.headers.get("Authorization")):
                response = await send()
            self._raise_for(response)
        return response

    async def find(self, path: str) -> Object | None:
        try:
            return await self.call("GET", path)
        except (MissingError, NoNamespaceError):
            return None

    async def listing(self, path: str, **query: str) -> list[Object]:
        found: list[Object] = []
        while True:
            page = await self.call("GET", path, limit=_PAGE, **query)
            found += page["items"] or ()
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    async def listing_if_allowed(self, path: str, **query: str) -> list[Object] | None:
        """Lists, or returns None for a user who lacks the right, such as one confined to a namespace."""
        try:
            return await self.listing(path, **query)
        except ForbiddenError:
            return None

    async def create(self, path: str, body: Object) -> Object:
        """Creates an object. Names hold our token, so one that has the name already is from an earlier call."""
        try:
            return await self.call("POST", path, body, fieldManager="encamp", fieldValidation="Strict")
        except ExistsError:
            found = await self.find(item(path, body["metadata"]["name"]))
            if found:
                return found
            raise

    async def delete(self, path: str, **query: str) -> None:
        with suppress(MissingError, NoNamespaceError):
            await self.call("DELETE", path, **query)

    async def watch(self, path: str, **query: str) -> AsyncIterator[Object]:
        """The events of one connection. To reconnect is the reconciler's job."""
        query.update(watch="true", allowWatchBookmarks="true", timeoutSeconds=str(_WATCH_SECONDS))
        timeout = httpx2.Timeout(10, read=_WATCH_SECONDS + 30)
        with self._classifying_errors():
            client, login = await self._connection()
            stream = client.stream(
                "GET", path, params=query, headers=login, timeout=timeout, extensions=self._extensions
            )
            async with stream as response:
                if not response.is_success:
                    await response.aread()
                self._raise_for(response)
                # Not `aiter_lines`, which also splits at Unicode's line breaks inside a JSON string.
                rest = b""
                async for chunk in response.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, filter(None, lines)):
                        if event["type"] == "ERROR":
                            raise self._error(event["object"].get("code", 500), event["object"])
                        yield event

    async def close(self) -> None:
        self._plugin.close()
        while self._clients:
            await self._clients.pop()[1].aclose()

    @property
    def _extensions(self) -> dict[str, str]:
        name = self.context.cluster.get("tls-server-name")
        return {"sni_hostname": name} if name else {}

    async def _connection(self) -> tuple[httpx2.AsyncClient, dict[str, str]]:
        """The client for the present login, and the headers that each request needs."""
        context = self.context
        try:
            issued = await self._plugin.issued(context)
            header = credentials.authorization(context, issued)
            login = (context, issued.get("clientCertificateData"))
            if not self._clients or self._clients[-1][0] != login:
                client = httpx2.AsyncClient(
                    base_url=context.server,
                    verify=credentials.tls(context, issued),
                    timeout=httpx2.Timeout(None, connect=10),  # the reconciler gives each call its deadline
                    trust_env=False,
                    proxy=context.proxy(),
                )
                self._clients.append((login, client))
        except kubeconfig.KubeconfigError as error:
            raise PermanentError(f"cannot log in to the context {context.name!r}: {error}") from None
        except (OSError, TypeError, ValueError, KeyError, ImportError) as error:
            said = " ".join(str(error).split())[-300:]
            raise PermanentError(
                f"cannot use the credentials of the context {context.name!r}: {said}; log in to the cluster again"
            ) from None
        return self._clients[-1][1], {"Authorization": header} if header else {}

    @contextmanager
    def _classifying_errors(self) -> Iterator[None]:
        server = self.context.server
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                why = str(error).rpartition("verify failed: ")[2].partition(" (_ssl")[0]
                fix = "get a new kubeconfig from the cluster"
                raise PermanentError(
                    f"the kubeconfig does not trust the certificate of {server} ({why}); {fix}"
                ) from None
            message = f"nothing answers at {server}; start the cluster, or check the provider's `context` and `server`"
            raise TransientError(message, refused=True) from None
        except (httpx2.HTTPError, ssl.SSLError, ConnectionError) as error:
            raise TransientError(f"{server} dropped the connection: {str(error) or type(error).__name__}") from None
        except json.JSONDecodeError:
            raise TransientError(f"{server} does not answer as Kubernetes does; check the kubeconfig") from None

    def _raise_for(self, response: httpx2.Response) -> None:
        self.has_answered = True
        if response.is_success:
            return
        try:
            status = dict(response.json())
        except (ValueError, TypeError):
            status = {"message": f"{self.context.server} answered {response.status_code}: {response.text[:200]}"}
        raise self._error(response.status_code, status, response.headers.get("Retry-After", ""))

    def _error(self, code: int, status: Object, retry_after: str = "") -> ProviderError:
        message = " ".join(str(status.get("message") or f"the API server answered {code}").split())
        if code == 401 or (code == 403 and '"system:anonymous"' in message):
            return PermanentError(
                f"{self.context.server} does not accept the credentials of the context {self.context.name!r}; "
                "log in to the cluster again, or name another `kubeconfig`"
            )
        if code == 404 and (status.get("details") or {}).get("kind") == "namespaces":
            return NoNamespaceError(f"{message}; create it, or set the provider's `namespace` to one that exists")
        if code == 403 and "exceeded quota" in message:
            return NoCapacityError(message)
        if code == 403 and any(words in message for words in _NOT_YET):
            return TransientError(message, refused=True)
        if code == 410 or "Too large resource version" in message:
            return ExpiredError(message)
        if status.get("reason") == "AlreadyExists":
            return ExistsError(message)
        if code in (408, 409, 429) or code >= 500:
            wait = float(retry_after) if retry_after.isdigit() else None
            return TransientError(message, refused=code in (409, 429), retry_after=wait)
        if code == 403 and " cannot " in message:
            message += "; ask the cluster's administrator for that right"
        kinds = {400: InvalidError, 403: ForbiddenError, 404: MissingError, 422: InvalidError}
        return kinds.get(code, PermanentError)(message)
