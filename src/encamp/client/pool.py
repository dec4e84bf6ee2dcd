"""The pool of a server."""

from __future__ import annotations

import typing
from urllib.parse import quote

from encamp.client.link import Link
from encamp.pool.command import PoolCommand, R
from encamp.threads import aside


class RemotePool:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def execute(self, command: PoolCommand[R]) -> R:
        """Sends a command to its own route."""
        (method, path), result_type = command.route, command.result_type()
        values = {field.name: getattr(command, field.name) for field in command.sent_fields()}
        for name in list(values):
            if f"{{{name}}}" in path:
                path = path.replace(f"{{{name}}}", quote(values.pop(name), safe=""))
        if method != "GET":
            result = await self._link.ask(result_type, method, path, values or None)
        elif typing.get_origin(result_type) is list:
            result = await aside(lambda: list(self._link.items(typing.get_args(result_type)[0], path, **values)))
        else:
            result = await self._link.ask(result_type, method, path, **values)
        return typing.cast(R, result)
