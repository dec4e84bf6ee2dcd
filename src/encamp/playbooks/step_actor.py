"""Runs a `playbook` step on an environment's machines."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from encamp.engine.context import Actor, Context, fingerprint
from encamp.model import Host
from encamp.playbooks import changes
from encamp.playbooks.playbook import play
from encamp.playbooks.runner import Files, Runner
from encamp.records import Record, hosts_in
from encamp.service.access import Access, natural
from encamp.service.workspace import Workspace
from encamp.text import digest, listed


class PlaybookActor(Actor):
    """Runs a `playbook` step. `record.resolved` holds what its last run used and made: see `changes.Usage`."""

    sees_addresses = True

    def is_done(self, spec: Mapping[str, Any]) -> bool:
        record, usage = self.record, changes.Usage.of(self.record.resolved)
        if usage.limited or record.id != fingerprint(record.spec, self.context.records):  # its hosts have changed
            return False
        return not self.edits(spec)

    def edits(self, spec: Mapping[str, Any]) -> list[str]:
        record, usage = self.record, changes.Usage.of(self.record.resolved)
        if keys := [f"its `{key}`" for key in ("playbook", "hosts", "vars") if spec[key] != record.spec[key]]:
            return keys
        checkout = self._origin if self._is_from_checkout else None
        if "project" not in record.spec:
            return changes.since_first_release(record.spec, spec, checkout)
        if "project" not in spec:  # an abort has gone back to the file as that release stored it
            return changes.since_first_release(spec, {**record.spec, "files": usage.files | record.spec["files"]}, None)
        if usage.others not in (None, self._others(spec)):
            return ["the machines in its `after`"]
        earlier = self._waited_for()
        others = self._written_by(self.context.records.keys() - earlier)
        return changes.bearing_on(record.spec, spec, usage, self._written_by(earlier), others, checkout)

    def skip(self, spec: dict[str, Any]) -> None:
        if "project" not in self.record.spec:  # the first release stored some files from outside the folder
            beyond = {name: each for name, each in self.record.spec["files"].items() if name not in spec["files"]}
            self.record.resolved = changes.Usage(beyond=beyond, files=beyond, others=self._others(spec)).stored()
        self.record.spec = spec

    async def perform(self) -> Mapping[str, Any]:
        context, record = self.context, self.record
        spec, usage = record.spec, changes.Usage.of(record.resolved)
        checkout = self._checkout()
        listing = spec["files"] if checkout else {**usage.files, **spec["files"]}
        files = Files.stored(listing, context.journal.store.files(context.environment.id), str(self._origin))
        if not context.sandboxed:
            files = dataclasses.replace(files, linked=[name for name in usage.beyond if name not in listing])
        runner = runner_for(context, record, self.progress, spec.get("retry", {}))
        before = await asyncio.to_thread(changes.scan, checkout, spec) if checkout else {}
        transcript, top = await play(runner, spec, files, inventory_hosts(context), checkout)
        if context.steering.idempotent:
            self.progress("running it again, which must change nothing")
            again, _ = await play(runner, spec, files, inventory_hosts(context), checkout)
            again.require_no_change()
        if checkout:
            usage, contents = await asyncio.to_thread(
                changes.after_run, transcript, checkout, spec, before, usage, context.journal.store.home
            )
            context.journal.save_files(contents)
        else:
            usage = changes.after_run_of_copy(transcript, top, spec, usage)
        usage.others, usage.limited = self._others(spec), bool(transcript.settings["tags"])
        record.resolved = usage.stored()
        if usage.limited:
            limit = f"it ran with tags ({listed(transcript.settings['tags'])})"
            _warn(context, record.key, f"{limit}, so it does not count as done, and will run again")
        return {"outputs": transcript.outputs}

    @property
    def _origin(self) -> Path:
        return Path(self.context.environment.manifest["directory"])

    @property
    def _is_from_checkout(self) -> bool:
        return self.context.from_checkout and not self.context.sandboxed

    def _checkout(self) -> Path | None:
        """The checkout while it still holds the stored project, so that a play can write beside it."""
        if self._is_from_checkout:
            return self._origin
        written = self._written_by(self.context.records)
        is_same = not self.context.sandboxed and changes.is_intact(self._origin, self.record.spec, written)
        return self._origin if is_same else None

    def _others(self, spec: Mapping[str, Any]) -> str:
        """Changes with the machines that the step waits for and does not run on, as it may list them."""
        records = [self.context.records.get(f"machines.{name}") for name in spec.get("project", {}).get("after", ())]
        return digest([each and [each.key, each.lasting_id, each.profile and each.profile["vars"]] for each in records])

    def _waited_for(self) -> set[str]:
        """The keys of all that comes before this step."""
        records, waiting = self.context.records, list(self.record.after)
        found: set[str] = set()
        while waiting:
            key = waiting.pop()
            if key in records and key not in found:
                found.add(key)
                waiting += records[key].after
        return found

    def _written_by(self, keys: Iterable[str]) -> set[tuple[str, str | None]]:
        """What the steps among these have left in the checkout, which they all share."""
        steps = [record for key in keys if (record := self.context.records[key]).kind == "playbook"]
        return {each for step in steps for each in changes.Usage.of(step.resolved).written.items()}


def runner_for(context: Context, step: Record, progress: Callable[[str], None], retry: Mapping[str, float]) -> Runner:
    """The runner for a step of an environment."""
    key, home = step.key, context.journal.store.home
    log = functools.partial(context.journal.log, key, hosts_in(step.spec))

    def recap(line: str) -> None:
        if not context.journal.shows_output:  # which has Ansible's own
            context.journal.say(key, "recap", line, "info")

    def on_question(is_asking: bool) -> None:
        context.journal.say(key, "asking" if is_asking else "running")

    def warn(message: str) -> None:
        _warn(context, key, message)
        log(f"[WARNING]: {message}\n".encode(errors="replace"))

    return Runner(
        Workspace(home, context.environment).ensure(),
        progress,
        context.sandboxed,
        [home],
        limits=context.clouds.catalog.restrictions.sandbox,
        warn=warn,
        hide=functools.partial(keep_secret, context),
        on_question=on_question,
        log=log,
        recap=recap,
        flags=context.steering.flags,
        **retry,
    )


def _warn(context: Context, key: str, message: str) -> None:
    context.journal.say(key, "warning", message, "warning")


def keep_secret(context: Context, secrets: Iterable[str]) -> None:
    """Hides these from now on, in later commands too."""
    environment = context.environment
    new = set(filter(None, secrets)).difference(environment.secrets)
    if new:
        environment.secrets = sorted({*environment.secrets, *new})
        context.journal.hide.add(new)
        context.journal.save_environment()


def inventory_hosts(context: Context, leaving: Iterable[str] = ()) -> list[Host]:
    """Every wanted machine, and those `leaving`. One that is not up yet is in its groups, though it has no address."""
    access = Access(context.records, Workspace(context.journal.store.home, context.environment))
    if not context.graph:
        hosts = access.hosts()
    else:
        hosts = [
            access.host(context.records[key]) for name in leaving if (key := f"machines.{name}") not in context.graph
        ]
        for node in (node for node in context.graph.values() if node.profile):
            record = context.records.get(node.key)
            if record is None or record.profile is None:
                record = Record(node.key, node.kind, node.site, "", profile=node.profile)
            hosts.append(access.host(record))
    context.journal.hide.add(host.route.password for host in hosts if host.route and host.route.password)
    return sorted(hosts, key=lambda host: natural(host.name))
