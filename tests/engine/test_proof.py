"""Rule 14: only the same cloud, asked for its id, can say that something is gone."""

import dataclasses
import math

import pytest

from encamp.errors import InputError, OperationError, PermanentError, TransientError
from encamp.model import Label
from encamp.provider import Kind
from encamp.store.store import Batch
from encamp.testing._cloud import MemoryCloud

SITE = "{networks: {net: {}}, volumes: {data: {}}, machines: {db: {networks: [net], volumes: [data]}}}"
KEYS = ["networks.net", "volumes.data", "machines.db", "attachments.db-data"]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("listings", [1, math.inf])
def test_what_a_listing_leaves_out_is_neither_replaced_nor_twinned_nor_left_running(lab, key, listings):
    lab.up(SITE)
    lab.wait(600)
    before, changes = lab.ids(), lab.changes()
    for command in (lab.status, lab.up):
        lab.things()[key].hidden = listings
        assert command().status == "ready"
    assert (lab.ids(), lab.changes()) == (before, changes)
    lab.things()[key].hidden = listings
    assert (lab.down().status, lab.things()) == ("down", {})


def test_only_what_a_listing_left_out_is_asked_for_by_id(lab):
    lab.up("machines: {web: {count: 20}}")
    lab.things()["machines.web-7"].hidden = 1
    lab.up()
    assert [call.key for call in lab.cloud.calls if call.verb == "get"] == ["machines.web-7"]


def test_a_cloud_that_cannot_tell_by_id_keeps_its_record(lab):
    lab.up(SITE)
    before = lab.ids()
    lab.things()["machines.db"].hidden = math.inf
    lab.cloud.fail("get", "machine", TransientError("the cell is down"))
    with pytest.raises(OperationError, match="the cell is down"):
        lab.up()
    assert lab.ids() == before
    with pytest.raises(OperationError, match="the cell is down"):
        lab.down()
    lab.cloud.mishaps.clear()
    assert (lab.down().status, lab.things()) == ("down", {})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("id_lag", [0, 60])
def test_listings_that_lag_by_a_minute_make_no_twin_and_hide_nothing_from_down(lab, id_lag, seed):
    lab.cloud = MemoryCloud(lab.time, seed=seed)
    lab.cloud.weather.lag, lab.cloud.weather.id_lag, lab.cloud.weather.build = 60, id_lag, 4
    assert lab.up(SITE).status == "ready"
    assert lab.cloud.count("create").total() == len(KEYS)
    assert (lab.down().status, lab.things()) == ("down", {})


def test_an_id_that_was_never_seen_gets_minutes_and_a_delete(lab):
    lab.cloud.weather.id_lag = 1e9
    lab.up("volumes: {data: {}}")
    started = lab.time()
    lab.down()
    assert lab.times("delete", "volumes.data")
    assert lab.time() - started > 240


def test_what_was_seen_and_is_gone_by_id_is_made_again_without_those_minutes(lab):
    lab.up("volumes: {data: {}}")
    lab.cloud.force(lab.things()["volumes.data"], None)
    started = lab.time()
    assert (lab.up().status, list(lab.things())) == ("ready", ["volumes.data"])
    assert lab.time() - started < 30
    assert not lab.times("delete", "volumes.data"), "an `up` has no consent to delete it, had it been there"


def test_an_id_that_has_passed_to_somebody_else_is_not_deleted(lab):
    lab.up("machines: {db: {}}")
    thing = lab.things()["machines.db"]
    thing.labels.update({Label.TOKEN: "theirs", Label.ID: "another"})
    assert (lab.down().status, thing.doomed) == ("down", False)


def test_questions_by_id_are_gathered_where_the_cloud_takes_many(lab):
    batches = []

    async def observe_many_by_id(kind, requests):
        batches.append(len(requests))
        return []

    lab.traits.update(id_batch=8, observe_many_by_id=observe_many_by_id, delete_batch=20)
    lab.up("machines: {web: {count: 20}}")
    assert (lab.down().status, lab.things(), batches) == ("down", {}, [8, 8, 4])


