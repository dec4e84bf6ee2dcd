"""Runs on a host, just before a module, so that Python compiles the module's code once.

Ansible sends that code as a zip file. Python has no bytecode cache for those, and compiles each import twice.
This must suit every Python that Ansible does, and never be why a task fails. It imports only what is built in or
loaded already, because Ansible has not yet taken the working directory off the path.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys
import zipimport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

    Compile = Callable[[str, bytes], CodeType]

_SPARE_BYTES = 32 * 2**20  # left for whatever else needs the file system


def compile_once(keep_in: str | None) -> None:
    """With `keep_in`, a folder's path but for the user's id, the bytecode is also there for later tasks."""
    if not hasattr(zipimport, "_compile_source"):
        return
    usual: Compile = zipimport._compile_source
    compiled: dict[tuple[str, bytes], CodeType] = {}

    def remembering(path: str, source: bytes) -> CodeType:
        if (path, source) not in compiled:
            compiled[path, source] = _kept(keep_in, usual, path, source) if keep_in else usual(path, source)
        return compiled[path, source]

    zipimport._compile_source = remembering


def _kept(keep_in: str, usual: Compile, path: str, source: bytes) -> CodeType:
    import hashlib

    folder = _open_own(f"{keep_in}{os.geteuid()}")
    if folder is None:
        return usual(path, source)
    name = hashlib.sha256(f"{sys.version} {sys.flags.optimize}\n".encode() + source).hexdigest()
    try:
        return _load(folder, name, path) or _save(folder, name, usual(path, source))
    finally:
        os.close(folder)


def _open_own(path: str) -> int | None:
    """Its files are run, so it must be this user's alone. Held open, it cannot be swapped after the check."""
    try:
        if not os.path.lexists(path):
            os.mkdir(path, 0o700)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    found = os.fstat(folder)
    if found.st_uid == os.geteuid() and not found.st_mode & 0o077:
        return folder
    os.close(folder)
    return None


def _load(folder: int, name: str, path: str) -> CodeType | None:
    try:
        with open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
            code: CodeType = marshal.loads(file.read())
        # Each task's zip file has another path.
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    except Exception:
        return None
    return code


def _save(folder: int, name: str, code: CodeType) -> CodeType:
    import contextlib

    draft = f"{name}.{os.getpid()}"
    try:
        space = os.fstatvfs(folder)
        if space.f_bavail * space.f_frsize < _SPARE_BYTES:
            return code
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            marshal.dump(code, file)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(draft, dir_fd=folder)
    return code
