"""`connection: exec`: a provider's own program stands in for SSH."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import tarfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from encamp.errors import OperationError
from encamp.model import Route

_A_SHELL = "command -v bash >/dev/null && exec bash -l; exec sh -l"


def command(route: Route, line: str | None, *, terminal: bool = False) -> list[str]:
    return [*route.bridge, *(["--tty"] if terminal else []), "--", "sh", "-c", line or _A_SHELL]


def ssh_lookalike(bridge: Sequence[str]) -> str:
    """A script that Ansible can call as it calls ssh, so that it needs no collection for this connection."""
    return f'#!/bin/sh\nfor line do :; done\nexec {shlex.join(bridge)} -- sh -c "$line"\n'


def shell_path(path: str, quote: Callable[[str], str] = shlex.quote) -> str:
    """A path on a machine as a word for its shell, in which `~` is the user's home."""
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:] or "/")
    return quote(path if path.startswith("/") else f"./{path}")


def quote_but_globs(text: str) -> str:
    return "".join(each if each.isalnum() or each in "*?[]!-/." else shlex.quote(each) for each in text)


def upload(sources: Sequence[str], target: str) -> tuple[str, bytes]:
    """A line to run and its input. `cp` there decides between a new name and a folder, as scp would."""
    packed = io.BytesIO()
    names = [Path(os.path.normpath(Path(source).absolute())).name for source in sources]
    try:
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            for source, name in zip(sources, names, strict=True):
                archive.add(source, name)
    except OSError as error:
        raise OperationError(f"cannot read {error.filename}: {error.strerror}") from None
    unpacked = " ".join(f'"$t"/{shlex.quote(name)}' for name in names)
    copy = f't=$(mktemp -d) && tar -xof - -C "$t" && cp -Rp {unpacked} {shell_path(target)}'
    # A connection that ends with input unread may lose the status.
    return f'{copy}; s=$?; cat >/dev/null; rm -rf "$t"; exit $s', packed.getvalue()


def download(source: str) -> str:
    """A line that writes an archive of each match of `source` to its output, for `unpack`."""
    return (
        f"for p in {shell_path(source, quote_but_globs)}; do "
        '[ ! -d "$p" ] || p=$(cd "$p" && pwd) || exit; '
        'tar -chf - -C "$(dirname "$p")" "./$(basename "$p")" || exit; done'
    )


def unpack(packed: bytes, source: str, target: str) -> None:
    """Unpacks only the files and folders that were asked for: the machine chose what is in the archive."""
    asked, into_folder = PurePosixPath(source).name, Path(target).is_dir()
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), ignore_zeros=True) as archive:
            members = [(member, PurePosixPath(member.name).parts) for member in archive]
            tops = {parts[0] for _, parts in members if parts}
            is_asked = asked in ("", "..", "~") or all(top == asked or fnmatchcase(top, asked) for top in tops)
            if not is_asked or any({"..", "/", "//"} & set(parts) for _, parts in members):
                raise OperationError(f"the machine sent other files than {source}; nothing was copied")
            if len(tops) > 1 and not into_folder:
                raise OperationError(f"{source} is several files, and {target} is not a folder; make it first")
            for member, parts in members:
                _extract(archive, member, Path(target, *(parts if into_folder else parts[1:])))
    except OSError as error:
        raise OperationError(f"cannot write {error.filename or target}: {error.strerror}") from None
    except (tarfile.TarError, KeyError):
        raise OperationError(f"what the machine sent for {source} is not a tar archive; check its `tar`") from None


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.isdir():
        path.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)
    elif (member.isfile() or member.islnk()) and (content := archive.extractfile(member)):
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, member.mode & 0o777), "wb") as file:
            shutil.copyfileobj(content, file)