def _reach_instead(lab, cloud):
    """As editing `region_name` in clouds.yaml does: the same options lead elsewhere."""
    lab.service().clouds.catalog.provider_class("memory").clouds["main"] = cloud


def _as_released(lab):
    store = lab.service().store
    environment = lab.service().stored("lab")
    records = {key: dataclasses.replace(each, identity="") for key, each in store.records(environment.id).items()}
    store.write(environment, Batch(records=records))


@pytest.mark.parametrize("released", [False, True])
def test_another_region_cannot_say_that_anything_is_gone(lab, released):
    lab.up(SITE)
    if released:
        _as_released(lab)
        lab.up()  # which sees them, and so learns where they are
    before = lab.ids()
    _reach_instead(lab, lab.spare)
    for command in (lab.up, lab.down):
        with pytest.raises(OperationError, match=f"made in {lab.cloud.identity}, .* reaches {lab.spare.identity}"):
            command()
    assert (lab.ids(), lab.things(lab.spare)) == (before, {})
    _reach_instead(lab, lab.cloud)
    assert (lab.down().status, lab.things()) == ("down", {})


def test_a_record_that_does_not_know_its_region_says_where_it_was_sought(lab):
    status = lab.up("machines: {db: {}}")
    _as_released(lab)
    _reach_instead(lab, lab.spare)
    lab.down()
    assert f"not in {lab.spare.identity}. If it was made elsewhere, `encamp down --id {status.id}" in lab.warnings()


@pytest.mark.parametrize("released", [False, True])
def test_another_way_into_the_same_account_replaces_nothing(lab, released):
    lab.spare = lab.cloud
    lab.up(SITE)
    if released:
        _as_released(lab)
    changes = lab.changes()
    other_profile = "{providers: {main: {type: memory, cloud: spare}}, " + SITE[1:]
    assert lab.plan(other_profile).changes == []
    assert (lab.up().status, lab.changes()) == ("ready", changes)
    _reach_instead(lab, None)  # the first profile is gone
    assert (lab.down().status, lab.things()) == ("down", {})


def test_another_account_is_another_provider(lab):
    lab.up(SITE)
    with pytest.raises(InputError, match=r"machines\.db: db must be replaced \(its provider changed\)"):
        lab.up("{providers: {main: {type: memory, cloud: spare}}, " + SITE[1:])


def test_one_environments_listing_does_not_fail_its_neighbours(lab):
    async def observe(kind, query):
        if any(request.labels[Label.ENV] == "bad" for request in query.expected):
            raise PermanentError("it is in another account")
        return await super(type(kind), kind).observe(query)

    lab.write("machines: {db: {}}")
    for name in ("bad", "good", "fine"):
        lab.up(name=name)
    lab.service().clouds.catalog.provider_class("memory").kinds["machine"].observe = observe
    statuses = lab.run(lab.service().statuses())
    assert {each.name: each.status for each in statuses} == {"bad": "unknown", "good": "ready", "fine": "ready"}


def test_a_find_that_knows_only_external_specs_does_not_stop_down(lab):
    async def find(self, request):
        return request.spec["only an external one has this"]

    lab.traits.update(observe_by_id=Kind.observe_by_id, find=find)
    lab.up(SITE)
    assert (lab.down().status, lab.ids()) == ("down", {})


@pytest.mark.parametrize("key", KEYS)
def test_a_kind_that_cannot_be_asked_by_id_is_asked_through_find(lab, key):
    lab.traits["observe_by_id"] = Kind.observe_by_id
    lab.up(SITE)
    lab.wait(600)
    before = lab.ids()
    lab.things()[key].hidden = 1
    assert (lab.up().status, lab.ids()) == ("ready", before)
