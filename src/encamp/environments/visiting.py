"""The two things that the reconciler does on machines: log in, and run playbooks."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from encamp.environments.access import Access, natural
from encamp.environments.workspace import Workspace
from encamp.errors import PermanentError, TransientError
from encamp.model import Host
from encamp.records import Node, Record
from encamp.spec.bundle import Bundle
from encamp.text import Redactor

if TYPE_CHECKING:
    from encamp.ssh.probe import Prober


class Visitor:
    """Logs in and runs playbooks for one `up`."""

    def __init__(
        self,
        records: Mapping[str, Record],
        workspace: Workspace,
        bundle: Bundle,
        graph: Mapping[str, Node],
        hide: Redactor,
    ) -> None:
        self._records, self._workspace, self._bundle, self._graph = records, workspace, bundle, graph
        self._access, self._hide = Access(records, workspace), hide

    @cached_property
    def loading(self) -> asyncio.Future[Prober]:
        """The SSH library is slow to import, so that happens beside the first creates."""
        return asyncio.ensure_future(asyncio.to_thread(lambda: importlib.import_module("encamp.ssh.probe").Prober()))

    async def probe(self, record: Record) -> str:
        prober, route = await asyncio.shield(self.loading), self._access.route(record)
        if route is None:
            raise TransientError("it has no address")
        if (record.profile or {}).get("password") and not route.password:
            raise PermanentError("its generated password cannot be decrypted; that takes an RSA key with no passphrase")

        async def attempt(address: str) -> str:
            await prober.check(dataclasses.replace(route, address=address), (record.profile or {})["ready"])
            return address

        candidates = record.facts.get("candidates") or ()
        if route.address not in candidates or len(candidates) == 1:
            return await attempt(route.address)
        return await _first_to_answer([asyncio.create_task(attempt(address)) for address in candidates])

    async def perform(self, record: Record, progress: Callable[[str], None]) -> Mapping[str, Any]:
        from encamp.lifecycle.playbook import run_playbook

        hosts = [self._declared_host(node) for node in self._graph.values() if node.profile]
        self._hide.add(host.route.password for host in hosts if host.route and host.route.password)
        hosts.sort(key=lambda host: natural(host.name))
        return await run_playbook(record.spec, hosts, self._bundle, self._workspace.ensure(), progress)

    def _declared_host(self, node: Node) -> Host:
        """One that is not up yet is still in its groups, though it has no address."""
        record = self._records.get(node.key)
        if record is None or record.profile is None:
            record = Record(node.key, node.kind, node.site, "", profile=dict(node.profile or {}))
        return self._access.host(record)


async def _first_to_answer(attempts: list[asyncio.Task[str]]) -> str:
    problems = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except TransientError as error:
                problems.append(str(error))
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    raise TransientError("; ".join(sorted(problems)))
