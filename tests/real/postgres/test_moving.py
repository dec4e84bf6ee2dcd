"""The command line on PostgreSQL, and the steps of docs/operating.md that move a state."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from encamp.errors import BusyError, InputError
from encamp.records import EnvironmentRecord
from encamp.store import schema
from encamp.store.copying import copy_state
from encamp.store.store import Store
from tests.real.postgres.bed import new_database, program
from tests.store.contract import book

pytestmark = pytest.mark.real

FILE = """
name: lab
defaults: {provider: local}
machines:
  box: {vars: {word: "${secret.WORD}"}}
"""


def rows(store):
    tables = [table for table in schema.every_table().sorted_tables if table.name != "settings"]
    return store.read(lambda at: {each.name: at.execute(each.select()).all() for each in tables})


def test_a_live_environment_survives_a_copy_a_backup_and_a_restore(project, url, tmp_path):
    project.write(FILE)
    project.environ["WORD"] = "hunter2-hunter2"
    made = project.json("up")
    try:
        project.run("token", "create", "--owner", "ann")
        with closing(Store(project.home, seal=True)) as store:
            with store.database.writing() as connection:
                book(connection, "b", "h", 2**33, 2**33 + 1)
            before = rows(store)
        assert project.json("copy-state", "--database", url)["environments"] == 1
        assert not list(project.home.glob("state.db-*")) + list(project.home.glob("state.db"))
        with closing(Store(project.home)) as store:
            assert (store.database.name.partition(":")[0], rows(store)) == ("postgresql", before)

        dump = tmp_path / "encamp.dump"
        subprocess.run([program("pg_dump"), "--format=custom", "--compress=0", "--file", dump, url], check=True)
        assert b"lab" in dump.read_bytes()
        assert not [secret for secret in (b"hunter2", b"PRIVATE KEY") if secret in dump.read_bytes()]
        with new_database() as restored:
            restore = [program("pg_restore"), "--no-owner", "--single-transaction", "--dbname", restored, dump]
            subprocess.run(restore, check=True)
            key = shutil.move(project.home / "secret.key", tmp_path / "kept.key")
            shutil.rmtree(project.home / "environments")
            elsewhere = {"ENCAMP_DATABASE": restored}
            assert "ENCAMP_KEY_FILE" in project.run("status", env=elsewhere, status=1).stderr
            elsewhere["ENCAMP_KEY_FILE"] = str(key)
            assert project.json("up", env=elsewhere)["machines"] == made["machines"]
            assert "hello" in project.run("exec", "box", "--", "echo", "hello", env=elsewhere).stdout
            assert project.json("down", env=elsewhere)["status"] == "down"
        shutil.move(key, project.home / "secret.key")
    finally:
        project.run("down", status=None)


def test_a_copy_refuses_what_would_lose_data_and_finishes_after_a_kill(tmp_path, url, monkeypatch):
    with pytest.raises(InputError, match="no SQLite state"):
        copy_state(tmp_path, url)
    with closing(Store(tmp_path)) as busy:
        busy.claim(EnvironmentRecord("e1", "lab", "me"))
        with pytest.raises(BusyError, match="stop the server"):
            copy_state(tmp_path, url)
    with monkeypatch.context() as killed:
        killed.setattr(Path, "rename", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            copy_state(tmp_path, url)
    assert copy_state(tmp_path, url).environments == 1
    with pytest.raises(InputError, match="copied already"):
        copy_state(tmp_path, url)

    Store(other := tmp_path / "other").close()
    with pytest.raises(InputError, match="holds a state already"):
        copy_state(other, url)
    with closing(Store(tmp_path)) as store:
        assert [each.id for each in store.environments()] == ["e1"]
