import contextvars
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from encamp.errors import BusyError, InputError, OperationError
from encamp.model import Event
from encamp.records import EnvironmentRecord
from encamp.store import tables
from encamp.store.store import Batch, Store
from tests.real.postgres.bed import bed
from tests.store.contract import StoreContract, book, python

pytestmark = pytest.mark.real


@pytest.fixture
def opening(tmp_path, url):
    return {"home": tmp_path / "here", "database": url}


@pytest.fixture
def store(opening):
    with closing(Store(**opening)) as opened:
        opened.database.locks.seconds = 10.0
        yield opened


class TestPostgres(StoreContract):
    @pytest.fixture
    def bare(self, url):
        return sa.create_engine(url.replace("postgresql", "postgresql+psycopg"), poolclass=sa.NullPool)


@contextmanager
def elsewhere(script, opening):
    """A process with a state folder of its own, as on another machine."""
    there = {**opening, "home": opening["home"].with_name("there")}
    command = python(f"store = opened()\nstore.database.locks.seconds = 2.0\n{script}", there)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def take(lock):
    deadline = time.monotonic() + 30
    while not lock.acquire("down"):
        assert time.monotonic() < deadline, f"still held by {lock.holder()}"
        time.sleep(0.1)


def test_a_holder_keeps_its_lock_while_it_runs_and_once_frozen_is_taken_over_and_fenced(store, opening):
    store.claim(EnvironmentRecord("e1", "lab", "me"))
    script = """
from encamp.errors import BusyError
from encamp.store.store import Batch
from encamp.store import tables
lock = store.lock("me", "lab")
print(lock.acquire("up"), flush=True)
input()
def any_table():
    with store.database.writing() as connection:
        connection.execute(tables.settings.insert().values(name="stale", value=""))
fresh = store.environment("me", "lab")  # so its epoch is right
for write in (lambda: store.claim(fresh), lambda: store.write(fresh, Batch(environment=True)), any_table):
    try:
        write()
    except BusyError:
        print("fenced")
print(store.database.locks.certain_for() < 0)
lock.release()
"""
    lock = store.lock("me", "lab")
    with elsewhere(script, opening) as other:
        assert other.stdout.readline() == "True\n"
        time.sleep(2.5)  # longer than it lasts unrenewed
        assert not lock.acquire("down")
        other.send_signal(signal.SIGSTOP)
        take(lock)
        other.send_signal(signal.SIGCONT)
        assert other.communicate("\n")[0].split() == ["fenced", "fenced", "fenced", "True"]
    assert "`down`" in lock.holder()
    lock.release()


@pytest.mark.parametrize("where", ["between statements", "within a pipeline"])
def test_a_client_frozen_in_a_transaction_does_not_block_the_others(store, opening, where):
    script = f"""
import contextlib
with store.database.writing() as connection:
    driver = connection.connection.driver_connection
    with driver.pipeline() if {where == "within a pipeline"} else contextlib.nullcontext():
        driver.execute("INSERT INTO settings VALUES ('frozen', '') RETURNING name").fetchall()
        print("inside", flush=True)
        input()
"""
    with elsewhere(script, opening) as other:
        assert other.stdout.readline() == "inside\n"
        other.send_signal(signal.SIGSTOP)
        with store.database.writing() as connection:
            assert not connection.execute(tables.settings.select().filter_by(name="frozen")).all()


def test_writes_and_locks_ride_out_a_crash_of_the_database(store):
    store.database.locks.seconds = 120.0
    lock, environment = store.lock("me", "lab"), EnvironmentRecord("e1", "lab", "me")
    assert lock.acquire("up")
    store.claim(environment)
    crash, written = threading.Thread(target=bed, args=("postgres", "restart")), 0
    crash.start()
    while crash.is_alive() or written < 3:
        store.write(environment, Batch(True, events=[Event(float(written := written + 1), "", "ready")]))
        assert store.environment("me", "lab") == environment
    assert [event.time for _, event in store.events("e1")] == list(range(1, written + 1))
    assert "`up`" in lock.holder()
    lock.release()


def test_a_write_whose_answer_was_lost_is_stored_once(store, monkeypatch):
    store.claim(environment := EnvironmentRecord("e1", "lab", "me"))
    commit = sa.Connection.commit

    def lose_the_answer(connection):
        commit(connection)
        monkeypatch.undo()
        connection.exec_driver_sql("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(sa.Connection, "commit", lose_the_answer)
    store.write(environment, Batch(True, events=[Event(1.5, "a", "ready"), Event(1.5, "b", "ready")]))
    assert sa.Connection.commit is commit
    assert [event.resource for _, event in store.events("e1")] == ["a", "b"]


def test_the_constraint_stops_a_double_booking_by_writers_that_do_not_take_turns(store):
    with store.database.writing() as connection:
        book(connection, "earlier", "h", 1, 2)
    barrier, refused = threading.Barrier(2), []

    def race(name):
        barrier.wait()
        try:
            with store.database.writing(alone=False) as connection:
                book(connection, name, "h", 10, 20)
        except (sa.exc.IntegrityError, OperationError) as error:
            refused.append(str(error))

    threads = [threading.Thread(target=contextvars.Context().run, args=(race, name)) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(refused) == 1
    assert "no_overlap" in refused[0] or "deadlock" in refused[0]


def test_a_process_of_the_older_version_stops_writing_after_an_upgrade(store):
    with store.database.writing() as connection:
        connection.execute(tables.version.update().values(version_num="9999"))
    with pytest.raises(OperationError, match="a newer Encamp") as caught:
        store.claim(EnvironmentRecord("e1", "lab", "me"))
    assert not isinstance(caught.value, BusyError)


def test_mistakes_are_told_in_words_and_without_the_password(store, url, tmp_path):
    with pytest.raises(InputError, match="cannot hold"):
        store.environment("me", "a\0b")
    for wrong, words in {url.replace("-password", "-wrong"): "authentication failed", f"{url}x": "not exist"}.items():
        with pytest.raises(OperationError, match=f"cannot reach the database .*{words}") as caught:
            Store(tmp_path / "other", wrong)
        assert "testbed-" not in str(caught.value)
