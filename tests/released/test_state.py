"""Today's code takes over a state that a release made. Never edit a release's folder: add one for the next."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import aclosing, closing
from pathlib import Path
from unittest import mock

import pytest

from encamp.service.commands.scale import Scale
from encamp.service.options import UpOptions
from encamp.service.service import Service
from encamp.store.tokens import Tokens
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for

RELEASE = Path(__file__).with_name("r0004")
MADE = json.loads((RELEASE / "cloud.json").read_text())


class Upgraded:
    """The release's project, state and cloud, with today's service on them."""

    def __init__(self, base):
        self.base, self.project, self.cloud, self.events = base, base / "project", MemoryCloud(), []
        shutil.copytree(RELEASE, base, dirs_exist_ok=True)
        (base / "state").mkdir()
        with closing(sqlite3.connect(base / "state" / "state.db")) as database:
            database.executescript((RELEASE / "state.sql").read_text("utf-8").replace("{base}", str(base)))
        for thing in MADE["things"]:
            with mock.patch.object(self.cloud, "_new_id", return_value=thing["id"]):
                self.cloud.plant(thing["kind"], thing["name"], thing["labels"], foreign=False).spec = thing["spec"]

    def do(self, work):
        async def with_a_service():
            providers = {"memory": provider_for(main=self.cloud)}
            async with aclosing(Service(self.base / "state", self.events.append, providers)) as service:
                result = work(service)
                return await result if asyncio.iscoroutine(result) else result

        return asyncio.run(with_a_service())

    def changes(self, file="encamp.yaml"):
        with mock.patch("encamp.playbooks.checking.check_playbooks", return_value=[]):
            planned = self.do(lambda service: service.plan(self.project / file, UpOptions()))
        return [(change.action, change.key) for change in planned.changes]

    def up(self):
        return self.do(lambda service: service.up(self.project, UpOptions()))


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    for name, value in {"ENCAMP_OWNER": "tester", "WORD": "hush-hush", "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    return Upgraded(tmp_path)


def test_the_plan_is_empty_and_up_makes_and_runs_nothing(upgraded):
    assert upgraded.changes() == []
    status = upgraded.up()
    assert (status.status, status.outputs) == ("ready", {"said": "hello *** to 2"})
    assert not upgraded.cloud.count("create", "update", "delete")
    assert not [event for event in upgraded.events if event.status == "running"]
    assert upgraded.changes() == []


@pytest.mark.parametrize("name", ["project/roles/greet/tasks/main.yml", "common/settings.yml"])
def test_from_then_on_an_edit_runs_the_step(upgraded, name):
    upgraded.up()
    with (upgraded.base / name).open("a") as file:
        file.write("# edited\n")
    assert upgraded.changes() == [("run", "configure.site")]


def test_it_scales_from_what_the_release_stored_and_down_keeps_the_retained_volume(upgraded):
    status = upgraded.do(lambda service: service.execute("lab", Scale({"web": 1})))
    assert status.outputs == {"said": "hello *** to 1"}
    upgraded.do(lambda service: service.down("lab"))
    assert [thing.kind for thing in upgraded.cloud.alive()] == ["volume"]


def test_the_release_would_refuse_a_state_whose_records_it_cannot_read(upgraded):
    def version():
        with closing(sqlite3.connect(upgraded.base / "state" / "state.db")) as database:
            return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]

    released = version()
    upgraded.up()
    assert version() > released


def test_the_booking_and_the_token_stand(upgraded):
    assert ("book", "machines.host") not in upgraded.changes("booked.yaml")
    status = upgraded.do(lambda service: service.view("booked").status)
    assert (status.status, [machine.id for machine in status.machines]) == ("scheduled", ["node-1"])
    assert upgraded.do(lambda service: Tokens(service.store.database).find(MADE["token"])).owner == "alice"
