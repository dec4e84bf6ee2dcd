"""Rule 5: delete only what we made. Also what is retained, and what has expired."""

import pytest

from encamp.errors import InputError, OperationError, PermanentError
from encamp.model import Label
from encamp.testing._memory import MemoryProvider
from tests.engine.lab import HOUR

SITE = "networks: {net: {}}\nvolumes: {data: {retain: true}}\nmachines: {a: {networks: [net], volumes: [data]}}"


@pytest.mark.parametrize("external", ["true", "if-exists"])
def test_on_an_external_resource_we_own_only_our_links(lab, external):
    disk = lab.cloud.plant("volume", "data")
    lab.up(f"volumes: {{data: {{external: {external}}}}}\nmachines: {{a: {{volumes: [data]}}}}")
    assert lab.things()["attachments.a-data"].spec["needs"][1] == disk.id
    lab.down(purge=True)
    assert (lab.things(), disk.doomed) == ({}, False)


def test_a_missing_external_is_bad_input_and_a_missing_if_exists_is_ours(lab):
    with pytest.raises(InputError, match="there is no network 'net' to use"):
        lab.up("networks: {net: {external: true}}")
    lab.up("networks: {net: {external: if-exists}}")
    assert (list(lab.things()), lab.plan().changes) == (["networks.net"], [])
    lab.down()
    assert lab.things() == {}


@pytest.mark.parametrize("home", ["state", "another"])
def test_a_retained_volume_outlives_down_gc_and_abort_and_is_found_again_even_with_no_state(lab, home):
    lab.up(f"ttl: 1h\n{SITE}")
    kept = {"volumes.data": lab.ids()["volumes.data"]}
    lab.down()
    lab.wait(9 * HOUR)
    lab.gc(home)
    lab.cloud.fail("create", "attachment", PermanentError("400"), times=1)
    with pytest.raises(OperationError):
        lab.up(home=home)
    assert lab.ids() == kept
    lab.up(home=home)
    assert kept.items() < lab.ids().items()
    lab.run(lab.service(home).down("lab", purge=True))
    assert lab.things() == {}


def test_gc_lists_and_then_removes_its_own_once_expired(lab):
    lab.up("{ttl: 1h, machines: {a: {}}}")
    assert lab.gc().garbage == []
    lab.wait(HOUR)
    assert ([each.name for each in lab.gc(remove=False).garbage], len(lab.things())) == (["lab"], 1)
    assert ([each.removed for each in lab.gc().garbage], lab.things()) == ([True], {})


def test_only_its_own_store_calls_a_twin_an_orphan(lab):
    lab.cloud.weather.ignores_filters = True
    lab.up("machines: {a: {}}")
    ours, stranger = lab.things()["machines.a"], lab.cloud.plant("machine", "a", {Label.ENV: "lab"})
    orphan = lab.cloud.plant("machine", "twin", ours.labels)
    lab.wait(999 * HOUR)
    assert lab.gc("another").garbage == []
    lab.gc()
    assert (orphan.doomed, ours.doomed, stranger.doomed) == (True, False, False)


@pytest.mark.parametrize("relabels", [False, True])
def test_another_store_reaps_only_after_the_extended_end_and_a_grace_period(lab, relabels):
    lab.traits["relabels"] = relabels
    lab.up("{ttl: 1h, networks: {net: {}}, machines: {a: {networks: [net]}}}")
    for _ in range(2):
        lab.run(lab.service().extend("lab", 2 * HOUR))
    assert len(lab.cloud.alive("marker")) == (0 if relabels else 1)
    lab.wait(5.9 * HOUR)
    assert lab.gc("another").garbage == []
    lab.wait(0.2 * HOUR)
    lab.gc("another")
    assert lab.things() == {}


@pytest.mark.parametrize("relabels", [False, True])
def test_dropping_the_ttl_reaches_the_cloud(lab, relabels):
    lab.traits["relabels"] = relabels
    lab.up("{ttl: 1h, machines: {a: {}}}")
    lab.up("machines: {a: {}}")
    lab.wait(999 * HOUR)
    assert (lab.gc("another").garbage, len(lab.cloud.alive("marker"))) == ([], 0 if relabels else 1)


def test_a_lost_marker_comes_back_on_up(lab):
    lab.up("{ttl: 1h, machines: {a: {}}}")
    lab.run(lab.service().extend("lab", HOUR))
    lab.cloud.force(lab.cloud.alive("marker")[0], None)
    lab.up()
    assert len(lab.cloud.alive("marker")) == 1


@pytest.mark.parametrize("lag", [3, 6, 9])
def test_down_by_id_needs_no_state_and_outwaits_late_listings(lab, lag):
    lab.cloud.weather.ignores_filters = True
    other = lab.up("machines: {other: {}}", name="other")
    status = lab.up(SITE)
    lab.cloud.weather.lag = lag
    lab.run(lab.service("empty").down_by_id(status.id, "main", lab.folder))
    assert set(lab.things()) == {"volumes.data", "machines.other"}
    lab.run(lab.service("empty").down_by_id(status.id, "main", lab.folder, purge=True))
    assert lab.ids() == {"machines.other": other.machines[0].id}


def test_down_by_id_deletes_all_it_can_before_it_fails(lab):
    status = lab.up("{networks: {net: {}}, machines: {a: {}, b: {}}}")
    lab.cloud.fail("delete", "machines.a", PermanentError("403 locked"))
    with pytest.raises(OperationError, match="403 locked"):
        lab.run(lab.service("empty").down_by_id(status.id, "main", lab.folder))
    assert list(lab.things()) == ["machines.a"]


def test_down_by_id_outlasts_a_short_listing_on_a_cloud_that_never_lags(lab, monkeypatch):
    monkeypatch.setattr(MemoryProvider, "grace", 0.0)
    status = lab.up("machines: {db: {}}")
    lab.things()["machines.db"].hidden = 1
    lab.run(lab.service("new").erase(status.id, "main", lab.folder, purge=False))
    assert lab.things() == {}
