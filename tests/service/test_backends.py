"""Both backends, held to the same behaviour: in this process, and through a server."""

import asyncio
import dataclasses
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest

from encamp.client.remote import Remote
from encamp.errors import BusyError, InputError, NotFoundError
from encamp.server import bodies
from encamp.service.commands import all_commands
from encamp.service.commands.do import Do
from encamp.service.commands.down import Down
from encamp.service.commands.power import Start, Stop
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend, Move
from encamp.service.options import UpOptions
from encamp.service.service import Service
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for
from tests.server.rig import Server

WEB = "name: shop\nmachines: {web: {provider: lab, count: 2}}\n"
LATER = WEB + "lease: {start: +1h, for: 1h}\n"


class Place:
    """A backend, the cloud behind it, and a file."""

    def __init__(self, folder, open_backend, cloud, store=None):
        self.open, self.backend, self.cloud, self.file = open_backend, open_backend(), cloud, folder / "encamp.yaml"
        self.store = store or self.backend.store
        self.events = []
        self.backend.listener = self.events.append

    def run(self, work, backend=None):
        async def and_disconnect():
            try:
                return await work
            finally:
                await (backend or self.backend).disconnect()

        return asyncio.run(and_disconnect())

    def starting(self, text=WEB, undo_if_cancelled=False, **options):
        self.file.write_text(text)
        return self.backend.up(self.file, UpOptions(**options), undo_if_cancelled=undo_if_cancelled)

    def up(self, text=WEB, **options):
        return self.run(self.starting(text, **options))

    def execute(self, command):
        return self.run(self.backend.execute("shop", command))

    async def slow_up(self, **options):
        """Returns the task of an `up` that has got as far as the cloud."""
        self.cloud.fail("build", "machine", "slow")
        task = asyncio.create_task(self.starting(**options))
        while not (self.cloud.alive() or task.done()):  # noqa: ASYNC110 (the cloud may be on another thread)
            await asyncio.sleep(0.01)
        return task


