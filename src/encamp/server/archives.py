"""Unpacks bundles. A large one goes to a child process of low priority, so that it slows no other request."""

from __future__ import annotations

import json
import subprocess
import sys
from contextlib import suppress
from typing import Any

from encamp.errors import InputError, OperationError
from encamp.spec import unpacking
from encamp.spec.shelves import Files

SMALL = 2**20  # unpacked. That takes less time than starting a process


def size_of(bundle: str) -> int:
    """Returns how large a bundle is once unpacked, and keeps none of it."""
    if len(bundle) <= SMALL and (size := unpacking.unpacked_size(_decoded(bundle), SMALL)) <= SMALL:
        return size
    return int(_in_child("size", bundle, {}, 0)["size"])


def files_of(bundle: str, size: int) -> Files:
    if size <= SMALL:
        return unpacking.unpack(_decoded(bundle))
    files: dict[str, tuple[bytes, bool]] = {}
    try:
        _in_child("files", bundle, files, size)
    except BaseException:
        files.clear()  # now, since the traceback would keep them
        raise
    return files


def _decoded(bundle: str) -> bytes:
    return unpacking.decoded(bundle.encode())


def _in_child(wanted: str, bundle: str, files: dict[str, tuple[bytes, bool]], room: int) -> dict[str, Any]:
    """Returns the child's outcome, and puts what it has unpacked in `files`."""
    words, pipe = [sys.executable, "-P", "-m", unpacking.__name__, wanted], subprocess.PIPE
    # In a group of its own, or a Ctrl-C that stops the server would fail an operation that is to go on later.
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, pipesize=2**20, process_group=0) as child:
        assert child.stdin
        assert child.stdout
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(bundle.encode())
        while (line := child.stdout.readline()).endswith(b"\n"):
            said = json.loads(line)
            if isinstance(said, list):
                name, size, is_executable = said
                if (room := room - size) < 0:
                    raise InputError("the bundle is not a whole .tar.gz archive: it ends inside a file")
                files[name] = (child.stdout.read(size), is_executable)
            elif "error" in said:
                raise (unpacking.TooLargeError if said["is_too_large"] else InputError)(said["error"])
            else:
                return dict(said)
    raise OperationError(f"the server's process that unpacks the bundle ended with {child.returncode}; try again")
