"""A later `up`: drift, edits, consent, pins and overrides."""

import pytest

from encamp.errors import InputError, OperationError
from encamp.model import Phase
from tests.engine.lab import HOUR

SITE = """
    networks: {net: {cidr: 10.0.0.0/24}}
    volumes: {data: {size: 1GiB}}
    machines: {db: {networks: [net], volumes: [data]}, web: {}}
"""


def renewed(lab, before):
    after = lab.ids()
    assert after.keys() == before.keys()
    return {key for key in after if after[key] != before[key]}


def test_a_second_up_makes_no_changing_call(lab):
    first = lab.up(f"    ttl: 1h{SITE}")
    changes = lab.changes()
    lab.wait(600)
    assert (lab.up(), lab.changes()) == (first, changes)


@pytest.mark.parametrize("phase", [None, Phase.FAILED])
def test_a_machine_lost_behind_our_back_shows_in_status_and_comes_back_with_its_parts(lab, phase):
    lab.up(SITE)
    before = lab.ids()
    lab.cloud.force(lab.things()["machines.db"], phase)
    status = lab.status()
    assert (status.status, status.machines[0].status) == ("degraded", phase or "missing")
    assert lab.up(replace=["db"] if phase else []).status == "ready"
    assert renewed(lab, before) == {"machines.db", "attachments.db-data"}


def test_what_leaves_the_file_goes(lab):
    lab.up(SITE)
    web = lab.ids()["machines.web"]
    lab.up("machines: {web: {}}")
    assert lab.ids() == {"machines.web": web}


def test_a_volume_moves_between_machines_and_grows_in_place(lab):
    lab.up(SITE)
    before = lab.ids()
    del before["attachments.db-data"]
    lab.up(SITE.replace(", volumes: [data]}, web: {}", "}, web: {volumes: [data]}").replace("1GiB", "2GiB"))
    assert lab.ids().keys() - before.keys() == {"attachments.web-data"}
    assert before.items() < lab.ids().items()
    assert lab.things()["volumes.data"].spec["size"] == 2 * 2**30


@pytest.mark.parametrize(
    ("old", "new", "cascade"), [("db: {", "db: {image: other, ", set()), ("10.0.0.0", "10.1.0.0", {"networks.net"})]
)
def test_replacing_a_healthy_machine_takes_consent_however_it_comes_about(lab, old, new, cascade):
    lab.up(SITE)
    before, changes = lab.ids(), lab.changes()
    with pytest.raises(InputError, match="encamp up --replace db"):
        lab.up(SITE.replace(old, new))
    assert (lab.changes(), lab.plan().needs_replace) == (changes, ["machines.db"])
    lab.up(replace=["db"])
    assert renewed(lab, before) == {"machines.db", "attachments.db-data", *cascade}


def test_a_machine_is_not_replaced_unasked_when_a_value_it_names_changes(lab):
    lab.up("machines: {db: {}, web: {environment: {DB: '${machines.db.address}'}}}")
    before = lab.ids()
    lab.up(replace=["db"])
    assert renewed(lab, before) == {"machines.db"}
    assert [event.resource for event in lab.events if event.status == "stale"] == ["machines.web"]


def test_a_name_stays_resolved_until_a_replacement_is_asked_for(lab):
    lab.up("machines: {web: {count: 1}}")
    lab.cloud.images = {"linux": "image-3", "retired": "image-1"}
    lab.up("machines: {web: {count: 2}}")
    assert [thing.spec["image_id"] for thing in lab.things().values()] == ["image-1", "image-1"]
    lab.up(replace=["web-2"])
    assert [thing.spec["image_id"] for thing in lab.things().values()] == ["image-1", "image-3"]


@pytest.mark.parametrize(("count", "reset", "left"), [(2, False, [2, 3, 4]), (2, True, [1, 2]), (1, False, [1])])
def test_a_scale_holds_until_the_count_changes_or_a_reset(lab, count, reset, left):
    lab.up("machines: {web: {count: 2}}")
    lab.run(lab.service().scale("lab", {"web": 3}, ["web-1"]))
    lab.up(f"machines: {{web: {{count: {count}}}}}", reset=reset)
    assert sorted(lab.things()) == [f"machines.web-{index}" for index in left]


def test_a_variable_is_remembered_until_the_file_changes_it(lab):
    file = "{vars: {n: %s}, machines: {web: {count: '${vars.n}'}}}"
    lab.up(file % 1, variables={"n": 3})
    assert (len(lab.up().machines), lab.plan().overrides) == (3, ["--var n=3"])
    assert (len(lab.up(file % 2).machines), lab.plan().overrides) == (2, [])


def test_a_stop_holds_through_up_until_start(lab):
    lab.cloud.weather.lag = 5
    lab.up(SITE)
    before, db = lab.ids(), lab.things()["machines.db"]
    lab.run(lab.service().stop("lab", ["db"]))
    assert (lab.up().status, db.phase(lab.time())) == ("stopped", Phase.STOPPED)
    assert (lab.run(lab.service().start("lab")).status, db.phase(lab.time())) == ("ready", Phase.READY)
    assert lab.ids() == before


def test_a_machine_that_leaves_the_file_stays_whole_until_the_rest_is_ready(lab):
    lab.up(SITE)
    before = lab.ids()
    lab.cloud.fail("build", "machines.new", "fail")
    with pytest.raises(OperationError):
        lab.up("machines: {new: {}}")
    assert (lab.ids(), lab.status().status) == (before, "ready")


def test_a_renamed_machine_hands_its_volume_over(lab):
    lab.up(SITE)
    lab.up(SITE.replace("db:", "store:"))
    assert lab.times("delete", "attachments.db-data") <= lab.times("create", "attachments.store-data")
    assert lab.cloud.count("create")["volume"] == 1


@pytest.mark.parametrize("relabels", [True, False])
def test_a_retain_that_is_added_later_reaches_the_cloud_or_says_that_it_cannot(lab, relabels):
    lab.traits["relabels"] = relabels
    lab.up("{ttl: 1h, volumes: {data: {}}}")
    lab.up("{ttl: 1h, volumes: {data: {retain: true}}}")
    lab.down()
    lab.wait(3 * HOUR)
    lab.gc("elsewhere")
    warned = any("`retain`" in event.message for event in lab.events if event.level == "warning")
    assert ("volumes.data" in lab.things(), warned) == (relabels, not relabels)


def test_a_reset_of_a_ttl_goes_back_to_the_default_and_not_to_no_end(lab):
    lab.up(SITE, ttl=HOUR, default_ttl=4 * HOUR)
    lab.up(reset=True, default_ttl=4 * HOUR)
    assert lab.service().stored("lab").expires == pytest.approx(lab.time() + 4 * HOUR, abs=60)
