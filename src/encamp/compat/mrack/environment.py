"""mrack's `up` and `destroy` as calls of the service. One state file is one environment."""

from __future__ import annotations

import dataclasses
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from encamp.compat.mrack import entries, outputs, shapes, unlabelled
from encamp.compat.mrack.conf import Conf
from encamp.compat.mrack.job import Job, read_provisioning
from encamp.compat.mrack.state import DELETED, Entry, StateFile, environment_name, raw
from encamp.compat.mrack.translation import Translation, machine_name, provider_options
from encamp.engine.cloud import Cloud
from encamp.engine.pacing import UnhealthyError, together
from encamp.errors import EncampError, InputError, OperationError, Problem
from encamp.outputs.dumping import dump
from encamp.service.providers import Directory
from encamp.service.service import Service, UpOptions
from encamp.spec.references import escaped

_LINKS = {"networks": "network", "volumes": "volume", "security_groups": ""}


class JobEnvironment:
    """The environment behind one state file, and the hosts in that file that mrack itself made."""

    def __init__(self, service: Service, conf: Conf, say: Callable[[str], None]) -> None:
        self._service, self._conf, self._say = service, conf, say
        self._by_path = environment_name(conf.state)
        self._clouds: dict[str, Cloud] = {}

    @asynccontextmanager
    async def _state(self, purpose: str) -> AsyncIterator[StateFile]:
        async with self._service.turn(f"{self._by_path}.file", f"mrack {purpose}"):
            try:
                yield StateFile(self._conf.state)
            except EncampError as error:
                raise _in_mracks_words(error) from error

    def _environment_of(self, entry: Entry) -> str | None:
        """The name of the entry's environment, if that is up in this store."""
        environment_id = raw(entry, "encamp").get("id")
        found = self._service.store.environments(id=environment_id, owner=self._service.owner) if environment_id else []
        return found[0].name if found and found[0].status != "down" else None

    async def up(self, job: Job) -> None:
        async with self._state("up") as state:
            # The file may have been moved along with its folder.
            name = next(filter(None, map(self._environment_of, state.undeleted)), self._by_path)
            translation = Translation(job, name)
            hosts = [host for host in job.hosts if not await self._is_there(state, host.name, name)]
            document = translation.document(hosts)
            for warning in translation.warnings:
                self._say(f"warning: {warning}")
            if hosts:
                self._keep_earlier(document, name, state)
                with _as_file(document) as file:
                    await self._service.up(file, UpOptions(name=name))
                ours = {"environment": name, "id": self._service.stored(name).id}
                state.hosts |= {host.name: entries.new(host, translation.requests[host.name], ours) for host in hosts}
                self._report(name, state)
            outputs.write(job, state, self._say)

    async def _is_there(self, state: StateFile, host: str, environment: str) -> bool:
        """Whether a host was made elsewhere and still exists. To make it again would lose track of the first."""
        entry = state.hosts.get(host)
        if entry is None or entry["status"] == DELETED:
            return False
        if entry["provider"] == "static" or self._environment_of(entry) == environment:
            return False
        if entry["provider"] not in shapes.SECTIONS or _is_testclouds(entry):
            raise InputError(f"{entry['name']} is still up on {entry['provider']}; destroy it with mrack itself first")
        if await unlabelled.find(self._cloud(entry["provider"]), entry) is None:
            return False
        if host not in state.active:
            raise InputError(f"{host} is left from an earlier run, and is not usable; run `destroy` first")
        self._say(f"{entry['name']} is up already, so it is kept as it is")
        return True

    def _keep_earlier(self, document: dict[str, Any], name: str, state: StateFile) -> None:
        """Adds the hosts of earlier jobs to `document`: in mrack, only `destroy` takes any away."""
        earlier = self._service.stored_or_new(name).manifest.get("document", {})
        for key in map(machine_name, state.active):
            machine = earlier.get("machines", {}).get(key)
            if key in document["machines"] or not machine:
                continue
            document["machines"][key] = machine
            for section, used in [("providers", machine["provider"]), *_links(machine)]:
                document.setdefault(section, {}).setdefault(used, earlier[section][used])

    def _report(self, name: str, state: StateFile) -> None:
        """Writes each host's id and addresses to the state file. An earlier host may have been made again."""
        environment = self._service.stored(name)
        records = self._service.store.records(environment.id)
        machines = {machine.name: machine for machine in self._service.hosts(name)}
        for entry in state.undeleted:
            found = machines.get(machine_name(entry["name"]))
            if found and raw(entry, "encamp").get("id") == environment.id:
                entries.locate(entry, found, records[f"machines.{found.name}"].facts)
        state.save()

    async def destroy(self) -> None:
        try:
            StateFile(self._conf.state)
        except InputError:  # what the store knows of must go even if the file is broken
            await self._down(self._by_path)
            raise
        async with self._state("destroy") as state:
            doomed = state.undeleted
            groups: dict[str, list[Entry]] = {self._by_path: []}
            for entry in doomed:
                groups.setdefault(self._environment_of(entry) or "", []).append(entry)
            elsewhere = groups.pop("", [])
            try:
                failures = await together(
                    [
                        *(self._attempt(self._down(name), name, hosts) for name, hosts in groups.items()),
                        *self._removals(elsewhere),
                    ]
                )
            finally:
                if doomed:
                    state.save()
            containers = [each for each in elsewhere if each["provider"] == "podman" and _is_mracks(each)]
            if containers:
                await unlabelled.release_networks(self._cloud("podman"), containers)
            if any(failures):
                advice = f"What is left stays in {state.path}. Mend the cause, then run `destroy` again."
                raise OperationError("\n".join([*filter(None, failures), advice]))

    def _removals(self, hosts: list[Entry]) -> Iterator[Coroutine[Any, Any, str | None]]:
        """The removal of each host that this store knows nothing of: by its id, or by its environment's label."""
        labelled: dict[tuple[str, str], list[Entry]] = {}
        for entry in hosts:
            # A listing of one's own Beaker jobs leaves out those that were submitted for another owner.
            if _is_mracks(entry) or raw(entry, "mrack_req").get("job_owner"):
                yield self._attempt(self._delete(entry), entry["name"], [entry])
            else:
                labelled.setdefault((raw(entry, "encamp")["id"], entry["provider"]), []).append(entry)
        for (environment_id, provider), members in labelled.items():
            yield self._attempt(self._erase(environment_id, provider), provider, members)

    async def _attempt(self, removal: Awaitable[None], what: str, hosts: list[Entry]) -> str | None:
        try:
            await removal
        except (EncampError, UnhealthyError) as error:
            return f"{what}: {error}"
        for entry in hosts:
            entry["status"] = DELETED
            self._say(f"{entry['name']} is deleted" if entry["provider"] != "static" else f"{entry['name']} is let go")
        return None

    async def _down(self, name: str) -> None:
        if self._service.store.environment(self._service.owner, name):
            await self._service.down(name)

    async def _delete(self, entry: Entry) -> None:
        if entry["provider"] not in shapes.SECTIONS:
            raise InputError(f"Encamp has no {entry['provider']} provider; destroy it with mrack itself")
        if _is_testclouds(entry):
            raise InputError("testcloud has made it, and keeps its files; destroy it with mrack itself")
        if entry["provider"] != "static":
            await unlabelled.delete(self._cloud(entry["provider"]), entry)

    async def _erase(self, environment_id: str, provider: str) -> None:
        with self._providers_file(provider) as file:
            await self._service.down_by_id(environment_id, provider, file)

    def _providers_file(self, provider: str) -> AbstractContextManager[Path]:
        section = read_provisioning(self._conf).data.get(provider) if provider == "openstack" else None
        return _as_file({"providers": {provider: escaped(provider_options(provider, section))}})

    def _cloud(self, provider: str) -> Cloud:
        if provider not in self._clouds:
            with self._providers_file(provider) as file:
                self._clouds[provider] = self._service.clouds.at(Directory(self._service, file).sites(provider)[0])
        return self._clouds[provider]


