"""`connection: exec`: a provider's own program stands in for SSH."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from encamp.model import Route

_A_SHELL = "command -v bash >/dev/null && exec bash -l; exec sh -l"


def command(route: Route, line: str | None, *, terminal: bool = False) -> list[str]:
    return [*route.bridge, *(["--tty"] if terminal else []), "--", "sh", "-c", line or _A_SHELL]


def ssh_lookalike(bridge: Sequence[str]) -> str:
    """A script that Ansible can call as it calls ssh, so that it needs no collection for this connection."""
    return f'#!/bin/sh\nfor line do :; done\nexec {shlex.join(bridge)} -- sh -c "$line"\n'


def _remote(path: str) -> str:
    return (
        '"$HOME"' + shlex.quote(path[1:] or "/") if path == "~" or path.startswith("~/") else shlex.quote(path or ".")
    )


def upload(sources: Sequence[str], target: str) -> tuple[str, bytes]:
    """A line to run and its input. `cp` there decides between a new name and a folder, as scp would."""
    packed = io.BytesIO()
    names = [Path(os.path.normpath(Path(source).absolute())).name for source in sources]
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for source, name in zip(sources, names, strict=True):
            archive.add(source, name)
    unpacked = " ".join(f'"$t"/{shlex.quote(name)}' for name in names)
    copy = f'tar -xof - -C "$t" && cat >/dev/null && cp -Rp {unpacked} {_remote(target)}'
    return f't=$(mktemp -d) && {copy}; s=$?; rm -rf "$t"; exit $s', packed.getvalue()


def download(source: str) -> str:
    """A line that writes `source` to its output, for `unpack`."""
    path = PurePosixPath(source)
    return f"cd {_remote(str(path.parent))} && tar -chf - {shlex.quote('./' + path.name)}"


def unpack(packed: bytes, source: str, target: str) -> None:
    name = PurePosixPath(source).name
    destination = Path(target, name) if Path(target).is_dir() else Path(target)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(scratch, filter="data")
        if Path(scratch, name).is_dir():
            shutil.copytree(Path(scratch, name), destination, dirs_exist_ok=True)
        else:
            shutil.copy2(Path(scratch, name), destination)
