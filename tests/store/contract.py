"""What every store does. A subclass says which database, with the fixtures `opening` and `bare`."""

import json
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from encamp.errors import BusyError, OperationError
from encamp.model import Event
from encamp.records import EnvironmentRecord, Record
from encamp.store import schema, tables
from encamp.store.database import migrate, setting
from encamp.store.store import Batch, Store

OPEN = """
import json, os, pathlib, sys
from encamp.store.store import Store
opening = json.loads(sys.argv[1])
def opened():
    return Store(pathlib.Path(opening.pop("home")), **opening)
"""


def python(script, opening):
    return [sys.executable, "-c", OPEN + script, json.dumps(opening, default=str)]


def book(connection, booking, host, starts, ends, environment=None, **part):
    if not connection.scalar(tables.hosts.select().filter_by(name=host)):
        connection.execute(tables.hosts.insert().values(name=host, properties={}))
    window = {"starts": starts, "ends": ends}
    about = {"id": booking, "environment": environment, "name": "", "owner": "", "state": "", "ask": {}}
    connection.execute(tables.bookings.insert().values(**about, **window))
    connection.execute(tables.allocations.insert().values(booking=booking, slot=0, host=host, **window, **part))


class StoreContract:
    @pytest.fixture
    def store(self, opening):
        with closing(Store(**opening)) as opened:
            yield opened

    @pytest.fixture
    def environment(self, store):
        made = EnvironmentRecord("e1", "lab", "me")
        store.claim(made)
        return made

    def test_the_migrations_from_nothing_give_the_current_tables(self, bare):
        with bare.begin() as connection:
            migrate(connection)
            options = {"include_name": lambda name, kind, _: (kind, name) != ("table", tables.locks.name)}
            context = MigrationContext.configure(connection, opts=options)
            assert context.get_current_revision() == schema.REVISION
            assert compare_metadata(context, schema.every_table()) == []
            for name, table in schema.every_table().tables.items():  # which Alembic does not compare
                keys = sa.inspect(connection).get_pk_constraint(name)["constrained_columns"]
                assert keys == table.primary_key.columns.keys()

    def test_the_oldest_state_is_upgraded_when_opened_and_keeps_its_rows(self, bare, opening):
        with bare.begin() as connection:
            migrate(connection, "0001")
            connection.execute(tables.settings.insert().values(name="store", value="old"))
            row = {"id": "e1", "owner": "me", "name": "lab", "status": "ready", "epoch": 1, "data": {"source": "x"}}
            connection.execute(tables.environments.insert().values(row))
        with closing(Store(**opening)) as store:
            assert (store.id, store.environment("me", "lab").source) == ("old", "x")
            lock = store.lock("me", "lab")
            assert lock.acquire("up")
            lock.release()
            with store.database.writing() as connection:
                book(connection, "b1", "h", 10, 20)
            with pytest.raises(sa.exc.IntegrityError), store.database.writing() as connection:
                book(connection, "b2", "h", 15, 25)

    def test_state_from_a_newer_version_is_refused_and_left_alone(self, store, opening):
        with store.database.writing() as connection:
            connection.execute(tables.version.update().values(version_num="9999"))
        with pytest.raises(OperationError, match=r"a newer Encamp wrote .* upgrade"):
            Store(**opening)
        assert store.read(lambda connection: connection.scalar(tables.version.select())) == "9999"

    def test_first_opens_at_once_agree_on_one_store(self, opening):
        script = "os.fork(), os.fork()\nos.write(1, f'{opened().id}\\n'.encode())"
        ids = subprocess.check_output(python(script, opening), text=True).split()
        assert (len(ids), len(set(ids))) == (4, 1)

    def test_what_is_written_reads_back_and_what_is_dropped_goes(self, store, environment):
        record = Record("machines.a", "machine", "site", "token", spec={"z": ["'; --", "\0"], "a": 2**70})
        event = Event(1798000000.123456, "", "ready")
        store.write(environment, Batch(True, {record.key: record}, [event], {"a": b"1", "b": b"\0sealed1"}))
        assert (store.environments(), store.records("e1")) == ([environment], {record.key: record})
        assert (store.events("e1"), list(store.records("e1")[record.key].spec)) == ([(1, event)], ["z", "a"])
        store.write(environment, Batch(records={record.key: None}, keep_files={"b"}))
        assert (store.records("e1"), store.files("e1"), store.events("e1", after=1)) == ({}, {"b": b"\0sealed1"}, [])

    def test_output_that_is_not_text_does_not_stop_a_write(self, store, environment):
        store.write(environment, Batch(events=[Event(1.0, "", "failed", "a\0b\udc80c")]))
        assert store.events("e1")[0][1].message == "a\ufffdb?c"

    def test_leases_are_found_by_their_start_and_listed_in_one_order(self, store):
        for name, starts in {"b": 1798000000.0, "a-z": 1798000001.0, "aa": None}.items():
            store.claim(EnvironmentRecord(name, name, "me", starts=starts))
        assert [each.name for each in store.environments()] == ["a-z", "aa", "b"]
        assert [each.name for each in store.leases()] == ["a-z", "b"]
        assert [each.name for each in store.leases(begun_by=1798000000.5)] == ["b"]

    def test_a_batch_is_stored_whole_or_not_at_all(self, store, environment):
        environment.status = "ready"
        with pytest.raises(sa.exc.IntegrityError):
            store.write(environment, Batch(environment=True, events=[Event(None, "", "")]))
        assert store.environment("me", "lab").status == "new"

    def test_a_rehearsal_leaves_no_trace(self, store):
        store.claim(EnvironmentRecord("e1", "lab", "me"), lambda at: book(at, "b", "h", 1, 2, "e1"), rehearsal=True)
        assert (store.environments(), store.read(lambda at: at.execute(tables.bookings.select()).all())) == ([], [])

    def test_a_stale_writer_cannot_write_or_claim(self, store, environment):
        store.claim(store.environment("me", "lab"))
        for with_environment in (False, True):
            with pytest.raises(BusyError, match="taken over"):
                store.write(environment, Batch(with_environment, events=[Event(1.0, "", "ready")]))
        with pytest.raises(BusyError):
            store.claim(environment)
        assert store.events("e1") == []

    def test_a_name_and_its_hosts_are_free_again_only_once_its_environment_is_down(self, store, environment):
        store.claim(environment, lambda connection: book(connection, "b1", "h", 10, 20, "e1"))
        with pytest.raises(BusyError):
            store.claim(EnvironmentRecord("e2", "lab", "me"))
        environment.status = "down"
        store.write(environment, Batch(environment=True))
        assert store.read(lambda connection: connection.execute(tables.allocations.select()).all()) == []
        store.claim(EnvironmentRecord("e2", "lab", "me"))
        assert [each.id for each in store.environments()] == ["e2"]

    def test_the_database_refuses_a_double_booking_and_allows_a_touching_one(self, store):
        with store.database.writing() as connection:
            book(connection, "first", "h", 2**32, 2**32 + 10)
            book(connection, "touching", "h", 2**32 + 10, 2**32 + 20)
            book(connection, "elsewhere", "other", 2**32, 2**32 + 10)
        with pytest.raises(sa.exc.IntegrityError), store.database.writing() as connection:
            book(connection, "second", "h", 2**32 - 5, 2**32 + 1)
        with pytest.raises(sa.exc.IntegrityError), store.database.writing() as connection:
            connection.execute(tables.allocations.update().filter_by(booking="first").values(ends=2**32 + 11))

    @pytest.mark.parametrize("is_upgraded", [False, True])
    def test_the_database_lets_instances_overlap_each_other_but_no_whole_host(self, bare, opening, is_upgraded):
        with bare.begin() as connection:
            if is_upgraded:
                migrate(connection, "0007")
                connection.execute(tables.settings.insert().values(name="store", value="old"))
                book(connection, "whole", "h", 10, 20)
        with closing(Store(**opening)) as store:
            with store.database.writing() as connection:
                if not is_upgraded:
                    book(connection, "whole", "h", 10, 20)
                book(connection, "one", "h", 20, 30, vcpus=1)
                book(connection, "another", "h", 25, 35, vcpus=1)
            for start, part in ((15, {"vcpus": 1}), (15, {}), (32, {})):
                with pytest.raises(sa.exc.IntegrityError), store.database.writing() as connection:
                    book(connection, "clash", "h", start, start + 1, **part)

    def test_what_a_writing_transaction_has_read_cannot_change_under_it(self, store):
        def count():
            for _ in range(10):
                with store.database.writing() as connection:
                    value = str(int(setting(connection, "count")) + 1)
                    connection.execute(tables.settings.update().filter_by(name="count").values(value=value))

        with store.database.writing() as connection:
            connection.execute(tables.settings.insert().values(name="count", value="0"))
        threads = [threading.Thread(target=count) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert store.read(lambda connection: setting(connection, "count")) == "30"

    def test_a_lock_has_one_holder_even_within_a_process(self, store):
        first, second, other = store.lock("me", "lab"), store.lock("me", "lab"), store.lock("you", "lab")
        assert (first.acquire("up"), second.acquire("down"), other.acquire("up")) == (True, False, True)
        second.release()
        assert "`up`" in second.holder()
        first.release()
        assert (second.holder(), second.acquire("down")) == (None, True)
        second.release()
        other.release()

    def test_a_dead_holder_frees_its_lock(self, store, opening):
        command = python("print(opened().lock('me', 'lab').acquire('up'), flush=True)\ninput()", opening)
        lock = store.lock("me", "lab")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            assert holder.stdout.readline() == "True\n"
            assert not lock.acquire("down")
            assert f"pid {holder.pid}" in lock.holder()
            holder.kill()
        assert (lock.holder(), lock.acquire("down")) == (None, True)
        lock.release()
