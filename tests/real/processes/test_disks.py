"""Looking at an environment, and reaching its machines, needs no write to the disk."""

import errno
import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.server.rig import Server
from tests.support import Project

pytestmark = pytest.mark.real

ONE = "machines: {box: {provider: local}}\n"


class Disk:
    """A small file system that holds the state folder and $TMPDIR."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "encamp-test", path], check=True)
        (path / "tmp").mkdir()

    def fill(self):
        with (self.path / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError) as refusal:  # noqa: PT011, PT012
            while True:
                filler.write(bytes(4096))
        assert refusal.value.errno == errno.ENOSPC

    def make_read_only(self):
        """By a second mount on top, since the machines have files open for writing."""
        subprocess.run(["mount", "--bind", "-o", "ro", self.path, self.path], check=True)
        assert not os.access(self.path, os.W_OK)

    def mend(self):
        if not os.access(self.path, os.W_OK):
            subprocess.run(["umount", "--lazy", self.path], check=True)
        (self.path / "filler").unlink(missing_ok=True)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    made.disk = Disk(tmp_path / "disk")
    made.home = made.disk.path / "state"
    made.environ.update(ENCAMP_HOME=str(made.home), TMPDIR=str(made.disk.path / "tmp"))
    yield made
    made.disk.mend()
    made.clean_up()
    subprocess.run(["umount", "--lazy", made.disk.path], check=True)


troubles = pytest.mark.parametrize("trouble", [Disk.fill, Disk.make_read_only])


@troubles
def test_status_works(project, trouble):
    project.write(ONE)
    before = project.json("up")
    trouble(project.disk)
    assert project.json("status") == before
    assert project.json("list") == [before]


@troubles
def test_exec_works(project, trouble):
    project.write(ONE)
    project.run("up")
    trouble(project.disk)
    assert project.run("exec", "box", "--", "echo hello").stdout == "hello\n"


@troubles
def test_a_change_is_refused_with_the_cause_and_works_once_that_is_mended(project, trouble):
    project.write(ONE)
    project.run("up")
    trouble(project.disk)
    assert "has room" in project.run("stop", status=1).stderr
    assert project.json("status")["status"] == "ready"
    project.disk.mend()
    assert project.json("stop")["status"] == "stopped"


@troubles
def test_what_a_killed_writer_left_in_the_log_is_seen(project, trouble):
    project.write(ONE)
    project.run("up", "--ttl", "1h")
    if not (writer := os.fork()):
        database = sqlite3.connect(project.home / "state.db", isolation_level=None)
        database.execute("UPDATE environments SET expires = 4102444800")
        os._exit(0)
    os.waitpid(writer, 0)
    assert (project.home / "state.db-wal").stat().st_size
    trouble(project.disk)
    assert project.json("status")["expires"] == "2100-01-01T00:00:00Z"


@troubles
def test_a_lease_that_cannot_be_ended_is_only_a_warning(project, trouble):
    project.write(ONE + "lease: {for: 1h}")
    project.run("up")
    with closing(sqlite3.connect(project.home / "state.db", isolation_level=None)) as database:
        database.execute("UPDATE environments SET expires = 1000")
    trouble(project.disk)
    shown = project.run("status", "--json")
    assert "the lease of project could not end" in shown.stderr
    assert json.loads(shown.stdout)["status"] == "expired"


@troubles
def test_a_client_goes_on_with_the_keys_that_it_has(project, trouble, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.config))
    project.write("machines: {box: {provider: local, count: 1}}")
    with Server(tmp_path / "server", providers={}, allow=["local"]) as server:
        alice = server.caller("alice")
        project.environ.update(ENCAMP_URL=server.url, ENCAMP_TOKEN=alice.token)
        project.run("up")
        try:
            alice.do("project", "scale", counts={"box": 2})  # so the client's inventory is out of date
            trouble(project.disk)
            shown = project.run("status", "--json")
            assert len(json.loads(shown.stdout)["machines"]) == 2
            assert "out of date" in shown.stderr
            assert project.run("exec", "box-2", "--", "echo hello").stdout == "hello\n"
        finally:
            alice.do("project", "down")
