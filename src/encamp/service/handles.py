"""What the asynchronous and the blocking Python API have in common: everything that needs no waiting."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from encamp.errors import InputError, NotFoundError
from encamp.model import Event, Host
from encamp.outputs import FORMATS
from encamp.service.hosts import KUBECONFIG
from encamp.text import suggest
from encamp.values import parse_duration

if TYPE_CHECKING:
    from encamp.service.service import Service

PathLike = str | os.PathLike[str]
Span = str | timedelta
OnEvent = Callable[[Event], None]
Hide = Callable[[str], str]
M = TypeVar("M")


def seconds(span: Span) -> float:
    try:
        found = span.total_seconds() if isinstance(span, timedelta) else parse_duration(span)
    except ValueError as error:
        raise InputError(str(error)) from None
    if found <= 0:
        raise InputError(f"{span} is too short; give a duration longer than 0s")
    return found


def names(given: str | Sequence[str]) -> Sequence[str]:
    """One name is not a sequence of letters."""
    return [given] if isinstance(given, str) else given


@dataclass(frozen=True)
class Opener:
    """Opens a service for each call, so that a handle holds nothing open and belongs to no event loop."""

    open: Callable[[Path, OnEvent | None], Service]
    home: Path
    on_event: OnEvent | None

    def __call__(self) -> Service:
        return self.open(self.home, self.on_event)

    @contextmanager
    def briefly(self) -> Iterator[Service]:
        """For reading the store, which reaches no cloud."""
        with closing(self()) as service:
            yield service


class MachineFacts:
    """A machine as it was when its environment last changed."""

    def __init__(self, host: Host, hide: Hide) -> None:
        self._host, self._hide = host, hide
        route = host.route
        self.name: str = host.name
        self.id: str | None = host.id
        self.provider: str = host.provider
        self.hostname: str = host.hostname
        self.groups: tuple[str, ...] = host.groups
        self.role: str | None = host.role
        self.addresses: Mapping[str, str] = host.addresses
        self.address: str | None = route.address if route else None
        self.port: int | None = route.port if route else None
        self.user: str | None = route.user if route else None

    def __repr__(self) -> str:
        return self._hide(f"<Machine {self.name} at {self.address}:{self.port}>")


class _Machines(dict[str, M]):
    def __missing__(self, name: str) -> M:
        raise KeyError(f"there is no machine {name!r}; {suggest(name, self)}")


class EnvironmentFacts(Generic[M]):
    """An environment as it was when it last changed through this handle."""

    def __init__(self, opener: Opener, name: str, machine: Callable[[Host, Hide], M]) -> None:
        self.name: str = name
        self._open, self._machine = opener, machine
        self._refresh()

    def _refresh(self) -> None:
        with self._open.briefly() as service:
            status = service.recorded(self.name)
            self._hide: Hide = service.hider(self.name)
            self.id: str = status.id or ""
            self.expires: datetime | None = datetime.fromisoformat(status.expires) if status.expires else None
            self.outputs: Mapping[str, Any] = service.outputs(self.name)
            self.machines: Mapping[str, M] = _Machines(
                (host.name, self._machine(host, self._hide)) for host in service.hosts(self.name)
            )
            self.inventory: Path = Path(status.files["ansible"])

    def select(self, pattern: str) -> list[M]:
        """The machines of a group, or all that a pattern such as `client-*` names."""
        with self._open.briefly() as service:
            return [self._machine(host, self._hide) for host in service.hosts(self.name, [pattern])]

    def output(self, format: str = "ansible") -> str:  # noqa: A002 (the command line's word)
        """The machines in one of the formats of `encamp output`, secrets included."""
        if format not in (known := [*FORMATS, KUBECONFIG]):
            raise NotFoundError(f"there is no format {format!r}; {suggest(format, known)}")
        with self._open.briefly() as service:
            return service.render(self.name, format, secrets=True)

    def __repr__(self) -> str:
        return f"<Environment {self.name} with {len(self.machines)} machines>"
