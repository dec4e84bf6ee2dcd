"""The three actions of a cluster: its authority, the drain before a node goes, and the wait for its nodes."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from encamp.clusters.authority import Authority
from encamp.clusters.kubeconfig import Login, kubeconfig
from encamp.clusters.nodes import NodeApi, connect, node_of
from encamp.clusters.records import ClusterRecords
from encamp.engine.context import Actor
from encamp.engine.pacing import Deadline, UnhealthyError
from encamp.errors import PermanentError, TransientError
from encamp.records import machine_key
from encamp.service.workspace import Workspace
from encamp.text import listed

_PACE = (0.3, 5.0)
_SECONDS_TO_ANSWER = 30.0  # for an API that has stood before


class _ClusterAction(Actor):
    @property
    def cluster(self) -> ClusterRecords:
        return ClusterRecords(self.context, self.record.key.split(".")[1])

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.context.journal.store.home, self.context.environment)

    async def until(
        self, login: Login, step: Callable[[NodeApi], Awaitable[str]], seconds: float | None = None
    ) -> None:
        """Repeats `step` until it has nothing left to report."""
        deadline = Deadline(min(seconds or float("inf"), self.record.spec["timeout"]), _PACE)
        async with connect(login, self.workspace.ensure()) as api:
            while True:
                try:
                    problem = await step(api)
                except TransientError as error:
                    problem = str(error)
                if not problem:
                    return
                self.progress(problem)
                try:
                    await asyncio.sleep(deadline.pause(problem))
                except UnhealthyError as error:  # another try would only take as long again
                    raise PermanentError(str(error)) from None


class AuthorityActor(_ClusterAction):
    """Makes the cluster's CA once, and has its keys hidden as secrets."""

    async def perform(self) -> Mapping[str, Any]:
        authority = Authority(**self.record.outputs) if self.record.outputs else Authority.new(self.cluster.name)
        environment = self.context.environment
        environment.secrets = sorted({*environment.secrets, *authority.secrets})
        self.context.journal.hide.add(authority.secrets)
        self.context.journal.save_environment()
        return dataclasses.asdict(authority)

    async def retire(self) -> None:
        environment = self.context.environment
        environment.secrets = sorted(set(environment.secrets).difference(self.record.outputs.values()))
        self.context.journal.save_environment()


class DrainActor(_ClusterAction):
    """Moves the pods off the nodes that are about to go.

    `resolved` keeps every node that may have joined, since a growth that was undone leaves some behind.
    Under "replacing" it keeps those that were drained for `--replace`, until they take work again.
    """

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        return super().is_done(spec) and not (self._named_for_replacement() or self.record.resolved.get("replacing"))

    def _named_for_replacement(self) -> list[str]:
        named = self.context.consent.named
        if named.issuperset(map(machine_key, self.cluster.wanted("masters"))):
            return []  # the pods go with the cluster that knows of them
        return [name for name in self.cluster.last("node_addresses") or () if machine_key(name) in named]

    async def perform(self) -> Mapping[str, Any]:
        cluster, wanted = self.cluster, self.record.spec["nodes"]
        self._addresses = cluster.last("node_addresses") or {}
        known = list(dict.fromkeys([*self.record.resolved.get("nodes", ()), *self._addresses, *wanted]))
        self._leaving = [name for name in known if name not in wanted]
        # The last drain may also have ended well, in a resize that then failed.
        returning = self._addresses.keys() & wanted & set(self.record.outputs.get("nodes", ()))
        was_cut_short = bool(self.record.resolved.get("cordoned") or self.record.resolved.get("replacing") or returning)
        self.record.resolved = {"nodes": known, "cordoned": was_cut_short}
        login = cluster.login()
        self._replacing = self._named_for_replacement() if self.record.spec["drain"] else []
        if login and self.record.spec["drain"] and (self._leaving or self._replacing or was_cut_short):
            await self._drain(login)
        self.record.resolved = {"nodes": wanted, "replacing": self._replacing}
        return {"nodes": self._leaving}

    async def _drain(self, login: Login) -> None:
        try:
            await self.until(login, _answers, _SECONDS_TO_ANSWER)
        except PermanentError as error:
            if self._replacing and not self._leaving:  # replacing machines may be how its user is mending it
                message = f"cannot drain: {error}; replacing {listed(self._replacing)} undrained"
                self.context.journal.say(self.record.key, "warning", message, "warning")
                self._replacing = []
                return
            raise PermanentError(f"cannot drain: {error}. With `drain: false`, nodes go undrained") from None
        self.record.resolved["cordoned"] = True
        self.context.journal.save(self.record)
        await self.context.journal.commit()
        try:
            await self.until(login, self._evict)
        except PermanentError:
            # The nodes stay, so they must take work again.
            self._leaving, self._replacing = [], []
            await self.until(login, self._evict, _SECONDS_TO_ANSWER)
            raise

    async def _evict(self, api: NodeApi) -> str:
        nodes = await api.nodes()
        leaving = {node_of(nodes, name, self._addresses.get(name)) for name in (*self._leaving, *self._replacing)}
        for node in nodes:
            if node.leaving != (node in leaving):
                await api.mark(node, leaving=node in leaving)
        by_name = {node.name: node for node in leaving if node}
        waiting, refusal = [], ""
        for pod in await api.workload():
            if pod.node not in by_name:
                continue
            try:
                if not pod.going:
                    await api.evict(pod)
            except TransientError as error:
                refusal = f": {error}"
            # A dead node never reports that its pods have ended.
            if by_name[pod.node].ready or not pod.going:
                waiting.append(pod)
        where = listed(sorted({pod.node for pod in waiting}))
        return f"draining {where}, which still runs {listed(map(str, waiting), 3)}{refusal}" if waiting else ""


