import base64
import os
import sqlite3
from contextlib import closing

import pytest

from encamp.errors import OperationError
from encamp.records import EnvironmentRecord, Record
from encamp.store import tables
from encamp.store.store import Batch, Store

SECRET = "hunter2-hunter2"


def fill(store, name="lab"):
    environment = EnvironmentRecord(name, name, "me", private_key=SECRET, secrets=[SECRET], manifest={"x": SECRET})
    store.claim(environment)
    record = Record("clusters.k8s", "cluster", None, "token", resolved={"ca_key": SECRET})
    store.write(environment, Batch(True, {record.key: record}, files={"digest": SECRET.encode() * 1000}))
    return everything(store, name)


def everything(store, name="lab"):
    return store.environment("me", name), store.records(name), store.files(name)


def on_disk(home):
    return b"".join(path.read_bytes() for path in home.glob("state.db*"))


def test_a_server_encrypts_what_was_there_and_all_that_follows(tmp_path):
    with closing(Store(tmp_path)) as earlier:
        old = fill(earlier, "old")
        assert SECRET.encode() in on_disk(tmp_path)
        with closing(Store(tmp_path, seal=True)) as server:
            new = fill(server, "new")
            assert everything(server, "old") == old
            assert SECRET.encode() not in on_disk(tmp_path)
        assert everything(earlier, "new") == new
    with closing(Store(tmp_path)) as command:
        fill(command, "later")
        assert SECRET.encode() not in on_disk(tmp_path)


def test_a_command_finds_the_key_where_the_server_keeps_it(tmp_path, monkeypatch):
    home, key = tmp_path / "home", tmp_path / "key"
    key.write_bytes(base64.encodebytes(os.urandom(32)))
    with closing(Store(home, key_file=key, seal=True)) as server:
        stored = fill(server)
    del server
    with closing(Store(home)) as command:
        assert everything(command) == stored
    monkeypatch.setenv("ENCAMP_KEY_FILE", str(key.rename(tmp_path / "moved")))
    with closing(Store(home, "")) as command:
        assert everything(command) == stored
    assert not (home / "secret.key").exists()


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (None, "its key cannot be read from .*secret.key.*ENCAMP_KEY_FILE"),
        (base64.b64encode(bytes(32)), "secret.key is not the key that this state is encrypted with"),
        (b"", "secret.key is not a key"),
        (b"\xff a passphrase", "secret.key is not a key"),
    ],
)
def test_a_missing_or_wrong_key_is_a_clear_error_and_loses_nothing(tmp_path, content, error):
    with closing(Store(tmp_path, seal=True)) as store:
        stored = fill(store)
    key = tmp_path / "secret.key"
    key.rename(tmp_path / "kept")
    if content is not None:
        key.write_bytes(content)
    for seal in (True, False):
        with pytest.raises(OperationError, match=error):
            Store(tmp_path, seal=seal)
    assert key.exists() == (content is not None)
    (tmp_path / "kept").rename(key)
    with closing(Store(tmp_path)) as store:
        assert everything(store) == stored


def test_a_value_moved_to_another_row_does_not_open(tmp_path):
    with closing(Store(tmp_path, seal=True)) as store:
        fill(store)
        with store.database.writing() as connection:
            connection.execute(tables.files.update().values(digest="other"))
        with pytest.raises(OperationError, match="files/lab/other is damaged"):
            store.files("lab")


def test_a_backup_of_a_live_state_and_its_key_restore_it(tmp_path):
    (restored := tmp_path / "restored").mkdir()
    with closing(Store(tmp_path / "live", seal=True)) as live:
        stored = fill(live)
        source, backup = (sqlite3.connect(home / "state.db") for home in (live.home, restored))
        with closing(source), closing(backup):
            source.backup(backup)  # what sqlite3's `.backup` calls
    (live.home / "secret.key").rename(restored / "secret.key")
    with closing(Store(restored, seal=True)) as store:
        assert (store.id, everything(store)) == (live.id, stored)
