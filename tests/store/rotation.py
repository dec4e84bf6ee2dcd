"""A change of key, on whichever database."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from encamp.errors import BusyError, OperationError
from encamp.records import EnvironmentRecord, Record
from encamp.store import rotating
from encamp.store.driver_requests import DriverRequests, Message
from encamp.store.queue import Queue, QueuedOperation
from encamp.store.sealing import RotatedError
from encamp.store.store import Batch, Store


class Killed(BaseException):
    pass


def fill(store):
    """Puts a value in every sealed column."""
    environment = EnvironmentRecord("id", "lab", "me", private_key="secret", starts=1.0)
    store.claim(environment)
    record = Record("clusters.k", "cluster", None, "token", resolved={"ca_key": "secret"})
    batch = Batch(True, {record.key: record}, files={"digest": b"secret"}, logs={"site": (1.0, b"secret")})
    store.write(environment, batch)
    Queue(store).add(QueuedOperation("op", "me", "lab", "up", "me", time.time()), b"secret", lambda *_: None)
    DriverRequests(store).add("open", "ansible", "subject", {"a": "secret"})
    DriverRequests(store).finish("done", "ansible", {"b": "secret"}, [Message("topic", b"secret")])


def everything(store):
    queue, driver = Queue(store), DriverRequests(store)
    return (
        (store.leases(), store.records("id"), store.files("id"), store.log("id", "site")),
        queue.begin(queue.get("op"), {}, 0)[1],
        (driver.get("open"), driver.get("done"), driver.unsent(9)),
    )


def check_a_kill_at_each_step(home, url, monkeypatch):
    key = home / "secret.key"
    with closing(Store(home, url, key, seal=True)) as store:
        fill(store)
        stored = everything(store)

    def kill(*_):
        raise Killed

    steps = [(os, "link"), (rotating, "write_new"), (rotating, "key_note"), (Path, "replace")]
    for where, step in steps:
        old = key.read_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(where, step, kill)
            with pytest.raises(Killed):
                rotating.rotate_key(home, url, key)
        with closing(Store(home, url, key)) as store:
            assert everything(store) == stored, step
        done = rotating.rotate_key(home, url, key)
        assert Path(done.old_key_file).read_bytes() == old != key.read_bytes()
        assert not list(home.glob("*.next"))
        with closing(Store(home, url, key)) as store:
            assert everything(store) == stored, step
        with pytest.raises(OperationError, match="is not the key"):
            Store(home, url, Path(done.old_key_file))


def check_who_has_the_old_key(home, url):
    old, new = home / "old.key", home / "new.key"
    with closing(Store(home, url, old, seal=True)) as stale:
        fill(stale)
        stored, duty = everything(stale), stale.lock("server", "checks", "duty")
        assert duty.acquire("encamp serve")
        with pytest.raises(BusyError, match="stop every server"):
            rotating.rotate_key(home, url, old, new)
        duty.release()
        assert rotating.rotate_key(home, url, old, new) == rotating.Rotated(str(new), str(old))
        assert rotating.rotate_key(home, url, old, new) == rotating.Rotated(str(new), None)
        with pytest.raises(RotatedError):
            stale.claim(EnvironmentRecord("other", "other", "me"))
        with pytest.raises(OperationError, match="is not the key"):
            stale.records("id")
    with closing(Store(home, url, new)) as store:
        assert everything(store) == stored
        assert len(store.environments()) == 1
