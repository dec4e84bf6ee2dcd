"""What the parts of the engine share during one operation on one environment."""

from __future__ import annotations

import asyncio
import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from encamp.engine import guard
from encamp.engine.cloud import Cloud, Clouds
from encamp.engine.guard import Consent, Standing, Target
from encamp.engine.journal import Journal
from encamp.engine.steering import Steering
from encamp.errors import EncampError, UnknownOutputError
from encamp.model import Label, new_id
from encamp.provider import Kind, Request
from encamp.records import Node, Record, RecordState, Site, hosts_in, machine_key
from encamp.spec import references
from encamp.text import digest, label_value, suggest


class _NotYetError(Exception):
    """A reference to something whose outputs are not known yet."""


def describe(error: Exception) -> str:
    """An error in words. One that Encamp did not raise on purpose keeps its type, for the bug report."""
    return str(error) if isinstance(error, EncampError) else f"unexpected {type(error).__name__}: {error}"


def fill(value: Any, records: Mapping[str, Record], unknown: Collection[str] = ()) -> Any:
    """`value` with each reference replaced by the output that it names."""

    def lookup(reference: str, _: object) -> Any:
        target = references.split(reference, records)
        if target is None or target[0] in unknown:
            raise _NotYetError(reference)
        try:
            return references.dig(records[target[0]].values, target[1])
        except KeyError as error:
            message = f"${{{reference}}}: there is no {error.args[0]!r}; {suggest(*error.args)}"
            raise UnknownOutputError(message) from None

    return references.fill(value, lookup, last=True)


def fill_known(
    spec: Mapping[str, Any], records: Mapping[str, Record], unknown: Collection[str] = ()
) -> tuple[dict[str, Any], set[str]]:
    """`spec` with what can be filled in now, and the keys that cannot, which keep their references."""
    filled, pending = {}, set()
    for key, value in spec.items():
        try:
            filled[key] = fill(value, records, unknown)
        except (_NotYetError, UnknownOutputError):
            filled[key] = value
            pending.add(key)
    return filled, pending


def fingerprint(spec: Mapping[str, Any], records: Mapping[str, Record]) -> str:
    """An action runs again when its files, its variables or its hosts change (rule 10)."""
    hosts = [records[machine_key(name)] for name in hosts_in(spec)]
    return digest([spec, [[host.lasting_id, *host.vars_and_groups] for host in hosts]])


class Actor:
    """Carries out an action: a resource that no cloud holds, such as a playbook run.

    One that has several steps keeps its progress in `record.resolved`, and commits it after each.
    """

    sees_addresses: ClassVar[bool] = False  # of all machines, so it is due again when one of those changes

    def __init__(self, context: Context, record: Record) -> None:
        self.context, self.record = context, record

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        """Whether what it last did still stands, now that `spec` is wanted."""
        return self.record.id == fingerprint(spec, self.context.records)

    def edits(self, spec: Mapping[str, Any]) -> list[str]:
        """The names of the files and settings whose change keeps it from being done, where it can tell."""
        return []

    def skip(self, spec: dict[str, Any]) -> None:
        """Takes `spec` as done. It differs from the record's, in nothing that bears on the action."""
        self.record.spec = spec

    def start_again(self) -> None:
        """Forgets as much of its progress as it takes for `perform` to configure its machines anew."""

    def lose_power(self, machines: Collection[str]) -> bool:
        """Notes that these of its machines are stopped with no warning.

        True if it is to be performed once they have started.
        """
        return False

    async def perform(self) -> Mapping[str, Any]:
        """Brings about `record.spec`, and returns what references can name."""
        raise NotImplementedError

    async def pause(self, machines: Collection[str]) -> bool:
        """Winds down on machines that are about to stop. True if it is to be performed again once they have started."""
        return False

    async def retire(self) -> None:
        """Undoes it, as its record is about to go. Its machines are still there."""

    def provider_options(self) -> Mapping[str, Any]:
        """Says how to reach the site that this action provides."""
        raise NotImplementedError

    def stands_on(self) -> list[str]:
        """Returns the keys of the resources without which the site that this action provides cannot answer."""
        return []

    def progress(self, message: str) -> None:
        self.context.journal.say(self.record.key, "running", message)


class Context:
    """One command on one environment: its records, its clouds, and what its user has agreed to lose."""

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
        self.consent = Consent()
        self.steering = Steering()
        # The tokens of what may hold somebody's work. What this command makes cannot, as it has not been handed over.
        self.ready_before = {
            each.token for each in self.records.values() if each.proven or each.adopted or each.is_free_to_take
        }
        self.lost: set[str] = set()  # the tokens of those that the cloud says it has destroyed
        self.used_by: dict[str, str] = {}  # by token: the other environment that has taken a retained resource
        self.missed_since: dict[str, float] = {}  # by token: when the listings began to leave it out
        self._clouds: dict[str | None, Cloud] = {}
        self._identities: dict[str | None, str | EncampError] = {}
        self._asking_identity: dict[str | None, asyncio.Lock] = {}

    def take_over(self) -> None:
        """Becomes the writer. The one before is dead, so its last call was sent no later than now."""
        now = self.clock()
        if self.environment.tethered and not self.environment.lock_scope:
            self.environment.lock_scope = self.journal.store.lock_scope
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

    async def identity(self, site: str | None) -> str:
        """The cloud, account and region that a site reaches now. Asked once per command, as credentials can change."""
        if self.maker_of(site):
            return ""  # it is whatever its maker has made, at whichever address
        async with self._asking_identity.setdefault(site, asyncio.Lock()):
            if site not in self._identities:
                cloud = self.cloud(site)
                try:
                    self._identities[site] = await cloud.call(cloud.provider.cloud_identity)
                except EncampError as error:
                    self._identities[site] = error
        answer = self._identities[site]
        if isinstance(answer, EncampError):
            raise answer
        return answer

    def holds_work(self, record: Record) -> bool:
        """Whether deleting it could lose what somebody has put there."""
        if not record.is_ours or record.token in self.lost or not self.cloud(record.site).holds_data(record.kind):
            return False
        # A part is handed over with its machine. What is being deleted has had its consent.
        machine = self.records.get(record.part_of or "", record)
        return all(each.token in self.ready_before and each.state != RecordState.DELETING for each in (record, machine))

    def target(self, record: Record) -> Target:
        """A recorded resource as the guard sees it."""
        return Target(
            key=record.key,
            standing=Standing.EXTERNAL if record.external else Standing.RECORDED,
            holds_work=self.holds_work(record),
            retained=record.retain,
            goes_with=tuple(record.holds) if record.part_of else (),
            used_by=self.used_by.get(record.token),
        )

    def objection(self, record: Record) -> str | None:
        """Why this command may not remove a record. Letting go of an action or an external resource loses nothing."""
        return guard.objection(self.target(record), self.consent) if record.is_ours else None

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

    def new_record(self, node: Node, spec: Mapping[str, Any], token: str | None = None) -> Record:
        token = token or new_id()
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


def place(record: Record, node: Node) -> bool:
    """Gives a record the node's place in the graph. True if that changed it."""
    wanted = (node.site, list(node.after), list(node.uses), node.part_of, node.retain, False)
    changed = wanted != (record.site, record.after, record.uses, record.part_of, record.retain, record.spared)
    record.site, record.after, record.uses, record.part_of, record.retain, record.spared = wanted
    return changed
