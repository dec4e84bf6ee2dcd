"""What a command on the pool is. The pool belongs to no environment, so a transaction takes the place of a lock."""

from __future__ import annotations

import dataclasses
import typing
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from encamp.pool.local import LocalPool

R = TypeVar("R")


class PoolBackend(Protocol):
    """The bookable hosts, in this process or through a server."""

    async def execute(self, command: PoolCommand[R]) -> R: ...


@dataclass(frozen=True)
class PoolCommand(ABC, Generic[R]):
    """A subclass's fields are its arguments and its route's parameters, and its docstring describes that route.

    Times are text such as `2030-01-02T09:00:00Z`, `now` or `+2h`.
    """

    route: ClassVar[tuple[str, str]]
    """Its method and path. Fields that the path does not name go in the body, or with GET in the query."""

    status: ClassVar[int] = 200

    @abstractmethod
    async def perform(self, pool: LocalPool) -> R:
        """Does all of the work, or none of it."""

    @classmethod
    def result_type(cls) -> Any:
        return typing.get_args(vars(cls)["__orig_bases__"][0])[0]

    @classmethod
    def sent_fields(cls) -> list[dataclasses.Field[Any]]:
        """The fields that go to a server. A `file` does not, since a server has only its own providers."""
        return [field for field in dataclasses.fields(cls) if field.name != "file"]


class PoolQuery(PoolCommand[R]):
    """Changes nothing, and is for everybody. Over HTTP, a result that is a list comes in pages."""

    def hide(self, pool: LocalPool, result: R) -> R:
        """Returns the result as the pool's user may see it, who is no administrator."""
        return result


class PoolChange(PoolCommand[R]):
    """A command that changes the pool. On a server, it is for administrators, and goes into the audit trail."""

    action: ClassVar[str]
    """Its name in the audit trail, after `pool.`."""

    subject: ClassVar[str] = ""
    """The field that names what it changes, for the audit trail."""
