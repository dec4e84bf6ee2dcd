"""Single calls to a cluster's Kubernetes API about its nodes. The caller does the waiting."""

from __future__ import annotations

import ssl
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from encamp.clusters.kubeconfig import Login
from encamp.errors import PermanentError, TransientError

_LEAVING = "encamp.leaving"  # an annotation, so that Encamp never undoes somebody else's cordon
_CALL_SECONDS = 20.0
_PAGE = 500


@dataclass(frozen=True)
class Node:
    name: str
    addresses: frozenset[str]
    ready: bool
    leaving: bool
    trouble: str


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    node: str
    going: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def node_of(nodes: Sequence[Node], name: str, address: str | None) -> Node | None:
    """A member's node: the one with its name, or else the one with its address."""
    named = (node for node in nodes if node.name == name.lower())
    return next(named, None) or next((node for node in nodes if address in node.addresses), None)


@asynccontextmanager
async def connect(login: Login, scratch: Path) -> AsyncIterator[NodeApi]:
    """Logs in to the API. `scratch` is a private folder: Python reads a client's key only from a file."""
    context = ssl.create_default_context(cadata=login.authority)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=scratch) as file:
        file.write(login.certificate + login.key)
        file.flush()
        context.load_cert_chain(file.name)
    connector, timeout = aiohttp.TCPConnector(ssl=context), aiohttp.ClientTimeout(_CALL_SECONDS)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        yield NodeApi(login, session)


class NodeApi:
    def __init__(self, login: Login, session: aiohttp.ClientSession) -> None:
        self._login, self._session = login, session

    async def nodes(self) -> list[Node]:
        return [_node(item) for item in await self._list("nodes")]

    async def workload(self) -> list[Pod]:
        """The pods that keep a node busy, in all namespaces: not daemon pods, static pods or finished ones."""
        pods = []
        for item in await self._list("pods"):
            about, node = item["metadata"], item["spec"].get("nodeName")
            is_finished = item.get("status", {}).get("phase") in ("Succeeded", "Failed")
            is_static = "kubernetes.io/config.mirror" in about.get("annotations", {})
            is_daemon = any(owner["kind"] == "DaemonSet" for owner in about.get("ownerReferences", ()))
            if node and not (is_finished or is_static or is_daemon):
                pods.append(Pod(about["namespace"], about["name"], node, "deletionTimestamp" in about))
        return pods

    async def mark(self, node: Node, *, leaving: bool) -> None:
        """Cordons a node, or takes that back."""
        patch = {"metadata": {"annotations": {_LEAVING: "true" if leaving else None}}}
        headers = {"Content-Type": "application/merge-patch+json"}
        body = {**patch, "spec": {"unschedulable": leaving or None}}
        await self._call("PATCH", f"nodes/{node.name}", json=body, headers=headers)

    async def evict(self, pod: Pod) -> None:
        """Asks for a pod to go. Raises TransientError if a disruption budget forbids that."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        await self._call("POST", f"namespaces/{pod.namespace}/pods/{pod.name}/eviction", json=body)

    async def delete(self, node: Node) -> None:
        await self._call("DELETE", f"nodes/{node.name}")

    async def _list(self, plural: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        query = {"limit": str(_PAGE)}
        while True:
            page = await self._call("GET", plural, params=query)
            items += page.get("items") or ()
            query["continue"] = page.get("metadata", {}).get("continue")
            if not query["continue"]:
                return items

    async def _call(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        address, name = self._login.address.rstrip("/"), self._login.server_name
        try:
            async with self._session.request(
                method, f"{address}/api/v1/{path}", server_hostname=name, allow_redirects=False, **options
            ) as response:
                body: dict[str, Any] = await response.json() if response.content_type == "application/json" else {}
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise TransientError(f"the API at {address} does not answer: {str(error) or 'timed out'}") from error
        if response.ok or (response.status == 404 and method != "GET"):
            return body
        causes = [cause.get("message", "") for cause in (body.get("details") or {}).get("causes", ())]
        said = " ".join([body.get("message") or f"the API at {address} answers {response.status}", *causes])
        is_passing = response.status in (409, 410, 429) or response.status >= 500
        raise (TransientError if is_passing else PermanentError)(said)


def _node(item: dict[str, Any]) -> Node:
    about, status = item["metadata"], item.get("status", {})
    ready: dict[str, str] = next((each for each in status.get("conditions", ()) if each["type"] == "Ready"), {})
    addresses = frozenset(each["address"] for each in status.get("addresses", ()))
    leaving = _LEAVING in about.get("annotations", {})
    return Node(about["name"], addresses, ready.get("status") == "True", leaving, ready.get("message", ""))
