"""The blocking Python API: `encamp.aio`, call for call. Its names are exported from `encamp`."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Self

from encamp import aio
from encamp.service.blocking import wait
from encamp.service.handles import EnvironmentFacts, MachineFacts, OnEvent, PathLike, Span
from encamp.service.report import Status
from encamp.ssh.remote import Result


class Machine(MachineFacts):
    """One machine of an environment."""

    @property
    def _twin(self) -> aio.Machine:
        return aio.Machine(self._host, self._hide)

    def run(
        self,
        command: str | Sequence[str],
        *,
        check: bool = True,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a shell line, or a list of arguments. Raises CommandError on failure unless `check` is false."""
        return wait(self._twin.run(command, check=check, stdin=stdin, timeout=timeout))

    def put(self, source: PathLike, target: str) -> None:
        """Copies a file or folder to the machine."""
        wait(self._twin.put(source, target))

    def get(self, source: str, target: PathLike) -> None:
        """Copies a file or folder from the machine."""
        wait(self._twin.get(source, target))


class Environment(EnvironmentFacts[Machine]):
    """An environment that is up. As a context manager, it is taken down at the end of the block."""

    def __init__(self, twin: aio.Environment) -> None:
        super().__init__(twin._open, twin.name, Machine)
        self._twin = twin

    def status(self) -> Status:
        """Asks the cloud how things stand."""
        return wait(self._twin.status())

    def scale(self, group: str, count: int, *, remove: Sequence[str] = ()) -> None:
        self._change(self._twin.scale(group, count, remove=remove))

    def stop(self, *patterns: str) -> None:
        self._change(self._twin.stop(*patterns))

    def start(self, *patterns: str) -> None:
        self._change(self._twin.start(*patterns))

    def extend(self, by: Span) -> None:
        self._change(self._twin.extend(by))

    def do(
        self,
        step: str,
        *,
        package: str | None = None,
        hosts: Sequence[str] = (),
        vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ) -> dict[str, Any]:
        """Runs a step of its packages, and returns what `encamp do --json` prints."""
        return wait(self._twin.do(step, package=package, hosts=hosts, vars=vars))

    def down(self, *, purge: bool = False) -> None:
        """Removes everything it owns; with `purge`, its retained volumes too."""
        wait(self._twin.down(purge=purge))

    def _change(self, work: Awaitable[None]) -> None:
        wait(work)
        self._refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()


def up(
    file: PathLike = ".",
    *,
    name: str | None = None,
    vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ttl: Span | None = None,
    replace: Sequence[str] = (),
    home: PathLike | None = None,
    on_event: OnEvent | None = None,
) -> Environment:
    """As `encamp up`. If it is interrupted, an environment that it was making from nothing is taken down."""
    return Environment(wait(aio.up(file, name=name, vars=vars, ttl=ttl, replace=replace, home=home, on_event=on_event)))


def attach(name: str, *, home: PathLike | None = None, on_event: OnEvent | None = None) -> Environment:
    """An environment that is up already. Raises NotFoundError if there is none."""
    return Environment(aio.attach(name, home=home, on_event=on_event))
