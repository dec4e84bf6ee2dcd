"""Rule 14: a state may be a copy, an old backup or new, so what it does not know is somebody else's."""

import asyncio

import pytest

from encamp.errors import InputError, OperationError, PermanentError, TransientError
from encamp.model import Label
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend
from encamp.service.options import UpOptions
from encamp.text import timestamp
from tests.engine.lab import HOUR

SITE = "{volumes: {data: {}}, machines: {db: {volumes: [data]}}}"
RETAINING = "{volumes: {data: {retain: true}}, machines: {db: {volumes: [data]}}}"


@pytest.mark.parametrize("known", [False, True])
def test_gc_from_a_copy_leaves_what_the_original_has_made_since(lab, known):
    if known:
        lab.up("machines: {first: {}}", ttl=4 * HOUR)
    lab.copy("state", "copy")
    status = lab.up(SITE, ttl=4 * HOUR)
    before = lab.ids()
    assert (lab.gc("copy").garbage, lab.ids()) == ([], before)
    assert f"`encamp down --id {status.id} --provider main`" in lab.warnings()
    lab.wait(6 * HOUR)
    lab.gc("copy")
    assert lab.things() == {}


@pytest.mark.parametrize("relabels", [False, True])
@pytest.mark.parametrize("lease", [False, True])
def test_a_backup_from_before_an_extension_goes_by_the_clouds_end(lab, relabels, lease):
    lab.traits["relabels"] = relabels
    lab.up(f"{{{'lease: {for: 1h}' if lease else 'ttl: 1h'}, {SITE[1:]}")
    lab.copy("state", "backup")
    end = lab.execute(Extend(48 * HOUR)).expires
    before = lab.ids()
    lab.wait(3 * HOUR)
    for thing in lab.things().values():
        thing.hidden = 1
    assert lab.gc("backup", remove=False).garbage == []
    assert (lab.gc("backup").garbage, lab.ids()) == ([], before)
    assert timestamp(lab.service("backup").stored("lab").expires) == end
    lab.wait(47 * HOUR)
    lab.gc("backup")
    assert lab.things() == {}


def test_a_backup_from_before_the_first_resource_goes_by_the_clouds_end(lab):
    lab.up("machines: {web: {count: 0}}", ttl=HOUR)
    lab.copy("state", "backup")
    lab.up(SITE, ttl=48 * HOUR)
    before = lab.ids()
    lab.wait(3 * HOUR)
    assert (lab.gc("backup").garbage, lab.ids()) == ([], before)


def test_an_end_that_this_state_has_brought_forward_holds_although_labels_cannot_change(lab):
    lab.up(SITE, ttl=48 * HOUR)
    lab.up(ttl=HOUR)
    lab.wait(HOUR)
    assert ([each.removed for each in lab.gc().garbage], lab.things()) == ([True], {})


def test_nothing_expires_while_the_cloud_cannot_be_asked_for_its_end(lab):
    lab.up(SITE, ttl=HOUR)
    lab.wait(HOUR)
    lab.cloud.fail("observe", "marker", PermanentError("403"))
    assert "cannot tell whether lab has been extended" in lab.gc().garbage[0].error
    assert len(lab.things()) == 3


@pytest.mark.parametrize("short_listings", [0, 1])
def test_a_backup_from_before_a_raised_count_adopts_what_it_does_not_know(lab, short_listings):
    file = "{networks: {net: {}}, volumes: {data: {}}, machines: {db: {count: %d, networks: [net], volumes: [data]}}}"
    lab.up(file % 1)
    lab.copy("state", "backup")
    lab.up(file % 2)
    before, changes = lab.ids(), lab.changes()
    lab.things()["machines.db-2"].hidden = short_listings
    assert lab.up(home="backup").status == "ready"
    assert (lab.ids(), lab.changes()) == (before, changes)
    assert f"adopted {before['machines.db-2']}" in lab.warnings()
    lab.run(lab.service("backup").down("lab"))
    assert lab.things() == {}


def test_what_has_no_record_and_is_not_wanted_is_named_in_a_refusal(lab):
    lab.up("machines: {db: {count: 1}}")
    lab.copy("state", "backup")
    lab.execute(Scale({"db": 2}))
    before = lab.ids()
    with pytest.raises(InputError, match=rf"machines\.db-2 \({before['machines.db-2']}\) belongs to this environment"):
        lab.up(home="backup")
    lab.execute(Scale({"db": 2}), home="backup")
    assert (lab.up(home="backup").status, lab.ids()) == ("ready", before)


