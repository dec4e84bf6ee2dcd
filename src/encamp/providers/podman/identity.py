"""Gives each machine of a built image its own machine id and host keys, as its image may make none when it boots."""

from __future__ import annotations

import io
import re
import tarfile
import uuid
from collections.abc import Sequence
from contextlib import suppress

from encamp.provider import in_thread
from encamp.providers.podman.api import Api, MissingError, archive_of

LABEL = "encamp.identity"  # on an image: the paths of those files
MACHINE_ID = "/etc/machine-id"
_BUS_ID = "/var/lib/dbus/machine-id"
_HOST_KEY = re.compile(r"/etc/ssh/ssh_host_(ed25519|ecdsa|rsa)_key")


async def baked_into(api: Api, container: str) -> list[str]:
    """Those of these files that a container has, which a build has made when it installed sshd or D-Bus."""
    paths = []
    for parent, name in (("/etc", "ssh"), ("/var/lib", "dbus")):
        with suppress(MissingError):
            packed = await api.read(f"/libpod/containers/{container}/archive", path=f"{parent}/{name}")
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                paths += [f"{parent}/{member.name}" for member in archive if member.isfile()]
    return [path for path in paths if path == _BUS_ID or _HOST_KEY.fullmatch(path)]


async def give(api: Api, container: str, paths: Sequence[str]) -> None:
    archive = await in_thread(lambda: _new_files(paths))
    await api.call("PUT", f"/libpod/containers/{container}/archive", archive, copyUIDGID="false", path="/")


def _new_files(paths: Sequence[str]) -> bytes:
    machine_id, files = f"{uuid.uuid4().hex}\n".encode(), []
    for path in paths:
        if path in (MACHINE_ID, _BUS_ID):
            files.append((path, 0o444, machine_id))
        elif key := _HOST_KEY.fullmatch(path):
            private, public = _new_key(key[1])
            files += [(path, 0o600, private), (f"{path}.pub", 0o644, public + b"\n")]
    members = []
    for path, mode, content in files:
        member = tarfile.TarInfo(path.lstrip("/"))
        member.mode = mode
        members.append((member, content))
    return archive_of(members)


def _new_key(kind: str) -> tuple[bytes, bytes]:
    # Imported here, as few commands need it.
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    key: ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    if kind == "rsa":
        key = rsa.generate_private_key(65537, 2048)
    else:
        key = ec.generate_private_key(ec.SECP256R1()) if kind == "ecdsa" else ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return private, key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
