"""A copy of a local machine's home folder."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from encamp.provider import (
    Kind,
    NoCapacityError,
    Observed,
    PermanentError,
    Phase,
    Provider,
    Query,
    Request,
    Rollback,
    in_thread,
)
from encamp.providers.local.folder import SNAPSHOT_SUFFIX, Folder, scan
from encamp.providers.local.machine import end_processes


class SnapshotSpec(TypedDict):
    machine: str  # its id


class LocalSnapshot(Kind[Provider]):
    holds_data = False
    idempotent = deletes_at_once = relabels = True

    async def observe(self, query: Query) -> Iterable[Observed]:
        expected = {request.name: request.labels for request in query.expected}
        paths = self.provider.home.glob(f"*{SNAPSHOT_SUFFIX}")
        return [_observed(Folder(path), expected.get(path.stem, {})) for path in paths]

    async def observe_by_id(self, request: Request) -> Observed | None:
        folder = self._folder(request.id)
        return _observed(folder, request.labels) if folder.path.exists() else None

    async def create(self, request: Request[SnapshotSpec]) -> Observed:
        folder = self._folder(request.name + SNAPSHOT_SUFFIX)
        try:
            folder.path.mkdir(0o700, exist_ok=True)
            if not folder.read():
                folder.write({"labels": dict(request.labels)})
        except OSError as error:
            folder.remove()
            raise _failure(error) from None
        return _observed(folder, request.labels)

    async def update(self, request: Request[SnapshotSpec], observed: Observed) -> Observed:
        folder = self._folder(observed.id)
        if observed.phase == Phase.INCOMPLETE:
            await in_thread(lambda: _copy(self._folder(request.spec["machine"]), folder))
        try:
            folder.write({"labels": dict(request.labels), "is_whole": True})
        except OSError as error:
            raise _failure(error) from None
        return _observed(folder, request.labels)

    async def prepare_restore(self, rollback: Rollback) -> bool:
        path = self.provider.home / str(rollback.subjects[0].id)
        end_processes(scan(self.provider.home).get(path) or Folder(path))
        return True

    async def restore(self, rollback: Rollback) -> Mapping[str, str]:
        await in_thread(lambda: _copy(self._folder(rollback.snapshot.id), self._folder(rollback.subjects[0].id)))
        return {}

    async def delete(self, observed: Observed) -> None:
        await in_thread(self._folder(observed.id).remove)

    def _folder(self, name: str | None) -> Folder:
        return Folder(self.provider.home / str(name))


def _observed(folder: Folder, labels: Mapping[str, str]) -> Observed:
    described = folder.read()
    phase = Phase.READY if described.get("is_whole") else Phase.INCOMPLETE
    return Observed(folder.path.name, phase, described.get("labels", labels), {})


def _copy(source: Folder, target: Folder) -> None:
    try:
        target.remove_home()
        shutil.copytree(source.home, target.home, symlinks=True, ignore=_sockets_and_pipes)
    except shutil.Error as error:  # it has gone on, and lists all that failed
        path, _, why = error.args[0][0]
        kind = NoCapacityError if os.strerror(errno.ENOSPC) in why else PermanentError
        raise kind(f"cannot copy {path}: {why}") from None
    except OSError as error:
        raise _failure(error) from None


def _sockets_and_pipes(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if not (path.is_symlink() or path.is_file() or path.is_dir())]


def _failure(error: OSError) -> Exception:
    kind = NoCapacityError if error.errno == errno.ENOSPC else PermanentError
    return kind(f"cannot write {error.filename or 'the snapshot'}: {error.strerror}")
