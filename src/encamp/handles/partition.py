"""What `partition` returns, so that it works as a call and as a block."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any


class Healing:
    def __init__(self, heal: Callable[[], object]) -> None:
        self._heal = heal

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._heal()


class AsyncPartition:
    def __init__(self, begin: Callable[[], Awaitable[object]], heal: Callable[[], Awaitable[object]]) -> None:
        self._begin, self._heal = begin, heal

    def __await__(self) -> Generator[Any, None, None]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> None:
        await self._begin()

    async def __aexit__(self, *exception: object) -> None:
        await self._heal()
