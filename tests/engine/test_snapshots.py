"""Snapshots and partitions beside kills, other commands and other states."""

import asyncio

import pytest

from encamp.errors import InputError, NoCapacityError, OperationError, PermanentError
from encamp.model import Phase
from encamp.service.commands.partition import Heal, Partition
from encamp.service.commands.power import Pause, Reboot, Stop
from encamp.service.commands.scale import Scale
from encamp.service.commands.schedule import Extend
from encamp.service.commands.snapshot import Delete, Restore, Save
from tests.engine.lab import HOUR
from tests.engine.logins import logins

FILE = "{ttl: 4h, volumes: {data: {}}, machines: {db: {volumes: [data]}, web: {count: 1}}}"
HELD = ("machines.db", "machines.web-1", "volumes.data")


def write(lab, contents):
    for key in HELD:
        lab.things()[key].contents = contents


def contents(lab):
    return {lab.things()[key].contents for key in HELD}


def save(lab, text=FILE, **weather):
    vars(lab.cloud.weather).update(weather)
    lab.up(text)
    lab.wait(60)
    write(lab, "saved")
    lab.execute(Save())
    write(lab, "later")


def interrupt(lab, work, verb, subject):
    """Cancels `work` while such a call is unanswered."""
    lab.cloud.fail(verb, subject, "hang", 1)
    mishap = lab.cloud.mishaps[-1]

    async def cancelled():
        task = asyncio.ensure_future(work)
        while mishap.times and not task.done():  # noqa: ASYNC110 (on virtual time)
            await asyncio.sleep(0.01)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        lab.run(cancelled())


def interrupt_restore(lab, verb="restore", subject="machines.db"):
    interrupt(lab, lab.service().execute("lab", Restore()), verb, subject)


def test_a_save_that_finds_no_room_harms_nothing(lab):
    save(lab)
    before = lab.ids()
    lab.cloud.fail("create", "snapshot", NoCapacityError("the disk is full"), 1)
    with pytest.raises(NoCapacityError, match="the disk is full"):
        lab.execute(Save())
    assert (lab.ids(), lab.status().status) == (before, "ready")
    lab.execute(Restore())
    assert contents(lab) == {"saved"}


def test_a_save_just_after_up_outlasts_a_listing_from_before(lab):
    lab.up(FILE)
    db = lab.things()["machines.db"]
    lab.cloud.force(db, Phase.PENDING)
    lab.loop.call_later(5, lab.cloud.force, db, Phase.READY)
    assert [each.name for each in lab.execute(Save()).snapshots] == ["default"]
    lab.cloud.force(db, Phase.STOPPED)
    with pytest.raises(InputError, match=r"machines\.db is not running"):
        lab.execute(Save())


def test_a_machine_that_an_interrupted_stop_has_resumed_is_not_taken_for_paused(lab):
    lab.up(FILE)
    lab.execute(Partition(["db", "web"]))
    lab.execute(Pause(["db"]))
    lab.execute(Heal())
    interrupt(lab, lab.service().execute("lab", Stop(["db"])), "update", "machines.db")
    assert lab.service().view("lab").status.partitions == [[["db"], ["web-1"]]]


def test_a_pause_that_arrives_late_is_undone_too(lab):
    lab.up(FILE)
    db = lab.things()["machines.db"]
    lab.cloud.fail("pause", "machines.db", PermanentError("the gateway has given up"))
    lab.loop.call_later(5, lab.cloud.force, db, Phase.STOPPED)
    with pytest.raises(OperationError, match="cannot save"):
        lab.execute(Save())
    lab.wait(10)
    assert lab.status().status == "ready"


def test_the_advice_for_parts_that_will_not_go_removes_them(lab):
    save(lab)
    lab.cloud.fail("delete", "snapshot", PermanentError("it is locked"), 1)
    with pytest.raises(OperationError, match="run `encamp snapshot save default -e lab`"):
        lab.execute(Save())
    lab.execute(Save())
    assert len(lab.cloud.alive("snapshot")) == len(HELD)


def test_a_restore_starts_machines_that_a_late_listing_shows_as_running(lab):
    save(lab)
    lab.wait(60)
    lab.cloud.weather.lag = 9
    lab.execute(Restore())
    lab.wait(10)
    assert (lab.status().status, contents(lab)) == ("ready", {"saved"})


def test_gc_spares_what_a_restore_has_made_anew(lab):
    save(lab, restores_anew=True, restore_steps=2)
    interrupt_restore(lab)
    assert lab.gc().garbage == []
    assert (lab.status().status, contents(lab)) == ("ready", {"saved"})


def test_a_backup_from_before_a_restore_adopts_what_that_made_anew(lab):
    save(lab, restores_anew=True)
    lab.copy("state", "backup")
    lab.execute(Restore())
    restored = lab.ids()
    assert lab.gc("backup").garbage == []
    lab.up(home="backup")
    assert (lab.ids(), contents(lab)) == (restored, {"saved"})


