"""What every door calls. `Service` does it in this process, and the client's `Remote` through a server."""

from __future__ import annotations

import dataclasses
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from encamp.errors import InputError, NotFoundError
from encamp.model import Event, Host
from encamp.pool.command import PoolBackend
from encamp.service import naming
from encamp.service.command import Command, R
from encamp.service.commands.down import Down
from encamp.service.hosts import KUBECONFIG, render_hosts, select_hosts
from encamp.service.naming import File
from encamp.service.options import Project, UpOptions
from encamp.service.report import Collection, Finding, LogReport, PlanReport, SparesReport, Status
from encamp.spec.manifest import Source, locate
from encamp.text import Redactor, listed, suggest


@dataclass(frozen=True)
class View:
    """All it takes to use an environment from this computer. Only `status` has its secrets hidden."""

    status: Status
    hosts: list[Host]
    outputs: dict[str, Any]
    hide: Redactor
    problem: str | None = None  # why a client could not write the output files


class Backend(naming.Names, Protocol):
    """One owner's environments."""

    home: Path  # where keys and output files are kept on this computer
    owner: str  # empty on a client whose token decides
    listener: Callable[[Event], None]
    lock_timeout: float
    is_remote: bool = False

    @property
    @abstractmethod
    def pool(self) -> PoolBackend:
        """The bookable hosts."""

    # Changes

    @abstractmethod
    async def execute(self, name: str, command: Command[R]) -> R:
        """Runs a command on an environment, after any that is under way there."""

    @abstractmethod
    async def up(self, file: File | Source, options: UpOptions, *, undo_if_cancelled: bool = False) -> Status:
        """Finds the file's environment, and executes `Up`. It may then wait for a lease to start."""

    async def down(self, name: str, *, purge: bool = False) -> Status:
        """Executes `Down`. An environment that does not exist is a warning, so that this can be repeated."""
        try:
            return await self.execute(name, Down(purge))
        except NotFoundError:
            others = [each.name for each in self.all_known() if each.status != "down"]
            self.warn(f"no environment called {name!r} is up" + (f"; {suggest(name, others)}" if others else ""))
            return Status(name=name, id=None, status="down", owner=self.owner)

    async def confirm_down(self, name: str, file: File) -> None:
        """Raises OperationError if the environment is not up in this state, and yet runs on a provider of the file."""
        return  # a server has the only state of its providers, and sweeps them by itself

    async def down_by_id(self, environment_id: str, provider: str | None, file: File, *, purge: bool = False) -> Status:
        """Takes down the environment with this id. With a provider, that works even if the state has lost it."""
        known = [each for each in self.all_known() if each.id == environment_id]
        if not known and provider is None:
            raise InputError(f"this state has no environment {environment_id}; say where to look with --provider")
        status = Status(name="", id=environment_id, status="down")
        if known:
            status = await self.down(known[0].name, purge=purge)
        if provider:
            gone = await self.erase(environment_id, provider, file, purge=purge)
            if not gone and not known:
                self.warn(f"nothing on {provider} carries the id {environment_id}")
        return status

    async def down_by_name(self, name: str, provider: str, file: File, *, purge: bool = False) -> Status:
        """Takes down the owner's environment of this name on a provider, even if the state has never known it."""
        found = [each for each in await self.statuses_at(provider, file) if each.name == name]
        ids = sorted({each.id or "" for each in found if purge or each.status != "down"})
        if len(ids) > 1:
            fix = f"remove each with `encamp down --id ID --provider {provider}`"
            raise InputError(f"{listed(ids, 10)} are all called {name}, and may be other jobs'; {fix}")
        if not ids:
            self.warn(f"nothing of {name} is on {provider}, for {await self.whose()}")
            return await self.down(name, purge=purge) if self.known(name) else Status(name=name, id=None, status="down")
        return dataclasses.replace(await self.down_by_id(ids[0], provider, file, purge=purge), name=name)

    @abstractmethod
    async def erase(self, environment_id: str, provider: str, file: File, *, purge: bool) -> list[str]:
        """Removes all that carries an environment's id on one provider, and returns the keys."""

    @abstractmethod
    async def collect(self, file: File, provider: str | None, *, grace: float, remove: bool) -> Collection:
        """Finds what has expired or been orphaned, and with `remove` removes it."""

    @abstractmethod
    def tether(self, file: File, options: UpOptions) -> UpOptions:
        """Returns the options for a fresh environment that belongs to this process, and is garbage without it."""

    @abstractmethod
    async def claim(self, name: str, project: Project) -> Status:
        """Executes `Claim`, and tethers the spare to this process."""

    @abstractmethod
    async def untether(self, name: str) -> None:
        """Lets a tethered environment outlive this process, until it expires."""

    @abstractmethod
    def is_behind(self) -> bool:
        """Says whether `catch_up` has anything to do."""

    @abstractmethod
    async def catch_up(self, but_start: str | None = None) -> None:
        """Starts, warns and ends the leases whose time has come, unless a server keeps the time."""

    # Queries, which change nothing

    async def whose(self) -> str:
        """Returns the owner's name, which a client may have to ask for."""
        return self.owner

    def name_of(self, file: File, name: str | None) -> str:
        """Returns the name of the environment that `-f` and `-e` mean."""
        return naming.name_of_existing(self, file, name)

    def file_of(self, name: str, file: File = None) -> Path:
        """Returns the file that `-f` names, or else the one that an environment came from."""
        if file is None and self.is_remote and self.owner:  # another owner does not choose what is read here
            raise InputError(f"{name} is {self.owner}'s, so name your copy of its file with -f")
        if file is not None:
            return locate(file)
        source = Path(self.stored(name).source)
        if not source.exists():
            raise InputError(f"{name} came from {source}, which is not here; name its file with -f")
        return locate(None) if locate(None).resolve() == source else source

    @abstractmethod
    async def plan(self, file: File | Source, options: UpOptions) -> PlanReport: ...

    @abstractmethod
    async def status(self, name: str) -> Status:
        """Asks the cloud how an environment stands."""

    @abstractmethod
    async def statuses(self, *, everybody: bool = False) -> list[Status]:
        """Asks the clouds about the owner's environments, and those shared with them, or else `everybody`'s.

        Those that are down are left out, unless they have retained something.
        """

    async def statuses_at(self, provider: str, file: File, *, everybody: bool = False) -> list[Status]:
        """Returns the environments that have something on a provider. A server has the only state of its providers."""
        found = await self.statuses(everybody=everybody)
        return [each for each in found if any(resource.provider == provider for resource in each.resources)]

    @abstractmethod
    async def spares(self, project: Project) -> SparesReport: ...

    @abstractmethod
    def view(self, name: str) -> View:
        """Returns an environment as it was last recorded, without asking the cloud."""

    @abstractmethod
    def events(self, name: str, after: int = 0) -> list[tuple[int, Event]]:
        """Returns the stored events, each with a number that a later call can continue `after`."""

    @abstractmethod
    def logs(self, name: str) -> list[LogReport]:
        """Returns the steps whose output is stored, the latest last. They outlast `down`, as events do."""

    @abstractmethod
    def log(self, name: str, step: str) -> str:
        """Returns what a step printed in the last command that ran it, with secrets hidden."""

    @abstractmethod
    def machine_names(self, name: str) -> list[str]:
        """Returns its machines, and those that an abort has removed."""

    @abstractmethod
    async def console(self, name: str, machine: str) -> str: ...

    @abstractmethod
    async def artifacts(self, name: str, machine: str, write: Callable[[bytes], object]) -> None:
        """Writes a machine's `artifacts`, as tar archives one after another."""

    def hosts(self, name: str, patterns: Iterable[str] = ("all",)) -> list[Host]:
        return select_hosts(self.view(name).hosts, patterns)

    def render(self, name: str, output_format: str, *, secrets: bool = False) -> str:
        """Writes the machines in one of the formats of `encamp output`."""
        if output_format == KUBECONFIG:
            return self.kubeconfig(name)
        view = self.view(name)
        return render_hosts(view.hosts, output_format, None if secrets else view.hide)

    @abstractmethod
    def kubeconfig(self, name: str) -> str: ...

    @abstractmethod
    def sign(self, name: str, request: str, cluster: str | None = None, seconds: float | None = None) -> str:
        """Signs a certificate request with a cluster's CA."""

    @abstractmethod
    async def doctor(self, file: File, *, everything: bool = False) -> list[Finding]: ...

    # Its own life

    def warn(self, message: str, status: str = "warning") -> None:
        """Shows a message without storing it."""
        self.listener(Event(time.time(), "", status, message, "warning"))

    @abstractmethod
    async def disconnect(self) -> None:
        """Lets go of what belongs to this event loop. The backend can still be used on another."""

    @abstractmethod
    def close(self) -> None:
        """Ends its use. That is enough if it has reached no cloud, and otherwise it takes `aclose`."""

    async def aclose(self) -> None:
        await self.disconnect()
        self.close()
