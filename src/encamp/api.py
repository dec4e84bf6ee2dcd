"""The blocking Python API. Its names are exported from `encamp`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from encamp import aio
from encamp.handles.environment import Environment, OnEvent, Span, opener
from encamp.handles.machine import Machine, PathLike
from encamp.service.blocking import wait

__all__ = ["Environment", "Machine", "attach", "up"]


def up(
    file: PathLike = ".",
    *,
    name: str | None = None,
    vars: Mapping[str, Any] | None = None,  # noqa: A002 (the file's word)
    ttl: Span | None = None,
    replace: Sequence[str] = (),
    keep_on_failure: bool = False,
    configure: bool = True,
    verbose: int = 0,
    home: PathLike | None = None,
    on_event: OnEvent | None = None,
    owner: str | None = None,
) -> Environment:
    """Brings a file up, as `encamp up` does.

    If it is interrupted, an environment that it was making from nothing is taken down.
    """
    where: dict[str, Any] = {"home": home, "on_event": on_event, "owner": owner}
    how: dict[str, Any] = {"keep_on_failure": keep_on_failure, "configure": configure, "verbose": verbose}
    made = wait(aio.up(file, name=name, vars=vars, ttl=ttl, replace=replace, **how, **where))
    return attach(made.name, **where)


def attach(
    name: str, *, home: PathLike | None = None, on_event: OnEvent | None = None, owner: str | None = None
) -> Environment:
    """An environment that is up already. Raises NotFoundError if there is none."""
    return Environment(opener(home, on_event, owner), name)