def test_up_after_an_interrupted_restore_and_an_interrupted_down_keeps_nothing_half_restored(lab):
    save(lab, restore_steps=2)
    interrupt_restore(lab)
    interrupt(lab, lab.service().down("lab"), "delete", "snapshot")
    assert lab.up().status == "ready"
    assert contents(lab) == {""}


def test_down_waits_for_what_an_interrupted_restore_has_just_made(lab):
    save(lab, restores_anew=True, restore_steps=2)
    interrupt_restore(lab)
    for thing in lab.cloud.alive("machine"):
        if thing.first_id:
            thing.known_from = lab.time() + 9
    lab.down()
    assert lab.things() == {}


def test_extend_starts_no_machine_that_is_half_restored(lab):
    lab.traits = {"relabels": True}
    save(lab)
    lab.cloud.fail("restore", "volumes.data", PermanentError("the disk is full"), 1)
    with pytest.raises(OperationError, match="restored only in part"):
        lab.execute(Restore())
    lab.execute(Extend(HOUR))
    assert (lab.up().status, contents(lab)) == ("ready", {"saved"})
    assert len({thing.labels["encamp.expires"] for thing in lab.cloud.alive()}) == 1


def test_up_after_a_restore_was_given_up_names_what_may_be_half_restored(lab):
    save(lab)
    lab.cloud.fail("restore", "volumes.data", PermanentError("the disk is full"), 1)
    with pytest.raises(OperationError, match="restored only in part"):
        lab.execute(Restore())
    assert lab.execute(Delete()).status == "failed"
    assert lab.up(replace=["web-1"]).status == "ready"
    assert any(each.message.startswith("machines.db, volumes.data may be restored only") for each in lab.events)


def test_a_restore_is_refused_untouched_if_a_machine_is_gone(lab):
    save(lab)
    lab.cloud.force(lab.things()["machines.web-1"], None)
    with pytest.raises(InputError, match=r"machines\.web-1 is gone from the cloud"):
        lab.execute(Restore())
    assert not lab.cloud.count("prepare", "restore")


def test_a_machine_that_vanishes_once_restored_fails_the_restore(lab):
    save(lab)
    interrupt_restore(lab, "observe", "attachment")
    lab.cloud.force(lab.things()["machines.web-1"], None)
    with pytest.raises(OperationError, match=r"machines\.web-1 vanished"):
        lab.execute(Heal())
    assert (lab.status().status, lab.up().status) == ("failed", "ready")


def test_a_machine_that_is_restored_and_still_broken_can_be_replaced(lab):
    save(lab)
    lab.cloud.force(lab.things()["machines.web-1"], Phase.FAILED)
    with pytest.raises(OperationError, match=r"restored, but not ready: .*up --replace web-1"):
        lab.execute(Restore())
    assert lab.up(replace=["web-1"]).status == "ready"


def test_a_restore_does_not_finish_a_scale_that_was_cut_short(lab):
    save(lab)
    interrupt(lab, lab.service().execute("lab", Scale({"web": 2})), "create", "machines.web-2")
    service = lab.service()
    with service.store.database.writing() as connection:  # as if it had been killed before that record was stored
        connection.exec_driver_sql("DELETE FROM resources WHERE key = 'machines.web-2'")
    lab.cloud.force(lab.things()["machines.web-2"], None)
    with pytest.raises(InputError, match=r"a change to machines\.web-2 was cut short"):
        lab.execute(Restore())
    assert contents(lab) == {"later"}


def test_an_edited_step_that_ran_in_part_runs_everywhere_after_a_restore(lab):
    file = FILE[:-1] + ", on_failure: keep, configure: [{name: prepare, shell: %s}]}"
    with logins(lab.cloud):
        save(lab, file % "old")
        web = lab.things()["machines.web-1"]
        web.contents = "broken"
        with pytest.raises(OperationError, match="on web-1"):
            lab.up(file % "new")
        lab.execute(Restore())
        lab.up()
    assert [lab.things()[key].contents for key in HELD] == ["savednew;", "savednew;", "saved"]


def test_a_restore_is_not_ready_and_shows_a_partition_until_that_is_healed(lab):
    save(lab)
    lab.execute(Partition(["db", "web"]))
    lab.cloud.fail("partition", "machines.web-1", "hang", 1)
    interrupt_restore(lab, "partition", "machines.db")
    assert (lab.status().status, lab.status().partitions) == ("interrupted", [[["db"], ["web-1"]]])
    lab.run(lab.service().catch_up())
    assert (lab.status().status, lab.status().partitions) == ("ready", [])


def test_heal_passes_over_a_machine_that_is_gone(lab):
    lab.up(FILE)
    lab.execute(Partition(["db", "web"]))
    lab.wait(60)
    lab.cloud.force(lab.things()["machines.web-1"], None)
    assert lab.execute(Heal()).partitions == []


def test_heal_reaches_a_machine_whose_reboot_was_cut_short(lab):
    lab.up(FILE)
    lab.execute(Partition(["db", "web"]))
    interrupt(lab, lab.service().execute("lab", Reboot(["db"])), "reboot", "machines.db")
    assert lab.execute(Heal()).partitions == []
    assert not any(machine.cut_from for machine in lab.cloud.alive("machine"))