@pytest.fixture(params=["in process", "through a server"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    if request.param == "in process":
        (tmp_path / "encamp").mkdir()
        (tmp_path / "encamp/config.yaml").write_text("providers: {lab: {type: memory, defaults: {ready: none}}}")
        cloud = MemoryCloud()
        provider = type("Quick", (provider_for(main=cloud),), {"pace": (0.01, 0.1), "grace": 0.1})
        place = Place(tmp_path, lambda: Service(tmp_path / "state", providers={"memory": provider}), cloud)
        yield place
        place.backend.close()
        return
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("ENCAMP_URL", server.url)
        monkeypatch.setenv("ENCAMP_TOKEN", server.caller("alice").token)
        yield Place(tmp_path, lambda: Remote(tmp_path / "state"), server.cloud, server.core.store)


def states(status):
    return {machine.name: machine.status for machine in status.machines}


def epoch(text):
    return datetime.fromisoformat(text).timestamp()


def test_each_command_changes_the_cloud_and_returns_what_it_left(place):
    first = place.up(ttl=3600)
    assert states(place.execute(Scale({"web": 2}, ["web-1"]))) == {"web-2": "ready", "web-3": "ready"}
    assert states(place.execute(Stop(["web-2"]))) == {"web-2": "stopped", "web-3": "ready"}
    assert place.execute(Start()).status == "ready"
    last = place.execute(Extend(600))
    assert epoch(last.expires) == epoch(first.expires) + 600
    assert last == place.backend.view("shop").status == place.run(place.backend.status("shop"))
    assert [host.name for host in place.backend.hosts("shop", ["all,!web-2"])] == ["web-3"]
    assert place.execute(Down()).status == "down"
    assert place.cloud.alive() == []


def test_the_listener_hears_what_is_stored(place):
    place.up()
    stored = [event for _, event in place.backend.events("shop")]
    assert [event.status for event in stored if not event.resource] == ["creating", "ready"]
    assert [event for event in place.events if event.level != "progress"] == stored


def test_a_scheduled_lease_can_be_moved_and_has_nothing_to_stop(place):
    assert place.up(LATER).status == "scheduled"
    moved = place.execute(Move("+5h"))
    assert epoch(moved.starts) == pytest.approx(time.time() + 5 * 3600, abs=600)
    assert epoch(moved.expires) == epoch(moved.starts) + 3600
    for command in (Stop(), Do("Backup")):
        with pytest.raises(InputError, match="shop has not started"):
            place.execute(command)
    assert place.cloud.alive() == []


def test_up_waits_for_a_lease_that_a_process_is_tethered_to(place):
    place.file.write_text(WEB + "lease: {start: +1s, for: 1h}\n")
    options = place.backend.tether(place.file, UpOptions())
    assert states(place.run(place.backend.up(place.file, options))) == {"web-1": "ready", "web-2": "ready"}
    place.backend.close()


@pytest.mark.parametrize(
    ("command", "error", "words"),
    [
        (Scale({"wbe": 1}), InputError, "no group with a `count`"),
        (Scale({"web": 1}, ["db-1"]), InputError, "--remove db-1"),
        (Stop(["wbe"]), NotFoundError, "wbe"),
        (Extend(60), InputError, "has no end to move"),
        (Move("+1h"), InputError, "is not scheduled"),
        (Do("Backup"), NotFoundError, "has no package"),
    ],
)
def test_a_refusal_has_the_same_class_and_words_and_stores_nothing(place, command, error, words):
    place.up()
    before = place.store.environments()
    with pytest.raises(error, match=words):
        place.execute(command)
    assert place.store.environments() == before


def test_an_unknown_name_is_an_error_to_all_but_down(place):
    with pytest.raises(NotFoundError, match="no environment called 'shop' is up"):
        place.execute(Start())
    with pytest.raises(NotFoundError):
        place.run(place.backend.status("shop"))
    assert place.run(place.backend.down("shop")).status == "down"


def test_queries_change_nothing(place):
    place.up(WEB + "outputs: {word: hello}")
    backend = place.backend

    def everything():
        (environment,) = place.store.environments()
        changes = place.cloud.count("create", "update", "delete")
        return environment, place.store.records(environment.id), place.store.events(environment.id), changes

    place.cloud.force(place.cloud.alive("machine")[0], None)
    before = everything()
    assert place.run(backend.status("shop")).status == "degraded"
    assert [each.status for each in place.run(backend.statuses())] == ["degraded"]
    assert len(place.run(backend.plan(place.file, UpOptions())).changes) == 1
    assert backend.name_of(place.file, None) == "shop"
    assert backend.view("shop").outputs == {"word": "hello"}
    assert "web-2" in backend.render("shop", "hosts")
    assert everything() == before


@pytest.mark.parametrize(("undo", "left"), [(True, "down"), (False, "interrupted")])
def test_cancelling_up_undoes_it_only_when_asked(place, undo, left):
    async def cancel():
        task = await place.slow_up(undo_if_cancelled=undo)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    place.run(cancel())
    assert place.run(place.backend.status("shop")).status == left
    assert bool(place.cloud.alive()) != undo


def test_a_second_command_waits_no_longer_than_it_was_told(place):
    async def contend():
        task = await place.slow_up()
        place.backend.lock_timeout = 0
        with pytest.raises(BusyError, match="shop is held by `encamp up`"):
            await place.backend.execute("shop", Down())
        task.cancel()
        await asyncio.wait([task])

    place.run(contend())
    assert place.cloud.alive()


SAMPLES = [
    Down(True),
    Scale({"web": 3}, ["web-1"]),
    Stop(["a"]),
    Start(),
    Extend(1.5),
    Move("now"),
    Do("B", "p", ["a"]),
]


@pytest.mark.parametrize("command", SAMPLES, ids=lambda command: command.action)
def test_a_command_comes_back_from_its_stored_form(command):
    body = bodies.BODIES[command.action]
    stored = body(**command.to_json()).model_dump_json()
    assert bodies.command_of(body.model_validate_json(stored)) == command


@pytest.mark.parametrize("command", all_commands().values(), ids=all_commands())
def test_a_command_declares_its_fields_as_a_frozen_dataclass(command):
    assert command.__dataclass_params__.frozen
    assert set(vars(command).get("__annotations__", ())) <= {each.name for each in dataclasses.fields(command)}


def test_a_client_loads_every_command_without_the_store():
    script = """
import sys, encamp.aio, encamp.client.remote, encamp.service.commands
encamp.service.commands.all_commands()
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "encamp.service.commands.scale" in loaded
    assert "sqlalchemy" not in loaded, "import the engine and the store inside `perform`"


def test_runs_of_one_file_find_its_retained_volume_again_but_never_share_it(place):
    place.file.write_text("name: shop\nvolumes: {data: {provider: lab, size: 1GiB, retain: true}}\n")

    def start():
        process = place.open()
        options = process.tether(place.file, UpOptions())
        place.run(process.up(place.file, options), process)
        return process, options.name

    def end(process, name):
        place.run(process.down(name), process)
        process.close()

    place.run(place.backend.up(place.file, UpOptions(name="shop-backup")))  # named as a run is, and none
    place.run(place.backend.down("shop-backup"))
    first, name = start()
    assert name != "shop-backup"
    place.run(first.down(name), first)
    second, other = start()  # the first is still alive, and may yet repeat its `down`
    assert other != name
    first.close()
    with closing(place.open()) as refused:  # it never gets as far as `up`
        assert refused.tether(place.file, UpOptions()).name == name
    for _ in range(2):
        later, its_name = start()
        end(later, its_name)
        assert its_name == name
    end(second, other)
    assert len(place.cloud.alive("volume")) == 3
