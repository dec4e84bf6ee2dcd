import json
import time
import types
from contextlib import closing
from datetime import datetime

import pytest

from encamp.engine.cloud import Clouds
from encamp.errors import PermanentError
from encamp.pool import host_changes, tenancies
from encamp.pool import ledger as ledgers
from encamp.pool.handover import Handover
from encamp.store.store import Store
from tests.cli.conftest import project  # noqa: F401


class Lab:
    """The command line in this process, with a clock to set, and hosts that only note what is done to them."""

    def __init__(self, project):  # noqa: F811
        self.run, self.json, self.write, self.folder = project.run, project.json, project.write, project.folder
        self.home = project.home
        self.done, self.broken = [], set()
        self.set_time("00:00")

    def set_time(self, clock_time):
        self._ahead = datetime.fromisoformat(at(clock_time)).timestamp() - time.time()

    def clock(self):
        return time.time() + self._ahead

    def pool(self, command, *arguments, **options):
        return json.loads(self.run("pool", command, "--json", *arguments, **options).stdout)

    def add(self, **hosts):
        with closing(Store(self.home)) as store, ledgers.writing(store.database, self.clock()) as ledger:
            for name, properties in hosts.items():
                host_changes.put(
                    ledger, host_changes.changed(ledger, name, dict(each.split("=") for each in properties.split()))
                )

    def declare(self, start, length, lease=None, **machines):
        machines = {
            name: {"provider": "pool", "ready": "none", **each} for name, each in (machines or {"m": {}}).items()
        }
        start = at(start) if ":" in start else start
        self.write(json.dumps({"lease": {"start": start, "for": length, **(lease or {})}, "machines": machines}))

    def book(self, name, start, length, *, status=0, env=None, **machines):
        """The hosts that it got, or what the refusal said."""
        self.declare(start, length, **machines)
        done = self.run("up", "--json", "-e", name, status=status, env=env)
        return done.stderr if status else [machine["id"] for machine in json.loads(done.stdout)["machines"]]

    def calendar(self):
        return {
            each["name"]: (each["start"][11:16], each["end"][11:16], *each["hosts"])
            for each in self.pool("calendar")["bookings"]
        }

    def statuses(self):
        return {host["name"]: host["status"] for host in self.pool("list")}


def at(clock_time):
    return f"2090-01-02T{clock_time}:00Z"


@pytest.fixture
def zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    set_zone("UTC")
    yield set_zone
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def lab(zone, project, monkeypatch):  # noqa: F811
    made, make_clouds = Lab(project), Clouds.__init__
    monkeypatch.setattr(Clouds, "__init__", lambda self, catalog, clock=None: make_clouds(self, catalog, made.clock))
    monkeypatch.setattr(tenancies, "time", types.SimpleNamespace(time=made.clock))
    monkeypatch.setattr(project, "clean_up", lambda: None)

    def noting(what):
        async def note(self, *_):
            made.done.append(step := f"{what} {self._host.name}")
            if step in made.broken:
                raise PermanentError(f"{what} failed")

        return note

    monkeypatch.setattr(Handover, "hand_over", noting("prepare"))
    monkeypatch.setattr(Handover, "take_back", noting("clean"))
    return made


@pytest.fixture
def ledger(tmp_path):
    with closing(Store(tmp_path / "state")) as store, ledgers.writing(store.database, 0) as opened:
        yield opened
