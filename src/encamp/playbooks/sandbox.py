"""Confines somebody else's playbooks and templates with bubblewrap (rule 13).

They get their run's folder, a read-only system and Python, and the network, without which they would reach no machine.
"""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from encamp.errors import PermanentError
from encamp.playbooks.folders import write_private

HOME = Path("/tmp/home")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not all of /etc: it holds credentials, and the server may be root.
_OF_ETC = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "crypto-policies"),
    *("hosts", "resolv.conf", "nsswitch.conf", "services", "protocols"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
)
_APART = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--hostname", "encamp"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
)


class SandboxError(PermanentError):
    """There is no working sandbox here."""


def command(
    folder: Path, *, readable: Sequence[Path] = (), writable: Sequence[Path] = (), hidden: Sequence[Path] = ()
) -> list[str]:
    """The words that go before a program to confine it to `folder`. `hidden` stay so even if they lie in /usr."""
    return [*_command(require(), folder, readable, writable, hidden), "--"]


def require() -> str:
    """bubblewrap's path. Raises SandboxError if it does not work here."""
    refusal = "this server runs playbooks and templates only in a sandbox, and"
    if not (program := shutil.which("bwrap")):
        raise SandboxError(f"{refusal} bubblewrap is not installed on it; ask its operator to install it")
    try:
        _try(program)
    except (OSError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or str(error)).strip()
        raise SandboxError(
            f"{refusal} bubblewrap does not work on it ({said}); ask its operator to allow it user namespaces"
        ) from None
    return program


@functools.cache  # which keeps successes only, so a mended server needs no restart
def _try(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        words = [*_command(program, Path(folder), (), (), ()), "--", sys.executable, "-I", "-S", "-c", ""]
        subprocess.run(words, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=True)


def _command(
    program: str, folder: Path, readable: Sequence[Path], writable: Sequence[Path], hidden: Sequence[Path]
) -> list[str]:
    words = [program, *_APART]
    for path in map(Path, _SYSTEM):
        words += ["--symlink", str(path.readlink()), str(path)] if path.is_symlink() else _bind("--ro-bind-try", path)
    shown = [*_python(), *(Path("/etc", name) for name in _OF_ETC)]
    for path in shown:
        words += _bind("--ro-bind-try", path)
    for secret in (path.resolve() for path in hidden if path.is_dir()):
        if any(secret.is_relative_to(path) for path in (*shown, *map(Path, _SYSTEM))):
            words += ["--tmpfs", str(secret)]
    # OpenSSH wants its user to exist, and finds the home there.
    home = folder / "home"
    home.mkdir(exist_ok=True)
    accounts = {
        "passwd": f"encamp:x:{os.getuid()}:{os.getgid()}::{HOME}:/bin/sh\n",
        "group": f"encamp:x:{os.getgid()}:\n",
    }
    for name, text in accounts.items():
        words += ["--ro-bind", write_private(folder / "etc" / name, text), f"/etc/{name}"]
    words += ["--bind", str(home), str(HOME)]
    for flag, paths in (("--bind", (folder, *writable)), ("--ro-bind", readable)):
        words += [word for path in paths for word in _bind(flag, path)]
    return [*words, "--remount-ro", "/", "--chdir", str(folder)]


def _bind(flag: str, path: Path) -> list[str]:
    return [flag, str(path), str(path)]


def _python() -> list[Path]:
    """Returns Python's programs and libraries.

    Whole prefixes would not do: a server's own files often lie beside those.
    """
    prefixes = dict.fromkeys((sys.base_prefix, sys.prefix))
    parts = [Path(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    paths = dict.fromkeys([*parts, Path(sysconfig.get_path("purelib")), Path(__file__).parent.parent])
    bound = [*map(Path, _SYSTEM), *paths]
    return [path for path in paths if str(path) not in _SYSTEM and not any(top in path.parents for top in bound)]