def _is_mracks(entry: Entry) -> bool:
    return not raw(entry, "encamp").get("id")


def _is_testclouds(entry: Entry) -> bool:
    return bool(entry["provider"] == "virt") and _is_mracks(entry)


@contextmanager
def _as_file(document: Mapping[str, Any]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="encamp-mrack-") as folder:
        file = Path(folder, "encamp.yaml")
        file.write_text(dump(document), "utf-8")
        yield file


def _links(machine: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for section, key in _LINKS.items():
        for link in machine.get(section, ()):
            name = link.get(key) if isinstance(link, dict) else link
            if name:
                yield section, name


def _in_mracks_words(error: EncampError) -> EncampError:
    """Rewords an error for somebody who has no encamp.yaml, and runs mrack's commands."""

    def reworded(message: str) -> str:
        message = re.sub(r"`encamp up --replace [^`]*`", "`destroy` first", message)
        message = re.sub(r"`encamp up -e [^`]*`", "`up` again", message)
        return re.sub(r"(?m)^machines\.", "", re.sub(r"`encamp down -e [^`]*`", "`destroy`", message))

    def as_problem(problem: Problem) -> Problem:
        if "encamp-mrack-" in (problem.file or ""):
            return Problem(reworded(problem.message))
        return dataclasses.replace(problem, message=reworded(problem.message))

    if isinstance(error, InputError):
        return InputError(map(as_problem, error.problems))
    return OperationError(reworded(str(error)))
