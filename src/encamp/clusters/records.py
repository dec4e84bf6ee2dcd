"""Reads an environment's clusters from its records: their status, logins and authorities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from encamp.clusters import kubeconfig as kubeconfigs
from encamp.clusters.kubeconfig import Login
from encamp.engine.context import Context
from encamp.errors import InputError, NotFoundError
from encamp.records import Record, RecordState
from encamp.service.report import ClusterStatus, Counts
from encamp.text import listed, suggest

_CERTIFICATE_SECONDS = 365 * 86400.0
_AT_REST = (RecordState.READY, RecordState.STOPPED)


class ClusterRecords:
    """The records of one cluster."""

    def __init__(self, context: Context, name: str) -> None:
        self._records, self.name = context.records, name
        self.authority = context.records.get(f"clusters.{name}.authority")
        self.drain = context.records.get(f"clusters.{name}.drain")  # its spec has the members that are wanted
        self.itself = context.records.get(f"clusters.{name}")  # its outputs have those that last stood

    def wanted(self, role: str) -> list[str]:
        """The names of the "masters" or "nodes" that it should have."""
        return list(self.drain.spec[role]) if self.drain else []

    def last(self, output: str) -> Any:
        """An output from the last time that the cluster was ready."""
        return self.itself.outputs.get(output) if self.itself else None

    def login(self, reported: Mapping[str, Any] | None = None) -> Login | None:
        reported = reported or (self.itself.outputs if self.itself else {})
        if not (self.authority and reported.get("api_address")):
            return None
        keys = (self.authority.outputs[name] for name in ("certificate", "admin_certificate", "admin_key"))
        return Login(self.name, reported["api_address"], reported.get("api_server_name") or None, *keys)

    @property
    def maker(self) -> Record | None:
        """The stack or the package run that makes it."""
        return self._records.get(self.drain.spec["maker"]) if self.drain else None

    def machines(self, role: str) -> list[Record]:
        group = f"{self.name}-{role}"
        return [each for each in self._records.values() if each.profile and each.profile["groups"][0] == group]

    def addresses(self, role: str) -> dict[str, str]:
        """The address of each "master" or "node" that there is now, by name."""
        maker = self.maker
        if not (maker and maker.site and self.authority):
            there = (each for each in self.machines(role) if each.state in _AT_REST)
            return {each.key.partition(".")[2]: each.facts.get("address", "") for each in there}
        found = maker.outputs.get("outputs", {}).get(self.authority.spec["outputs"][f"{role}_addresses"]) or ()
        if maker.state == "missing":
            return {}
        if maker.state == RecordState.READY and len(found) == len(self.wanted(f"{role}s")) and self._is_settled:
            return dict(zip(self.wanted(f"{role}s"), found, strict=True))
        # In mid-change, only those that stood before have names that we can be sure of.
        names = {address: name for name, address in (self.last(f"{role}_addresses") or {}).items()}
        return {names.get(address, address): address for address in filter(None, found)}

    @property
    def _is_settled(self) -> bool:
        return self.itself is not None and self.itself.spec["nodes"] == self.wanted("nodes")

    def status(self) -> ClusterStatus:
        assert self.authority
        parts = [self.authority, self.drain, *self.machines("master"), *self.machines("node"), self.maker, self.itself]
        masters, nodes = self.addresses("master"), self.addresses("node")
        state, reason = self._state([part for part in parts if part])
        return ClusterStatus(
            name=self.name,
            status=state,
            reason=reason,
            template=self.authority.spec["template"],
            masters=Counts(wanted=len(self.wanted("masters")), actual=len(masters)),
            nodes=Counts(wanted=len(self.wanted("nodes")), actual=len(nodes)),
            api_address=self.last("api_address"),
            master_addresses=masters,
            node_addresses=nodes,
        )

    def _state(self, parts: Sequence[Record]) -> tuple[str, str]:
        under_way = "updating" if self.itself and self.itself.proven else "creating"
        for states, status in (
            ((RecordState.FAILED,), "failed"),
            (("missing",), "degraded"),
            ((RecordState.STOPPED,), "stopped"),
            ((RecordState.CREATING, RecordState.PENDING, RecordState.DELETING), under_way),
        ):
            for part in parts:
                if part.state in states:
                    return status, f"{part.key}: {part.message or part.state}"
        return ("ready" if self._is_settled else under_way), ""


def clusters_of(context: Context) -> list[ClusterRecords]:
    names = (record.key.split(".")[1] for record in context.records.values() if record.kind == "authority")
    return [ClusterRecords(context, name) for name in sorted(names)]


def statuses(context: Context) -> list[ClusterStatus]:
    return [each.status() for each in clusters_of(context)]


def kubeconfig(context: Context) -> str:
    logins = list(filter(None, (each.login() for each in clusters_of(context))))
    if not logins:
        raise NotFoundError(f"{context.environment.name} has no cluster that is up; declare one under `clusters`")
    return kubeconfigs.kubeconfig(logins)


def sign(context: Context, request: str, cluster: str | None, seconds: float | None) -> str:
    from encamp.clusters.authority import Authority  # slow to import

    found = {each.name: each.authority for each in clusters_of(context) if each.authority and each.authority.proven}
    if not found:
        raise NotFoundError(f"{context.environment.name} has no cluster; declare one under `clusters`")
    if cluster is None and len(found) > 1:
        raise InputError(f"say which cluster with --cluster: {listed(found, 20)}")
    if cluster is not None and cluster not in found:
        raise NotFoundError(f"{context.environment.name} has no cluster {cluster!r}; {suggest(cluster, found)}")
    authority = Authority(**found[cluster or next(iter(found))].outputs)
    return authority.sign(request, timedelta(seconds=seconds or _CERTIFICATE_SECONDS))
