"""From an upload to a file that the service can use."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from encamp.errors import InputError
from encamp.server import archives, bodies
from encamp.server.server import Server
from encamp.service import wire
from encamp.service.desired import Desired
from encamp.service.options import TETHERED_TTL, Project, UpOptions
from encamp.spec.manifest import Header
from encamp.spec.upload import Uploaded


@asynccontextmanager
async def unpacked(
    server: Server, owner: str, upload: bodies.Upload, *, patient: bool = False
) -> AsyncIterator[Uploaded]:
    """Holds an upload's files in memory, once there is room. A `patient` caller waits for that as long as it takes."""
    lane, patience = server.threads.files, None if patient else server.settings.capacity.patience
    size = 0
    if upload.bundle:
        size = await lane.run(owner, archives.size_of, upload.bundle, patient=patient)
    async with server.unpacked.taken(owner, size if size > archives.SMALL else 0, patience):
        source = await lane.run(owner, source_of, server, upload, size, patient=patient)
        try:
            yield source
        finally:
            source.bundle.forget_uploaded()  # now, since a traceback or a cycle can keep the bundle for long


def source_of(server: Server, upload: bodies.Upload, size: int = 0) -> Uploaded:
    """Unpacks and parses an upload, which is slow enough to belong in a thread. `size` is its bundle's."""
    files = archives.files_of(upload.bundle, size)
    offer = server.offer.with_types(but=server.settings.allow)  # a type that is allowed is a provider by itself
    return Uploaded(upload.file, upload.file_name, upload.source, upload.env, files, offer, upload.time_zone)


def project_of(server: Server, owner: str, name: str, upload: bodies.Upload, source: Uploaded) -> Project:
    defaults = (server.settings.limits_of(owner).ttl, TETHERED_TTL if bodies.is_tethered(upload) else None)
    options = UpOptions(
        name=name,
        named=upload.named,
        variables=upload.vars,
        ttl=upload.ttl,
        default_ttl=min(filter(None, defaults), default=None),
        replace=upload.replace,
        reset=upload.reset,
    )
    return Project(source, options)


def check(server: Server, owner: str, name: str, upload: bodies.Upload, source: Uploaded) -> Project:
    """Raises what `up` would raise before it asks any cloud. Changes nothing, and may run in a thread."""

    def admit(header: Header, machines: int) -> None:
        service.check_lifetime(upload.ttl or header.ttl or (header.lease.length if header.lease else None))
        server.quota(owner, name, reserves=False).admit(header, machines)

    service, project = server.service(owner, admit=admit), project_of(server, owner, name, upload, source)
    Desired.from_file(service.reading(service.stored_or_new(name)), project.source, upload.vars, reset=upload.reset)
    return project


def needs(server: Server, owner: str, name: str, upload: bodies.Upload, source: Uploaded) -> list[wire.Need]:
    """Returns the files that compiling it looks for. Those can name more, so a client asks until nothing is new."""
    service = server.service(owner)
    with suppress(InputError):  # `up` and `plan` say what is wrong
        Desired.from_file(service.reading(service.stored_or_new(name)), source, upload.vars, reset=upload.reset)
    return [
        wire.Need.model_validate({"kind": kind, "path": path, "globs": globs})
        for kind, path, *globs in source.bundle.asked
    ]
