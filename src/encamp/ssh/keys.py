"""The environment's own key pair, and the user's key files."""

from __future__ import annotations

import base64
import functools
import shlex
import stat
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, generate_private_key
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from encamp.errors import PermanentError, SettingError

_LARGEST_KEY = 2**20


def generate(*, rsa: bool = False) -> tuple[str, str]:
    """A private key and its public half, as OpenSSH writes them."""
    key = generate_private_key(65537, 4096) if rsa else ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def public_half(path: str) -> str:
    """The public half of a private key file that OpenSSH will accept. Raises SettingError for any other."""
    file, quoted = Path(path), shlex.quote(path)
    try:
        status = file.stat()
        data = file.read_bytes() if stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST_KEY else b""
    except OSError as error:
        fix = f"correct the path, make one with `ssh-keygen -t ed25519 -f {quoted}`, or remove `key`"
        raise SettingError("ssh.key", f"cannot read the key file {path}: {error.strerror}; {fix}") from None
    if b"PRIVATE KEY" not in data:
        raise SettingError("ssh.key", f"{path} is not a private key; name the file that has no .pub at its end")
    if status.st_mode & 0o077:
        raise SettingError("ssh.key", f"others can read {path}, so SSH will refuse it; run `chmod 600 {quoted}`")
    try:
        public: bytes = _load(data).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        return public.decode()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    try:  # behind a passphrase, or on a hardware token: the agent signs for it
        algorithm, public_key, *_ = Path(f"{path}.pub").read_text("utf-8", "replace").split()
        return f"{algorithm} {public_key}"
    except (OSError, ValueError):
        fix = f"if it has a passphrase, add it to ssh-agent and keep {file.name}.pub beside it"
        raise SettingError("ssh.key", f"cannot read the key in {path}; {fix}") from None


def is_locked(path: str) -> bool:
    """Whether a private key file has a passphrase."""
    try:
        _load(Path(path).read_bytes())
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        return "password" in str(error).lower() and not isinstance(error, OSError)
    return False


def _load(data: bytes) -> Any:
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    return load(data, None)


@functools.lru_cache(maxsize=256)
def decrypt_password(encrypted: str, private_key: bytes) -> str:
    """A Windows password, as clouds hand it over: base64, encrypted to the machine's RSA key."""
    try:
        key = _load(private_key)
        if isinstance(key, RSAPrivateKey):
            return key.decrypt(base64.b64decode(encrypted), padding.PKCS1v15()).decode()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise PermanentError("the generated password cannot be decrypted; it takes the RSA key, with no passphrase")