def test_a_backup_from_before_a_replacement_takes_the_new_machine(lab):
    lab.up(SITE)
    lab.copy("state", "backup")
    lab.up(replace=["db"])
    before = lab.ids()
    assert (lab.up(home="backup").machines[0].id, lab.ids()) == (before["machines.db"], before)


def test_a_state_whose_create_went_unanswered_takes_the_machine_that_its_backup_has_made_since(lab):
    file = "{on_failure: keep, machines: {db: {count: %d}}}"
    lab.up(file % 1)
    lab.copy("state", "backup")
    lab.cloud.fail("create", "machines.db-2", TransientError("503"))
    with pytest.raises(OperationError):
        lab.up(file % 2)
    lab.cloud.mishaps.clear()
    lab.up(home="backup")
    before = lab.ids()
    assert (lab.up().status, lab.ids(), lab.cloud.twins) == ("ready", before, [])


def test_two_that_stand_for_one_machine_go_only_when_it_is_named(lab):
    lab.up("machines: {db: {}}")
    other = lab.cloud.plant("machine", "db", lab.things()["machines.db"].labels | {Label.TOKEN: "x"}, foreign=False)
    with pytest.raises(InputError, match=r"`encamp up --replace machines\.db` removes it"):
        lab.up()
    lab.up(replace=["machines.db"])
    assert (other.doomed, list(lab.things())) == (True, ["machines.db"])


@pytest.mark.parametrize("short_listings", [0, 1])
def test_down_from_a_backup_removes_kinds_that_it_never_heard_of(lab, short_listings):
    lab.up("machines: {db: {}}")
    lab.copy("state", "backup")
    lab.up(SITE)
    lab.things()["volumes.data"].hidden = short_listings
    assert (lab.run(lab.service("backup").down("lab")).status, lab.things()) == ("down", {})


def test_a_second_state_neither_takes_nor_purges_the_firsts_live_volume(lab):
    first = lab.up(RETAINING)
    before = lab.ids()
    lab.up(home="second")
    assert f"in use by {first.id}" in lab.warnings()
    lab.run(lab.service("second").down("lab", purge=True))
    assert lab.ids() == before


def test_a_retained_volume_that_another_state_has_taken_is_left_to_that(lab):
    lab.up(RETAINING)
    lab.down()
    second = lab.up(home="second")
    before = lab.ids()
    with pytest.raises(InputError, match=f"{second.id}, an environment of this name from another state, is using it"):
        lab.up()
    with pytest.raises(OperationError, match=second.id):
        lab.down(purge=True)
    assert lab.ids() == before
    lab.run(lab.service("second").down("lab"))
    assert (lab.down(purge=True).status, lab.things()) == ("down", {})


def _start_run(lab):
    """As `encamp run` starts, in a process of its own."""
    service = lab.new_service("state")
    options = service.tether(lab.folder, UpOptions())
    lab.run(service.up(lab.folder, options))
    return service, options.name


def _end_run(lab, service, name):
    lab.run(service.down(name))
    lab.run(service.aclose())


def test_runs_of_one_file_find_its_retained_volume_again_unless_it_is_in_use(lab):
    lab.write(RETAINING)
    for _ in range(3):
        _end_run(lab, *_start_run(lab))
    assert len(lab.cloud.alive("volume")) == 1
    together = [_start_run(lab), _start_run(lab)]
    assert len({link.spec["needs"][1] for link in lab.cloud.alive("attachment")}) == 2
    for run in together:
        _end_run(lab, *run)


def test_only_the_original_state_can_know_that_a_run_has_died(lab):
    lab.write(SITE)
    service, _ = _start_run(lab)
    lab.copy("state", "copy")
    assert (lab.gc("copy").garbage, lab.gc().garbage, len(lab.things())) == ([], [], 3)
    lab.run(service.aclose())
    assert ([each.removed for each in lab.gc().garbage], lab.things()) == ([True], {})


