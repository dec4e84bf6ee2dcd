"""Encrypts what a server stores, with a key that is kept outside the database."""

from __future__ import annotations

import binascii
import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from encamp.errors import OperationError
from encamp.model import new_id

_HEADER = b"\0sealed1"  # then the nonce, then AES-256-GCM's output
_NONCE_BYTES, _KEY_BYTES = 12, 32
_FIELD = "$sealed"


class RotatedError(OperationError):
    def __init__(self) -> None:
        super().__init__("this state's key has been changed since this process began; start it again with the new one")


class Key:
    """A file of 32 random bytes in base64, as `openssl rand -base64 32` prints them."""

    def __init__(self, path: Path) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # only a server's store pays for the import

        self.path = path
        try:
            with path.open("rb") as file:
                secret = binascii.a2b_base64(file.read(1024).strip(), strict_mode=True)
        except OSError as error:
            raise OperationError(
                f"this state is encrypted, and its key cannot be read from {path}: {error.strerror}. "
                "Put the key there, or set ENCAMP_KEY_FILE to where it is"
            ) from None
        except binascii.Error:
            secret = b""
        if len(secret) != _KEY_BYTES:
            raise OperationError(f"{path} is not a key, which is what `openssl rand -base64 32` prints")
        self._cipher = AESGCM(secret)

    @classmethod
    def made_if_missing(cls, path: Path) -> Key:
        if not path.exists():
            try:
                with suppress(FileExistsError):
                    write_new(path, binascii.b2a_base64(os.urandom(_KEY_BYTES)))
            except OSError as error:
                raise OperationError(
                    f"cannot make the key {path}: {error.strerror}. Set ENCAMP_KEY_FILE to a path you can write to"
                ) from None
        return cls(path)

    def seal(self, data: bytes, context: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _HEADER + nonce + self._cipher.encrypt(nonce, data, context.encode())

    def open(self, data: bytes, context: str) -> bytes | None:
        """Decrypts `data`. Returns None unless this key sealed just these bytes, for this context."""
        from cryptography.exceptions import InvalidTag

        body = data[len(_HEADER) :]
        with suppress(InvalidTag, ValueError):
            return self._cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], context.encode())
        return None


class Sealer:
    """Passes data through until the store has a key. `context` names a value's place, and it opens nowhere else."""

    def __init__(self, find_key: Callable[[], Key | None]) -> None:
        self._find_key = find_key
        self.key: Key | None = None

    def seal(self, data: bytes, context: str) -> bytes:
        return self.key.seal(data, context) if self.key else data

    def open(self, data: bytes, context: str) -> bytes:
        if not data.startswith(_HEADER):
            return data
        self.key = self.key or self._find_key()  # a server may have sealed the store since we opened it
        opened = self.key.open(data, context) if self.key else data
        if opened is None:
            latest = self._find_key()
            if latest and latest.open(data, context) is not None:
                raise RotatedError
            raise OperationError(f"the stored {context} is damaged, and cannot be decrypted; restore it from a backup")
        return opened

    def seal_fields(self, fields: dict[str, Any], context: str, *, clear: Collection[str] = ()) -> dict[str, Any]:
        """Seals all the fields, so that no new one can be forgotten. The `clear` ones are also left for queries."""
        if not self.key:
            return fields
        sealed = binascii.b2a_base64(self.seal(json.dumps(fields).encode(), context), newline=False)
        return {**{name: fields.get(name) for name in clear}, _FIELD: sealed.decode()}

    def open_fields(self, stored: dict[str, Any], context: str) -> dict[str, Any]:
        if _FIELD not in stored:
            return stored
        fields: dict[str, Any] = json.loads(self.open(binascii.a2b_base64(stored[_FIELD]), context))
        return fields


def write_new(path: Path, content: bytes) -> None:
    """Writes a private file that is whole and on disk, or absent. Raises FileExistsError if there is one."""
    draft = path.with_name(f".{path.name}.{new_id()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
