"""Encrypts a state again, under a new key."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from encamp.errors import BusyError, InputError, OperationError
from encamp.store import schema, tables
from encamp.store.database import setting
from encamp.store.opening import KEY_SETTING, STATE_FILE, Location, key_note, successor_of
from encamp.store.sealing import Key, Sealer, write_new
from encamp.store.store import Store
from encamp.text import digest

# The locks of which a running server, and a running worker, keeps one.
_DUTIES = (("server", "checks"), ("(server)", "scanner"))
# Any other sealed value is bound to its table and its primary key.
_CONTEXTS = {
    "requests.body": "request/{id}",
    "driver_operations.request": "driver/request/{id}",
    "driver_operations.result": "driver/result/{id}",
    "driver_outbox.message": "driver/outbox/{id}",
}


@dataclass(frozen=True)
class Rotated:
    key_file: str
    old_key_file: str | None  # which earlier backups need. None if an earlier try had done the work


def rotate_key(home: Path, url: str | None, key_file: Path | None, to: Path | None = None) -> Rotated:
    """Changes the key of all or nothing. Safe to kill and repeat.

    The new key is on disk before anything is encrypted with it. Without `to` it lies beside the old one, where every
    command looks too, and takes that one's place last.
    """
    to = to and to.expanduser().absolute()
    with closing(_opened(home, url, key_file, to)) as store, _undisturbed(store):
        old = store.sealer.key
        if old is None:
            raise InputError(f"the state in {home} has no key; `encamp serve` encrypts it at its first start")
        try:
            return _rotate_to(store, old, to) if to else _rotate_in_place(store, old)
        except OSError as error:
            fix = "run this again once it can be written, or give another place with --to"
            raise OperationError(f"cannot write {error.filename}: {error.strerror}; {fix}") from None


def _opened(home: Path, url: str | None, key_file: Path | None, to: Path | None) -> Store:
    if not (Location.of(home, url, key_file).url or (home / STATE_FILE).exists()):
        raise InputError(f"there is no state in {home}; set ENCAMP_HOME to the server's folder, or give --database")
    try:
        return Store(home, url, key_file)
    except OperationError:
        if to:
            with suppress(OperationError):  # an earlier try may have got that far
                return Store(home, url, to)
        raise


@contextmanager
def _undisturbed(store: Store) -> Iterator[None]:
    """Refuses beside a server or a worker. One that is missed does no harm, as each write checks its key."""
    with ExitStack() as stack:
        for lock in (store.lock(*duty, "duty") for duty in _DUTIES):
            if not lock.acquire("encamp rotate-key"):
                raise BusyError(f"{lock.holder()} uses this state. Nothing was changed; stop every server and worker")
            stack.callback(lock.release)
        yield


def _rotate_to(store: Store, old: Key, to: Path) -> Rotated:
    if to.is_dir() or not to.parent.is_dir():  # or the advice would be about the old key
        raise InputError(f"--to must name a file in a folder that exists, not {to}. Nothing was changed")
    new = _made_like(old, to)
    if new.open(old.seal(b"", KEY_SETTING), KEY_SETTING) is None:
        _seal_again(store, old, new, to)
        return Rotated(str(to), str(old.path))
    if json.loads(store.read(lambda connection: setting(connection, KEY_SETTING)) or "")["path"] != str(to):
        raise InputError(f"{to} holds the key that is in use; name a file with a new one, or one that is not there yet")
    return Rotated(str(to), None)


def _rotate_in_place(store: Store, old: Key) -> Rotated:
    final = old.path.with_suffix("")
    if old.path == successor_of(final) and final.exists():  # only the last step is left from an earlier try
        new = old
    else:
        final, new = old.path, _made_like(old, successor_of(old.path))
    retired = final.with_name(f"{final.name}.old-{digest(final.read_bytes())[:8]}")
    with suppress(FileExistsError):
        write_new(retired, final.read_bytes())
    if new is not old:
        _seal_again(store, old, new, final)
    new.path.replace(final)
    return Rotated(str(final), str(retired))


def _made_like(old: Key, path: Path) -> Key:
    """Returns the key at `path`. One that root has to make goes to the old one's owner, who must read it."""
    is_new, key = not path.exists(), Key.made_if_missing(path)
    if is_new and os.geteuid() == 0:
        os.chown(path, old.path.stat().st_uid, old.path.stat().st_gid)
    return key


def _seal_again(store: Store, old: Key, new: Key, kept_in: Path) -> None:
    before, after = Sealer(lambda: old), Sealer(lambda: new)
    before.key, after.key = old, new
    with store.database.writing() as connection:
        store.database.shut_out_writers(connection)
        for table in schema.every_table().sorted_tables:
            columns = [each.name for each in table.columns if _is_sealed(each)]
            if not columns:
                continue
            for place in connection.execute(sa.select(*table.primary_key)).mappings().all():
                row = connection.execute(table.select().filter_by(**place)).mappings().one()
                values = {name: _moved(table, dict(row), name, before, after) for name in columns if row[name]}
                if values:
                    connection.execute(table.update().filter_by(**place).values(values))
        connection.execute(tables.settings.update().filter_by(name=KEY_SETTING).values(value=key_note(new, kept_in)))
    store.database.erase_old_copies()


def _is_sealed(column: sa.Column[Any]) -> bool:
    in_fields = column.name == "data" and column.table in (tables.environments, tables.resources)
    return in_fields or isinstance(column.type, sa.LargeBinary)


def _moved(table: sa.Table, row: dict[str, Any], column: str, before: Sealer, after: Sealer) -> Any:
    named, value = _CONTEXTS.get(f"{table.name}.{column}"), row[column]
    context = named.format(**row) if named else "/".join([table.name, *(row[each.name] for each in table.primary_key)])
    if isinstance(value, bytes):
        return after.seal(before.open(value, context), context)
    clear = ["starts"] if table is tables.environments else []
    return after.seal_fields(before.open_fields(value, context), context, clear=clear)
