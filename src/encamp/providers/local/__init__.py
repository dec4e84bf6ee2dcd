"""Machines that need no set-up: each is a folder with its own SSH endpoint on loopback."""

from __future__ import annotations

import socket
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from encamp.provider import Kind, PermanentError, Provider, Request, Resource
from encamp.providers.local.machine import LocalMachine
from encamp.providers.local.snapshot import LocalSnapshot, SnapshotSpec


class LocalProvider(Provider):
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {"machine": LocalMachine, "snapshot": LocalSnapshot}
    notice = "local machines are not isolated: what runs on them runs as you, on this computer"
    server_risk = "runs its machines as the server's own user"
    grace = 0.5
    id_lag = 0.0
    pace = (0.02, 1.0)
    patience = 15.0

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        return [Resource(each.key, "snapshot", SnapshotSpec(machine=str(each.id)), (each.key,)) for each in own]

    async def diagnose(self) -> str:
        try:
            socket.create_server(("127.0.0.1", 0)).close()
        except OSError as error:
            raise PermanentError(f"cannot listen on 127.0.0.1: {error.strerror}; bring loopback up") from None
        return "needs no set-up; its machines are not isolated"
