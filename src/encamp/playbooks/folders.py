"""The private folder of one run. It holds keys and variables, so nothing may leave it behind."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from encamp.errors import PermanentError

_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")


@contextmanager
def private_folder(scratch: Path) -> Iterator[Path]:
    """Yields a folder for one run.

    It is locked while in use, so one that a power cut left is known, and the next run removes it.
    """
    with ExitStack() as stack:
        with locked(scratch):
            for stale in scratch.glob("run-*"):
                with suppress(OSError), locked(stale, fcntl.LOCK_NB):
                    remove(stale)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=scratch))
            stack.enter_context(locked(folder))
        stack.callback(remove, folder)
        yield folder


@contextmanager
def locked(folder: Path, flags: int = 0) -> Iterator[None]:
    """Holds a lock on the folder that ends with this process."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # there is something left only if a play made a folder read-only
        folder.chmod(0o700)
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def write_private(file: Path, content: str | bytes, mode: int = 0o600) -> str:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as opened:
        opened.write(content.encode() if isinstance(content, str) else content)
    return str(file)


def unpack(
    contents: Mapping[str, bytes], executable: Collection[str], folder: Path, origin: Path | None = None
) -> Path:
    """Writes the files under `folder`, and returns where their paths start. `origin` is where they once did."""
    # With the same names around it, as a role finds itself by its folder's, and deep enough for ../common/role.
    depth = max((Path(name).parts.count("..") for name in contents), default=0)
    above = [part for part in (origin.parts[1:] if origin else ()) if part != ".."]
    top = folder.joinpath("copy", *["up"] * (depth - len(above)), *above)
    top.mkdir(parents=True)
    for name, content in contents.items():
        file = Path(os.path.normpath(top / name))
        if not file.is_relative_to(folder / "copy"):
            raise PermanentError(f"the file {name!r} lies outside the run's folder; give its path from the top")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        is_key = _PRIVATE_KEY.match(content)  # ssh refuses one that others could read
        file.chmod(0o755 if name in executable else 0o600 if is_key else 0o644)
    return top


def link(names: Iterable[str], top: Path, origin: Path) -> None:
    """Links files that are not stored into the copy at `top`, so that a path such as ../.vault_pass finds them."""
    for name in names:
        place = Path(os.path.normpath(top / os.path.relpath(origin / name, origin)))
        with suppress(OSError):  # the copy has something of that name
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(os.path.normpath(origin / name))
