"""The environment's own key pair, and the user's key files."""

from __future__ import annotations

import shlex
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from encamp.errors import SettingError


def generate() -> tuple[str, str]:
    """A private key and its public half, as OpenSSH writes them."""
    key = ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def public_half(path: str) -> str:
    """Of a private key file that OpenSSH will accept. Raises SettingError, with the fix, for any other."""
    file, quoted = Path(path), shlex.quote(path)
    try:
        data, mode = file.read_bytes(), file.stat().st_mode
    except OSError as error:
        fix = f"correct the path, make one with `ssh-keygen -t ed25519 -f {quoted}`, or remove `key`"
        raise SettingError("ssh.key", f"cannot read the key file {path}: {error.strerror}; {fix}") from None
    if b"PRIVATE KEY" not in data:
        raise SettingError("ssh.key", f"{path} is not a private key; name the file that has no .pub at its end")
    if mode & 0o077:
        raise SettingError("ssh.key", f"others can read {path}, so SSH will refuse it; run `chmod 600 {quoted}`")
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    try:
        public = load(data, None, unsafe_skip_rsa_key_validation=True).public_key()
        return public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    try:  # behind a passphrase, or on a hardware token: the agent signs for it
        return " ".join(Path(f"{path}.pub").read_text().split()[:2])
    except (OSError, UnicodeError):
        fix = f"if it has a passphrase, add it to ssh-agent and keep {file.name}.pub beside it"
        raise SettingError("ssh.key", f"cannot read the key in {path}; {fix}") from None
