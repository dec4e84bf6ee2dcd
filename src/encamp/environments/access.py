"""From records to hosts and their routes, and the two things the reconciler does with those."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from encamp.environments.workspace import Workspace
from encamp.errors import TransientError
from encamp.model import Host, Route
from encamp.records import Node, Record, name_of
from encamp.spec.bundle import Bundle
from encamp.ssh.openssh import quoted_path

if TYPE_CHECKING:
    from encamp.ssh.probe import Prober


def natural(key: str) -> list[Any]:
    """Sorts client-2 before client-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", key))]


class Access:
    def __init__(self, records: Mapping[str, Record], workspace: Workspace) -> None:
        self._records, self._workspace = records, workspace

    def hosts(self) -> list[Host]:
        machines = [record for record in self._records.values() if record.kind == "machine"]
        return [self.host(record) for record in sorted(machines, key=lambda record: natural(record.key))]

    def host(self, record: Record) -> Host:
        name, profile, facts = record.key.partition(".")[2], record.profile or {}, record.facts
        return Host(
            name=name,
            hostname=profile.get("hostname", name),
            provider=name_of(record.site),
            route=self.route(record),
            id=record.id,
            groups=tuple(profile.get("groups", (name,))),
            role=profile.get("role"),
            domain=profile.get("domain"),
            os=profile.get("os"),
            addresses=facts.get("addresses", {}),
            variables={**facts.get("vars", {}), **profile.get("vars", {})},
            unprivileged=facts.get("unprivileged", False),
        )

    def route(self, record: Record) -> Route | None:
        profile, facts = record.profile, record.facts
        if not profile or not facts.get("address"):
            return None
        ssh = profile["ssh"]
        options = dict(ssh.get("options", {}))
        given = {name.lower() for name in options}
        if record.external:
            options.update((name, value) for name, value in self._checking().items() if name.lower() not in given)
        key = ssh.get("key") or (None if record.external else self._workspace.key_file())
        personal = record.external or "proxyjump" in given
        jump = self._jump(record, ssh.get("jump"))
        return Route(
            facts["address"], facts["port"], facts["user"], key, options, jump, profile["connection"], personal
        )

    def _jump(self, record: Record, jump: str | None) -> Route | None:
        if jump is None or f"machines.{jump}" == record.key:
            return None
        if machine := self._records.get(f"machines.{jump}"):
            return self.route(machine)
        # Not one of ours: the user's own SSH set-up says how to get in, beside the machine's key if it has one.
        user, _, place = jump.rpartition("@")
        address, _, port = place.rpartition(":") if re.fullmatch(r"([^:]+|\[.+\]):[0-9]+", place) else (place, "", "")
        key = (record.profile or {})["ssh"].get("key")
        return Route(address.strip("[]"), int(port or 22), user or None, key, self._checking(), personal=True)

    def _checking(self) -> dict[str, str]:
        """For hosts that live on, whose keys are worth checking. New keys go to our file, not the user's."""
        ours = quoted_path(str(self._workspace.ensure() / "known_hosts"))
        return {"StrictHostKeyChecking": "accept-new", "UserKnownHostsFile": f"{ours} ~/.ssh/known_hosts"}


class Visitor:
    """Logs in and runs playbooks for one `up`."""

    def __init__(
        self, records: Mapping[str, Record], workspace: Workspace, bundle: Bundle, graph: Mapping[str, Node]
    ) -> None:
        self._records, self._workspace, self._bundle, self._graph = records, workspace, bundle, graph
        self._access = Access(records, workspace)

    @cached_property
    def loading(self) -> asyncio.Future[Prober]:
        """The SSH library is slow to import, so that happens beside the first creates."""
        return asyncio.ensure_future(asyncio.to_thread(lambda: importlib.import_module("encamp.ssh.probe").Prober()))

    async def probe(self, record: Record) -> str:
        prober, route = await asyncio.shield(self.loading), self._access.route(record)
        if route is None:
            raise TransientError("it has no address")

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
