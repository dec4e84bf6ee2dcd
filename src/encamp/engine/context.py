"""What the parts of the engine share during one operation on one environment."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from encamp.engine.cloud import Cloud, Clouds
from encamp.engine.journal import Journal
from encamp.errors import EncampError, PermanentError
from encamp.model import Label, new_id
from encamp.provider import Kind, Observed, Request
from encamp.records import Node, Record, RecordState, Site
from encamp.spec import references
from encamp.text import digest, label_value, suggest


@dataclass(frozen=True, slots=True)
class Sighting:
    """What one listing showed of a record."""

    found: Observed | None
    copies: list[Observed]  # everything with its token: more than one means twins
    settled: bool  # late enough for "absent" to be believed


class _NotYetError(Exception):
    """A reference to something whose outputs are not known yet."""


def describe(error: Exception) -> str:
    """An error in words. One that Encamp did not raise on purpose keeps its type, for the bug report."""
    return str(error) if isinstance(error, EncampError) else f"unexpected {type(error).__name__}: {error}"


def fill(value: Any, records: Mapping[str, Record], unknown: Collection[str] = ()) -> Any:
    def lookup(reference: str, _: object) -> Any:
        target = references.split(reference, records)
        if target is None or target[0] in unknown:
            raise _NotYetError(reference)
        try:
            return references.dig(records[target[0]].values, target[1])
        except KeyError as error:
            raise PermanentError(f"${{{reference}}}: there is no {error.args[0]!r}; {suggest(*error.args)}") from None

    return references.fill(value, lookup, last=True)


def fill_known(
    spec: Mapping[str, Any], records: Mapping[str, Record], unknown: Collection[str] = ()
) -> tuple[dict[str, Any], set[str]]:
    """`spec` with what can be filled in now, and the keys that cannot, which keep their references."""
    filled, pending = {}, set()
    for key, value in spec.items():
        try:
            filled[key] = fill(value, records, unknown)
        except (_NotYetError, PermanentError):
            filled[key] = value
            pending.add(key)
    return filled, pending


def fingerprint(spec: Mapping[str, Any], records: Mapping[str, Record]) -> str:
    """An action runs again when its files, its variables or its hosts change (rule 10)."""
    hosts = [records[f"machines.{name}"] for name in spec["hosts"]]
    return digest([spec, [[host.id, *((host.profile or {}).get(key) for key in ("vars", "groups"))] for host in hosts]])


class Actor:
    """Carries out an action: a resource that no cloud holds, such as a playbook run.

    One that has several steps keeps its progress in `record.resolved`, and commits it after each.
    """

    def __init__(self, context: Context, record: Record) -> None:
        self.context, self.record = context, record

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        """Whether what it last did still stands, now that `spec` is wanted."""
        return self.record.id == fingerprint(spec, self.context.records)

    async def perform(self) -> Mapping[str, Any]:
        """Brings about `record.spec`, and returns what references can name."""
        raise NotImplementedError

    async def pause(self, machines: Collection[str]) -> bool:
        """These of its machines are about to stop. True if it is to be performed again once they have started."""
        return False

    async def retire(self) -> None:
        """Its record is about to go, before its machines do."""

    def provider_options(self) -> Mapping[str, Any]:
        """For one that provides a site: how to reach that."""
        raise NotImplementedError

    def progress(self, message: str) -> None:
        self.context.journal.say(self.record.key, "running", message)


class Context:
    def __init__(
        self, journal: Journal, clouds: Clouds, actor: Callable[[Context, Record], Actor], *, sandboxed: bool = False
    ) -> None:
        self.journal, self.clouds, self.clock = journal, clouds, clouds.clock
        self.actor = actor
        self.sandboxed = sandboxed  # its file is somebody else's, who gets none of this process's rights
        self.from_checkout = False  # what is wanted has just been read from the file's folder
        self.graph: Mapping[str, Node] = {}  # what is wanted, while that is being brought about
        self.environment, self.records = journal.environment, journal.records
        self.selector = {Label.STORE: journal.store.id, Label.ID: self.environment.id}
        self._clouds: dict[str | None, Cloud] = {}

    def take_over(self) -> None:
        """Becomes the writer. The one before is dead, so its last call was sent no later than now."""
        now = self.clock()
        self.journal.claim()
        for record in self.records.values():
            if record.settles > now:
                record.settles = min(record.settles, now + self.cloud(record.site).provider.grace)
                self.journal.save(record)

    def cloud(self, site: str | None) -> Cloud:
        if site not in self._clouds:
            stored = Site(**self.environment.sites[site or ""])
            if stored.made_by:
                if not ((maker := self.records.get(stored.made_by)) and maker.proven):
                    return self.clouds.at(stored)
                stored = dataclasses.replace(stored, options=self.actor(self, maker).provider_options())
                if maker.state != RecordState.READY:  # it may come back at another address
                    return self.clouds.at(stored)
            self._clouds[site] = self.clouds.at(stored)
        return self._clouds[site]

    def maker_of(self, site: str | None) -> str | None:
        """The key of the action that provides this site, if one does."""
        return self.environment.sites[site].get("made_by") if site else None

    def can_reach(self, site: str | None) -> bool:
        """False for a cluster of the environment's own that is not up."""
        key = self.maker_of(site)
        return key is None or (key in self.records and self.records[key].state == RecordState.READY)

    def kind(self, of: Node | Record) -> Kind[Any]:
        return self.cloud(of.site).kinds[of.kind]

    def labels(self, key: str, token: str, *, retain: bool = False) -> dict[str, str]:
        environment = self.environment
        labels = {
            **self.selector,
            Label.ENV: environment.name,
            Label.OWNER: label_value(environment.owner),
            Label.RESOURCE: label_value(key),
            Label.TOKEN: token,
        }
        if environment.expires is not None:
            labels[Label.EXPIRES] = str(int(environment.expires))
        if retain:
            labels[Label.RETAIN] = "true"
        return labels

    def new_record(self, node: Node, spec: Mapping[str, Any]) -> Record:
        token = new_id()
        words = re.findall("[a-z0-9]+", f"{self.environment.name} {node.key.partition('.')[2]}".lower())
        stem = re.sub("^(?=[0-9])", "e", "-".join(words))[: 62 - len(token)].rstrip("-")
        labels = self.labels(node.key, token, retain=node.retain)
        record = Record(node.key, node.kind, node.site, token, name=f"{stem}-{token}", labels=labels)
        record.spec = dict(spec)
        place(record, node)
        return record

    def request(self, record: Record, *, running: bool = True, **changes: Any) -> Request:
        fields = {"spec": record.spec, "resolved": record.resolved, "labels": record.labels, **changes}
        return Request(record.key, record.kind, record.name, record.token, running=running, id=record.id, **fields)

    async def sight(self, record: Record, within: float = 0.0, *, outputs: bool = True) -> Sighting:
        # Its own labels, not the environment's: a retained volume has those of its first life.
        labels: dict[str, str] = {
            name: record.labels[name] for name in (Label.STORE, Label.ID) if name in record.labels
        }
        watcher = self.cloud(record.site).watchers[record.kind]
        listing = await watcher.look(labels, self.request(record), within, outputs)
        copies = listing.matching(labels, record.token)
        found = next((copy for copy in copies if record.id in (None, copy.id)), None)
        return Sighting(found, copies, listing.started >= record.settles)


def place(record: Record, node: Node) -> bool:
    """Gives a record the node's place in the graph. True if that changed it."""
    wanted = (node.site, list(node.after), list(node.uses), node.part_of, node.retain)
    changed = wanted != (record.site, record.after, record.uses, record.part_of, record.retain)
    record.site, record.after, record.uses, record.part_of, record.retain = wanted
    return changed
