"""What spares `down` calls and pauses, without costing it its proof."""

import pytest

from encamp.errors import PermanentError
from encamp.service.due import EndLease
from encamp.testing._memory import MemoryProvider
from tests.engine.lab import HOUR


@pytest.fixture
def indexed(monkeypatch):
    async def labelled_ids(self, labels):
        def read(at):
            return [each.id for each in self.cloud.alive(at=at) if labels.items() <= each.labels.items()]

        return await self.cloud.call("index", "", "index", read)

    monkeypatch.setattr(MemoryProvider, "labelled_ids", labelled_ids)


def test_with_an_index_down_lists_only_the_kinds_that_it_has_made(lab, indexed):
    lab.cloud.weather.latency = 0.01
    lab.up("machines: {web: {}}")
    lab.cloud.calls.clear()
    lab.down()
    assert (set(lab.cloud.count("observe")), lab.things()) == ({"machine"}, {})


@pytest.mark.parametrize("may_read_index", [True, False])
def test_with_an_index_down_from_a_backup_still_finds_a_kind_that_was_made_since(lab, indexed, may_read_index):
    lab.up("machines: {web: {}}")
    lab.copy("state", "backup")
    lab.up("{volumes: {data: {}}, machines: {web: {}}}")
    if not may_read_index:
        lab.cloud.fail("index", "index", PermanentError("403 Forbidden"))
    lab.run(lab.service("backup").down("lab"))
    assert lab.things() == {}


def test_a_final_delete_of_what_was_seen_needs_no_further_look(lab):
    lab.traits["deletes_at_once"] = True
    lab.up("machines: {web: {count: 3}}")
    lab.cloud.calls.clear()
    lab.down()
    assert (lab.cloud.count("get").total(), lab.things()) == (0, {})


def test_a_final_delete_of_what_was_never_seen_proves_nothing(lab):
    lab.traits["deletes_at_once"] = True
    lab.cloud.weather.id_lag = 200
    lab.up("networks: {net: {}}")
    lab.down()
    assert lab.things() == {}


def test_the_end_of_a_lease_does_not_wait_for_the_pace_of_listings(lab):
    lab.up("{lease: {for: 1h}, machines: {web: {}}}")
    lab.wait(HOUR + 1)
    lab.status()
    asked = lab.time()
    lab.execute(EndLease())
    [began] = [event.time for event in lab.events if (event.resource, event.status) == ("", "deleting")]
    assert began - asked < MemoryProvider.pace[0]
