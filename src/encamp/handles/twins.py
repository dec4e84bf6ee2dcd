"""Makes a blocking method of an asynchronous one."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from encamp.service.blocking import wait

P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """Returns a method with the same arguments and docstring, which waits for the result.

    `method` gets the blocking object as `self`, so it may await only what the two classes share.
    """

    @functools.wraps(method)
    def twin(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return wait(method(self, *arguments, **keywords))

    return twin