async def _answers(api: NodeApi) -> str:
    await api.nodes()
    return ""


class ClusterActor(_ClusterAction):
    """Waits until every node is Ready, removes the drained ones from the API, and reports the addresses."""

    async def perform(self) -> Mapping[str, Any]:
        spec, cluster = self.record.spec, self.cluster
        reported = spec["reported"]
        if not str(reported["api_address"]).startswith("https://"):
            raise PermanentError(
                f"its template reports the API at {reported['api_address']!r}; that must be https://..."
            )
        masters, nodes = self._addresses("master"), self._addresses("node")
        login = cluster.login(reported)
        assert login
        if spec["ready"] == "nodes":
            await self.until(login, lambda api: _not_ready(api, masters | nodes))
        if cluster.drain and cluster.drain.resolved.get("replacing"):
            replaced = {name: nodes[name] for name in cluster.drain.resolved["replacing"] if name in nodes}
            await self.until(login, lambda api: _uncordon(api, replaced))
            cluster.drain.resolved["replacing"] = []
            self.context.journal.save(cluster.drain)
        # Last, since a failure keeps their machines, and a node that has been forgotten does not come back by itself.
        if spec["drained"] and cluster.drain and cluster.drain.spec["drain"]:
            await self.until(login, _forget_leavers)
        return {
            "api_address": login.address,
            "api_server_name": login.server_name,
            "ca_certificate": login.authority,
            "master_addresses": masters,
            "node_addresses": nodes,
        }

    def _addresses(self, role: str) -> dict[str, str]:
        spec = self.record.spec
        names = spec[f"{role}s"]
        if spec["hosts"]:
            return {name: self.context.records[f"machines.{name}"].facts.get("address", "") for name in names}
        found = spec["reported"][f"{role}_addresses"] or []
        if not isinstance(found, list) or len(found) != len(names):
            raise PermanentError(f"its stack reports the {role} addresses {found!r}, and not a list of {len(names)}")
        return dict(zip(names, found, strict=True))

    async def pause(self, machines: Collection[str]) -> bool:
        return True

    async def retire(self) -> None:
        (self.workspace.folder / f"kubeconfig-{self.cluster.name}").unlink(missing_ok=True)

    def stands_on(self) -> list[str]:
        return [self.record.spec["maker"], *(f"machines.{name}" for name in self.record.spec["masters"])]

    def provider_options(self) -> Mapping[str, Any]:
        login, name = self.cluster.login(), f"kubeconfig-{self.cluster.name}"
        assert login
        self.workspace.write(name, kubeconfig([login]))
        return {"kubeconfig": [str(self.workspace.folder / name)], "server": login.address, "namespace": "default"}


async def _uncordon(api: NodeApi, members: Mapping[str, str]) -> str:
    """A new machine may have taken over the Node of the one that was drained."""
    nodes = await api.nodes()
    for name, address in members.items():
        node = node_of(nodes, name, address)
        if node and node.leaving:
            await api.mark(node, leaving=False)
    return ""


async def _forget_leavers(api: NodeApi) -> str:
    for node in await api.nodes():
        if node.leaving:
            await api.delete(node)
    return ""


async def _not_ready(api: NodeApi, members: Mapping[str, str]) -> str:
    nodes = await api.nodes()
    found = {name: node_of(nodes, name, address) for name, address in members.items()}
    late = {
        name: node.trouble if node else "it has not joined" for name, node in found.items() if not (node and node.ready)
    }
    return f"waiting for {listed(late)} to be Ready: {next(iter(late.values()))}" if late else ""
