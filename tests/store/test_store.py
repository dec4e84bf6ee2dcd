import stat
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from encamp.errors import BusyError, OperationError
from encamp.model import Event
from encamp.records import EnvironmentRecord, Record
from encamp.store import tables
from encamp.store.database import migrate
from encamp.store.store import Batch, Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "state")) as opened:
        yield opened


@pytest.fixture
def environment(store):
    made = EnvironmentRecord("e1", "lab", "me")
    store.claim(made)
    return made


def test_the_migrations_from_nothing_give_the_current_tables():
    engine = sa.create_engine("sqlite://")
    with engine.begin() as connection:
        migrate(connection)
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, tables.metadata)) == (tables.REVISION, [])
        for name, table in tables.metadata.tables.items():  # which Alembic does not compare
            keys = sa.inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert keys == table.primary_key.columns.keys()
    engine.dispose()


def test_state_from_a_newer_version_is_refused_and_left_alone(store):
    with store.database.writing() as connection:
        connection.execute(tables.version.update().values(version_num="9999"))
    with pytest.raises(OperationError, match=r"a newer Encamp wrote .* upgrade"):
        Store(store.home)
    with store.database.reading() as connection:
        assert connection.scalar(tables.version.select()) == "9999"


def test_a_corrupt_file_is_refused_with_a_way_out_and_left_alone(tmp_path):
    (tmp_path / "state.db").write_bytes(junk := b"not a database" * 100)
    with pytest.raises(OperationError, match=r"cannot use the state in .*state.db.*down --id"):
        Store(tmp_path)
    assert (tmp_path / "state.db").read_bytes() == junk


def test_a_home_that_cannot_be_made_is_refused_with_the_fix(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OperationError, match="Set ENCAMP_HOME"):
        Store(tmp_path / "file" / "state")


def test_everything_in_the_state_is_for_its_owner_alone(store, environment):
    lock = store.lock("me", "lab")
    assert lock.acquire("up")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (store.home, *store.home.rglob("*"))}
    lock.release()
    assert {"state.db", "state.db-wal", "me+lab+writer"} <= modes.keys()
    assert set(modes.values()) == {0o600, 0o700}


def test_first_opens_at_once_agree_on_one_store(tmp_path):
    script = """
import os, pathlib, sys
from encamp.store.store import Store
os.fork(), os.fork(), os.fork()
os.write(1, f"{Store(pathlib.Path(sys.argv[1])).id}\\n".encode())
"""
    ids = subprocess.check_output([sys.executable, "-c", script, tmp_path / "state"], text=True).split()
    assert (len(ids), len(set(ids))) == (8, 1)


def test_what_is_written_reads_back_and_what_is_dropped_goes(store, environment):
    record, event = Record("machines.a", "machine", "site", "token", spec={"x": ["'; --"]}), Event(1.0, "", "ready")
    store.write(environment, Batch(True, {record.key: record}, [event], {"a": b"1", "b": b"2"}))
    assert (store.environments(), store.records("e1"), store.events("e1")) == (
        [environment],
        {record.key: record},
        [(1, event)],
    )
    store.write(environment, Batch(records={record.key: None}, keep_files={"b"}))
    assert (store.records("e1"), store.files("e1"), store.events("e1", after=1)) == ({}, {"b": b"2"}, [])


def test_a_batch_is_stored_whole_or_not_at_all(store, environment):
    environment.status = "ready"
    with pytest.raises(sa.exc.IntegrityError):
        store.write(environment, Batch(environment=True, events=[Event(None, "", "")]))
    assert store.environment("me", "lab").status == "new"


@pytest.mark.parametrize("with_environment", [False, True])
def test_a_stale_writer_cannot_write_or_claim(store, environment, with_environment):
    store.claim(store.environment("me", "lab"))
    with pytest.raises(BusyError, match="taken over"):
        store.write(environment, Batch(with_environment, events=[Event(1.0, "", "ready")]))
    with pytest.raises(BusyError):
        store.claim(environment)
    assert store.events("e1") == []


def test_a_name_is_free_again_only_once_its_environment_is_down(store, environment):
    with pytest.raises(BusyError):
        store.claim(EnvironmentRecord("e2", "lab", "me"))
    environment.status = "down"
    store.write(environment, Batch(environment=True))
    store.claim(EnvironmentRecord("e2", "lab", "me"))
    assert [each.id for each in store.environments()] == ["e2"]


def test_a_dead_holder_frees_its_lock(store):
    script = """
import pathlib, sys
from encamp.store.locks import Lock
print(Lock(pathlib.Path(sys.argv[1])).acquire("up"), flush=True)
input()
"""
    lock, command = store.lock("me", "lab"), [sys.executable, "-c", script, store.home / "locks" / "me+lab+writer"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "True\n"
        assert not lock.acquire("down")
        assert f"pid {holder.pid}" in lock.holder()
        holder.kill()
    assert (lock.holder(), lock.acquire("down")) == (None, True)
    lock.release()
