"""What `encamp logs` and `encamp collect` need of machines."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import IO

from fastapi.responses import PlainTextResponse, StreamingResponse

from encamp.errors import PermanentError
from encamp.server.routes import common
from encamp.server.routes.common import CurrentCaller, Limit, Machine, Name, Number, Onlooker, page_of, reads
from encamp.service import wire

router = common.api_router("evidence", "/environments/{name}/machines")

_MOST_BYTES = 256 * 2**20


@router.get("")
@reads
def list_machines(caller: Onlooker, name: Name, cursor: Number = None, limit: Limit = 100) -> wire.Page[str]:
    """The names of its machines, and of those that an abort has removed."""
    return page_of(caller.service.machine_names(name), cursor, limit)


@router.get("/{machine}/console", response_class=PlainTextResponse, responses=common.PLAIN_FAILURES)
async def get_console(caller: Onlooker, name: Name, machine: Machine) -> str:
    """The last MiB, with secrets hidden. It is empty where the provider has none."""
    return await caller.server.threads.at_work(caller.service.console(name, machine))


@router.get(
    "/{machine}/artifacts",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-tar": {}}}, **common.PLAIN_FAILURES},
)
async def get_artifacts(caller: CurrentCaller, name: Name, machine: Machine) -> StreamingResponse:
    """The files that its `artifacts` name, as tar archives one after another. At most 256 MiB."""
    server, packed = caller.server, tempfile.TemporaryFile()  # noqa: SIM115 (the reply closes it)

    def write(piece: bytes) -> None:
        if packed.tell() + len(piece) > _MOST_BYTES:
            raise PermanentError("its artifacts are over a server's limit of 256 MiB; use `encamp cp`")
        packed.write(piece)

    try:
        async with server.gathering.taken(caller.owner, 1, None):
            await server.threads.at_work(caller.service.artifacts(name, machine, write))
    except BaseException:
        packed.close()
        raise
    return StreamingResponse(_pieces(packed), media_type="application/x-tar")


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**18), b"")
