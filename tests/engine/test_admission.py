"""Rule 1: admit first."""

import asyncio

import pytest

from encamp.errors import InputError, NoCapacityError


def test_one_bad_name_among_good_ones_creates_and_stores_nothing(lab):
    with pytest.raises(InputError, match=r"encamp.yaml:\d+: machines.bad.image: there is no image 'nope'"):
        lab.up("{networks: {net: {}}, machines: {good: {count: 10}, bad: {image: nope}}}")
    assert (lab.changes(), lab.service().store.environments()) == (0, [])


def test_plan_changes_and_stores_nothing_and_asks_about_an_image_once(lab):
    assert [change.action for change in lab.plan("machines: {web: {count: 5}}").changes] == ["create"] * 5
    assert (lab.changes(), lab.service().store.environments(), len(lab.times("check", "linux"))) == (0, [], 1)


@pytest.mark.parametrize("quota", [0, 1, 4, 6])
def test_only_those_that_do_not_fit_fall_back(lab, quota):
    lab.cloud.quota, lab.spare.quota = quota, 7 - quota
    status = lab.up("machines: {web: {count: 7, fallback: [{provider: spare}]}}")
    assert sorted(machine.provider for machine in status.machines) == ["main"] * quota + ["spare"] * (7 - quota)


def test_asking_for_room_does_not_grow_with_the_number_that_fall_back(lab):
    lab.cloud.quota = 10
    lab.plan("machines: {web: {count: 64, fallback: [{provider: spare}]}}")
    assert lab.cloud.count("admit").total() <= 8


def test_it_waits_for_room_holding_nothing(lab):
    lab.cloud.quota = 2
    lab.up("machines: {big: {count: 2}}", name="first")

    async def make_room():
        await asyncio.sleep(200)
        assert len(lab.cloud.alive()) == 2
        await lab.service().down("first")

    status, _ = lab.run(lab.starting("{networks: {net: {}}, machines: {web: {networks: [net]}}}"), make_room())
    assert (status.status, set(lab.things())) == ("ready", {"networks.net", "machines.web"})


def test_the_wait_for_room_ends_at_its_deadline(lab):
    lab.cloud.quota = 1
    lab.up("machines: {big: {}}", name="first")
    before = lab.time()
    with pytest.raises(NoCapacityError, match="Try again later"):
        lab.up("{capacity_wait: 2m, machines: {web: {}}}")
    assert lab.time() - before == pytest.approx(120, abs=1)


def test_what_can_never_fit_exits_3_at_once_even_if_the_rest_could_wait(lab):
    lab.cloud.quota, lab.spare.quota = 1, 1
    lab.up("machines: {big: {}}", name="first")
    before, changes = lab.time(), lab.changes()
    with pytest.raises(NoCapacityError, match=r"(?s)no room on spare.*never fit") as raised:
        lab.up("machines: {a: {}, b: {count: 2, provider: spare}}")
    assert (raised.value.exit_code, lab.changes()) == (3, changes)
    assert lab.time() - before < 1


def test_a_replacement_takes_the_room_of_what_it_replaces(lab):
    lab.cloud.quota = 1
    before = lab.up("machines: {web: {}}").machines[0].id
    assert lab.up(replace=["web"]).machines[0].id != before


@pytest.mark.parametrize("mishap", [("create", NoCapacityError("full")), ("build", "full")])
def test_a_fallback_taken_while_creating_is_remembered_until_reset(lab, mishap):
    lab.cloud.fail(mishap[0], "machines.web", mishap[1], times=1)
    lab.up("machines: {web: {fallback: [{provider: spare}]}}")
    assert (lab.things(), list(lab.things(lab.spare))) == ({}, ["machines.web"])
    assert (lab.plan().changes, lab.plan().overrides) == ([], ["fallback 1 for web"])
    lab.up(reset=True, replace=["web"])
    assert (list(lab.things()), lab.things(lab.spare)) == (["machines.web"], {})


def test_a_fallback_resolves_its_names_on_its_own_provider(lab):
    lab.cloud.room, lab.spare.images = 0, {"linux": "spare-image"}
    lab.up("machines: {web: {fallback: [{provider: spare}]}}")
    assert lab.things(lab.spare)["machines.web"].spec["image_id"] == "spare-image"


def test_running_out_of_room_halfway_exits_3_and_leaves_nothing(lab):
    lab.cloud.room = 2
    with pytest.raises(NoCapacityError, match="Nothing is left"):
        lab.up("machines: {web: {count: 3}}")
    assert lab.things() == {}
