"""One environment, in the Python API."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from encamp.client import open_service
from encamp.errors import InputError, NotFoundError
from encamp.evidence import collecting
from encamp.handles.machine import AsyncMachine, BaseMachine, Machine, PathLike
from encamp.handles.partition import AsyncPartition, Healing
from encamp.handles.twins import blocking
from encamp.model import Event
from encamp.outputs import FORMATS
from encamp.service.backend import Backend
from encamp.service.blocking import wait
from encamp.service.command import Command, R
from encamp.service.commands.configure import Configure
from encamp.service.commands.do import Do
from encamp.service.commands.partition import Heal, Partition
from encamp.service.commands.power import Pause, Reboot, Start, Stop
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend
from encamp.service.commands.share import Share
from encamp.service.commands.snapshot import Delete, Restore, Save
from encamp.service.hosts import KUBECONFIG
from encamp.service.options import Project, UpOptions, default_home
from encamp.service.report import Status
from encamp.spec.manifest import Source
from encamp.sync.on_request import Syncer
from encamp.text import suggest
from encamp.values import parse_duration

Span = str | timedelta
Pattern = str | BaseMachine
OnEvent = Callable[[Event], None]
M = TypeVar("M", bound=BaseMachine)


def seconds(span: Span) -> float:
    try:
        found = span.total_seconds() if isinstance(span, timedelta) else parse_duration(span)
    except ValueError as error:
        raise InputError(str(error)) from None
    if found <= 0:
        raise InputError(f"{span} is too short; give a duration longer than 0s")
    return found


def names(given: str | Sequence[str]) -> list[str]:
    """Returns a list of names, without taking one name for a sequence of letters."""
    return [given] if isinstance(given, str) else list(given)


def _words(patterns: Sequence[Pattern]) -> list[str]:
    return [each.name if isinstance(each, BaseMachine) else each for each in patterns]


def opener(home: PathLike | None, on_event: OnEvent | None, owner: str | None) -> Callable[[], Backend]:
    """Returns what opens a backend. Each call opens its own, so that a handle belongs to no event loop."""
    folder = Path(home).absolute() if home else default_home()
    return lambda: open_service(folder, on_event, owner=owner)


class _Machines(dict[str, M]):
    def __missing__(self, name: str) -> M:
        raise KeyError(f"there is no machine {name!r}; {suggest(name, self)}")


class BaseEnvironment(Generic[M]):
    """An environment as it was when it last changed through this handle."""

    _machine: type[M]

    def __init__(self, open_backend: Callable[[], Backend], name: str) -> None:
        self.name: str = name
        self._open = open_backend
        with closing(open_backend()) as backend:
            self._refresh(backend)

    def _refresh(self, backend: Backend) -> None:
        view = backend.view(self.name)
        status, self._hide = view.status, view.hide
        self.id: str = status.id or ""
        self.expires: datetime | None = datetime.fromisoformat(status.expires) if status.expires else None
        self.outputs: Mapping[str, Any] = view.outputs
        self.machines: Mapping[str, M] = _Machines(
            (host.name, self._machine(host, view.hide, self.id)) for host in view.hosts
        )
        self.inventory: Path = Path(status.files["ansible"])

    async def _execute(self, command: Command[R]) -> R:
        async with aclosing(self._open()) as backend:
            result = await backend.execute(self.name, command)
            self._refresh(backend)
        return result

    def select(self, pattern: str) -> list[M]:
        """The machines of a group, or all that a pattern such as `client-*` names."""
        with closing(self._open()) as backend:
            return [self._machine(host, self._hide, self.id) for host in backend.hosts(self.name, [pattern])]

    def output(self, format: str = "ansible") -> str:  # noqa: A002 (the command line's word)
        """The machines in one of the formats of `encamp output`, secrets included."""
        known = [*FORMATS, KUBECONFIG]
        if format not in known:
            raise NotFoundError(f"there is no format {format!r}; {suggest(format, known)}")
        with closing(self._open()) as backend:
            return backend.render(self.name, format, secrets=True)

    def __repr__(self) -> str:
        return f"<Environment {self.name} with {len(self.machines)} machines>"


class AsyncEnvironment(BaseEnvironment[AsyncMachine]):
    """An environment that is up. As a context manager, it is taken down at the end of the block."""

    _machine = AsyncMachine

    async def status(self) -> Status:
        """Asks the cloud how things stand, after running what is due for leases."""
        async with aclosing(self._open()) as backend:
            await backend.catch_up()
            return await backend.status(self.name)

    async def scale(self, group: str, count: int, *, remove: Sequence[str] = ()) -> None:
        """Resizes a group of machines, or a cluster. Those in `remove` go first."""
        await self._execute(Scale({group: count}, names(remove)))

    async def stop(self, *patterns: Pattern, hard: bool = False) -> None:
        """Powers machines off, all by default. `hard` pulls the plug."""
        await self._execute(Stop(_words(patterns), hard))

    async def pause(self, *patterns: Pattern) -> None:
        """Freezes machines until `start`, all by default."""
        await self._execute(Pause(_words(patterns)))

    async def reboot(self, *patterns: Pattern, hard: bool = False) -> None:
        """Reboots machines, all by default, and waits for a login to the new boot."""
        await self._execute(Reboot(_words(patterns), hard))

    def partition(self, a: Pattern, b: Pattern) -> AsyncPartition:
        """Lets no packet pass between two patterns. Await it, or enter it with `async with`, which heals it too."""
        sides = _words([a, b])
        return AsyncPartition(lambda: self._execute(Partition(sides)), lambda: self._execute(Heal(sides)))

    async def heal(self) -> None:
        """Ends all partitions."""
        await self._execute(Heal())

    async def snapshot(self, name: str = "default") -> None:
        """Saves all machines at one instant, in place of any snapshot of that name."""
        await self._execute(Save(name))

    async def restore(self, name: str = "default") -> None:
        """Puts a snapshot back, and waits for the logins."""
        await self._execute(Restore(name))

    async def delete_snapshot(self, name: str = "default") -> None:
        """Deletes a snapshot before `down` does."""
        await self._execute(Delete(name))

    async def configure(
        self,
        *steps: str,
        tags: Sequence[str] = (),
        skip_tags: Sequence[str] = (),
        limit: Sequence[str] = (),
        check: bool = False,
        diff: bool = False,
        idempotent: bool = False,
        verbose: int = 0,
    ) -> None:
        """Runs steps now, all by default, from the checkout. `on_event` gets their output, and so does `logs`."""
        with closing(self._open()) as backend:
            project = Project(Source(backend.file_of(self.name)), UpOptions(name=self.name))
        lists = names(tags), names(skip_tags), names(limit)
        await self._execute(Configure(project, list(steps), int(verbose), *lists, check, diff, idempotent))

    async def sync(self) -> None:
        """Mirrors the folders under `sync` on the machines."""
        async with aclosing(self._open()) as backend:
            await Syncer(backend, self.name).once()

    async def logs(self, name: str) -> str:
        """A step's last output, or a machine's console."""
        async with aclosing(self._open()) as backend:
            return await collecting.log_of(backend, self.name, name)

    async def collect(self, dir: PathLike) -> list[Path]:  # noqa: A002 (the command line's word)
        """Copies each machine's `artifacts`, console and steps' output into `dir`/MACHINE/, and returns the files."""
        async with aclosing(self._open()) as backend:
            return await collecting.collect(backend, self.name, Path(dir))

    async def start(self, *patterns: Pattern) -> None:
        """Powers machines on or lets them run on, and waits for their logins."""
        await self._execute(Start(_words(patterns)))

    async def extend(self, by: Span) -> None:
        """Moves the end later."""
        await self._execute(Extend(seconds(by)))

    async def share(self, owner: str, *, revoke: bool = False) -> None:
        """Lets a colleague on the server see it and log in with a key of their own, or ends that."""
        await self._execute(Share(owner, revoke))

    async def do(
        self,
        step: str,
        *,
        package: str | None = None,
        hosts: Sequence[str] = (),
        vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ) -> dict[str, Any]:
        """Runs a step of its packages, and returns what `encamp do --json` prints."""
        return await self._execute(Do(step, package, names(hosts), dict(vars or {})))

    async def down(self, *, purge: bool = False) -> None:
        """Removes everything it owns; with `purge`, its retained volumes too."""
        async with aclosing(self._open()) as backend:
            await backend.down(self.name, purge=purge)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.down()


class Environment(BaseEnvironment[Machine]):
    """An environment that is up. As a context manager, it is taken down at the end of the block."""

    _machine = Machine

    status = blocking(AsyncEnvironment.status)
    scale = blocking(AsyncEnvironment.scale)
    stop = blocking(AsyncEnvironment.stop)
    pause = blocking(AsyncEnvironment.pause)
    reboot = blocking(AsyncEnvironment.reboot)
    heal = blocking(AsyncEnvironment.heal)
    snapshot = blocking(AsyncEnvironment.snapshot)
    restore = blocking(AsyncEnvironment.restore)
    delete_snapshot = blocking(AsyncEnvironment.delete_snapshot)
    configure = blocking(AsyncEnvironment.configure)
    sync = blocking(AsyncEnvironment.sync)
    logs = blocking(AsyncEnvironment.logs)
    collect = blocking(AsyncEnvironment.collect)
    start = blocking(AsyncEnvironment.start)
    extend = blocking(AsyncEnvironment.extend)
    share = blocking(AsyncEnvironment.share)
    do = blocking(AsyncEnvironment.do)
    down = blocking(AsyncEnvironment.down)

    def partition(self, a: Pattern, b: Pattern) -> AbstractContextManager[None]:
        """Lets no packet pass between two patterns from now on. As a context manager, it heals at the block's end."""
        sides = _words([a, b])
        wait(self._execute(Partition(sides)))
        return Healing(lambda: wait(self._execute(Heal(sides))))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()
