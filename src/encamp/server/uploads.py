"""From an upload to a file that the service can use."""

from __future__ import annotations

import base64
from contextlib import suppress

from encamp.errors import InputError
from encamp.server import bodies
from encamp.server.server import Server
from encamp.service import wire
from encamp.service.desired import Desired
from encamp.service.options import TETHERED_TTL, Project, UpOptions
from encamp.spec import upload as uploads
from encamp.spec.manifest import Header
from encamp.spec.upload import Uploaded


def _source_of(server: Server, upload: bodies.Upload) -> Uploaded:
    try:
        packed = base64.b64decode("".join(upload.bundle.split()), validate=True)
    except ValueError:
        raise InputError("the bundle is not base64; encode the .tar.gz archive with `base64`") from None
    files = uploads.unpack(packed)
    return Uploaded(upload.file, upload.file_name, upload.source, upload.env, files, server.offer, upload.time_zone)


def project_of(server: Server, owner: str, name: str, upload: bodies.Upload) -> Project:
    """Unpacks an upload, which is slow enough to belong in a thread."""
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
    return Project(_source_of(server, upload), options)


def check(server: Server, owner: str, name: str, upload: bodies.Upload) -> Project:
    """Raises what `up` would raise before it asks any cloud. Changes nothing, and may run in a thread."""

    def admit(header: Header, machines: int) -> None:
        service.check_lifetime(upload.ttl or header.ttl or (header.lease.length if header.lease else None))
        server.quota(owner, name, reserves=False).admit(header, machines)

    service, project = server.service(owner, admit=admit), project_of(server, owner, name, upload)
    Desired.from_file(service.reading(service.stored_or_new(name)), project.source, upload.vars, reset=upload.reset)
    return project


def needs(server: Server, owner: str, name: str, upload: bodies.Upload) -> list[wire.Need]:
    """Returns the files that compiling it looks for. Those can name more, so a client asks until nothing is new."""
    service, source = server.service(owner), _source_of(server, upload)
    with suppress(InputError):  # `up` and `plan` say what is wrong
        Desired.from_file(service.reading(service.stored_or_new(name)), source, upload.vars, reset=upload.reset)
    return [
        wire.Need.model_validate({"kind": kind, "path": path, "globs": globs})
        for kind, path, *globs in source.bundle.asked
    ]