@pytest.fixture(params=["defaults: {provider: memory}\nmachines: {db: {%s}}", "machines: {db: {provider: memory, %s}}"])
def elsewhere(lab, request):
    """An environment on a provider that the file uses and does not declare."""
    (lab.folder / "encamp.yaml").write_text("name: lab\nttl: 1h\n" + request.param % "ready: none")
    return lab.up()


@pytest.mark.parametrize("empty_file", [False, True])
def test_a_new_state_never_says_down_of_what_is_running(lab, elsewhere, empty_file):
    if empty_file:
        (lab.folder / "new").mkdir()
        (lab.folder / "new" / "state.db").touch()
    with pytest.raises(OperationError, match=f"run `encamp down --id {elsewhere.id} --provider memory`"):
        lab.run(lab.service("new").confirm_down("lab", lab.folder))
    lab.run(lab.service("new").confirm_down("other", lab.folder))
    assert "nothing of other is on local and memory" in lab.warnings().replace(", ", " and ")
    lab.cloud.fail("observe", "machine", PermanentError("401"))
    with pytest.raises(OperationError, match="cannot tell whether it runs on memory: 401"):
        lab.run(lab.service("new").confirm_down("other", lab.folder))


def test_gc_from_a_new_state_looks_where_the_file_makes_machines(lab, elsewhere):
    lab.wait(3 * HOUR)
    collection = lab.run(lab.service("new").collect(lab.folder, None, remove=True))
    assert (collection.providers, lab.things()) == (["local", "memory"], {})


def test_an_adopted_link_is_not_forced_since_it_may_hold_another_volume_than_the_recorded_one(lab):
    lab.up(SITE)
    lab.copy("state", "backup")
    lab.up(replace=["db", "data"])
    things = lab.things()
    things["machines.db"].hidden = things["volumes.data"].hidden = 100
    things["attachments.db-data"].busy = True
    with pytest.raises(OperationError, match="unmount it first"):
        lab.up(home="backup")
    assert not lab.cloud.count("force")


def test_down_from_a_backup_that_has_no_resources_still_looks(lab):
    lab.up("machines: {db: {count: 0}}")
    lab.copy("state", "backup")
    lab.execute(Scale({"db": 1}))
    assert (lab.run(lab.service("backup").down("lab")).status, lab.things()) == ("down", {})


@pytest.fixture
def taken_before_it_was_recorded(lab):
    """The first state never heard that its retained volume was made, and a second state has since used it."""
    lab.cloud.fail("create", "volume", "hang")
    lab.cloud.fail("create", "machine", TransientError("429", refused=True))
    with pytest.raises(TimeoutError):
        lab.run(asyncio.wait_for(lab.starting(RETAINING), 1))
    lab.cloud.mishaps.clear()
    second = lab.up(home="second")
    (volume,) = lab.cloud.alive("volume")
    return second, volume


def test_a_retained_volume_whose_create_was_unanswered_is_left_to_its_user(lab, taken_before_it_was_recorded):
    second, volume = taken_before_it_was_recorded
    with pytest.raises(InputError, match=second.id):
        lab.up()
    with pytest.raises(OperationError, match=second.id):
        lab.down(purge=True)
    assert not lab.times("delete", volume.key)


def test_abort_keeps_a_retained_volume_that_an_earlier_command_may_have_made(lab, taken_before_it_was_recorded):
    _, volume = taken_before_it_was_recorded
    lab.run(lab.service("second").down("lab"))
    lab.cloud.fail("build", "machine", "fail")
    with pytest.raises(OperationError, match="but what was retained"):
        lab.up()
    assert lab.cloud.alive() == [volume]


def test_an_adopted_machine_is_checked_as_a_new_one_would_be(lab):
    lab.up("machines: {web: {count: 1}}")
    lab.copy("state", "backup")
    lab.up("machines: {web: {count: 2}}")
    status = lab.up(home="backup")
    assert lab.service("backup").store.records(status.id)["machines.web-2"].resolved == {"image_id": "image-1"}


def test_extend_says_what_it_comes_too_late_for(lab):
    lab.traits["relabels"] = True
    lab.up("machines: {db: {}, web: {}}", ttl=HOUR)
    lab.cloud.force(lab.things()["machines.db"], None)
    lab.execute(Extend(HOUR))
    assert "machines.db is gone already" in lab.warnings()
    assert "machines.web" not in lab.warnings()
