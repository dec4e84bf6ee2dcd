"""Booking, changing and keeping leases, through the command line."""

from contextlib import closing

import pytest

from encamp.store.store import Batch, Store
from tests.pool.conftest import at

GPU = {"where": "gpu == a100"}


def test_all_requests_are_met_together_and_filled_to_their_most(lab):
    lab.add(a="gpu=a100 address=192.0.2.1 user=ops", b="", c="", d="")
    assert lab.book("one", "09:00", "1h", any={"count": {"min": 1, "max": 2}}, gpu=GPU) == ["b", "c", "a"]
    status = lab.json("status", "-e", "one")
    assert (status["status"], status["starts"], status["expires"]) == ("scheduled", at("09:00"), at("10:00"))
    shown = [(each["name"], each["address"], each["user"]) for each in status["machines"]]
    assert shown == [("any-1", "b", None), ("any-2", "c", None), ("gpu", "192.0.2.1", "ops")]
    assert lab.book("one", "09:00", "1h", any={"count": {"min": 1, "max": 2}}, gpu=GPU) == ["b", "c", "a"]
    assert lab.done == []


def test_a_refusal_explains_itself_and_leaves_nothing(lab):
    lab.add(a="gpu=a100", b="gpu=a100", c="")
    lab.book("first", "09:00", "2h", m=GPU)
    said = lab.book("late", "10:00", "1h", status=3, any={}, gpu={"count": 2, **GPU})
    assert "machines.gpu needs 2 hosts, 2 match, and 1 of those are free" in said
    assert "The earliest window that fits is 2090-01-02 11:00+00:00 to 2090-01-02 12:00+00:00" in said
    assert "No window will ever fit" in lab.book("greedy", "10:00", "1h", status=3, m={"count": 4})
    assert "'gpus'; did you mean 'gpu'? The known ones are gpu, name" in lab.book(
        "typo", "10:00", "1h", status=2, m={"where": "gpus == 1"}
    )
    assert [each["name"] for each in lab.json("list")] == list(lab.calendar()) == ["first"]


def test_windows_may_touch_unless_there_is_a_gap(lab):
    lab.add(a="")
    lab.book("middle", "09:00", "1h")
    lab.book("before", "08:00", "1h")
    lab.pool("rules", "gap=15m")
    assert "10:15" in lab.book("after", "10:00", "1h", status=3)
    lab.book("early", "07:00", "46m", status=3)
    lab.book("early", "07:00", "45m")
    assert lab.pool("when", "--for", "7h").items() >= {"start": at("10:15"), "end": at("17:15")}.items()
    lab.book("soonest", "earliest", "7h")
    lab.book("soonest", "earliest", "7h")
    assert lab.calendar()["soonest"] == ("10:15", "17:15", "a")


def test_plan_shows_a_booking_and_holds_nothing(lab):
    lab.add(a="")
    lab.declare("09:00", "1h")
    assert lab.json("plan")["changes"][0]["reason"].startswith("a from 2090-01-02 09:00")
    assert lab.calendar() == {}


def test_owners_have_limits_on_length_and_host_hours(lab):
    lab.add(a="", b="", c="")
    lab.pool("rules", "max_length=4h", "max_host_hours=9")
    lab.pool("rules", "max_length=1d", "--owner", "bob")
    ann, bob = ({"ENCAMP_OWNER": name} for name in ("ann", "bob"))
    assert "5h is over ann's limit of 4h" in lab.book("long", "01:00", "5h", status=3, env=ann)
    assert lab.book("long", "01:00", "5h", env=bob) == ["a"]
    assert lab.book("wide", "09:00", "4h", env=ann, m={"count": {"min": 1, "max": 3}}) == ["a", "b"]
    assert "ann has 8 booked already" in lab.book("more", "14:00", "2h", status=3, env=ann)
    assert "limit of 4h" in lab.run("extend", "1m", "-e", "wide", status=3, env=ann).stderr


def test_a_scheduled_lease_swaps_hosts_and_moves_others_or_stays_as_it_was(lab):
    lab.add(a="gpu=a100", b="")
    lab.book("picky", "09:00", "1h", m=GPU)
    lab.book("easy", "10:00", "1h")
    assert lab.calendar() == {"picky": ("09:00", "10:00", "a"), "easy": ("10:00", "11:00", "a")}
    lab.run("extend", "30m", "-e", "picky")
    assert lab.calendar() == {"picky": ("09:00", "10:30", "a"), "easy": ("10:00", "11:00", "b")}
    lab.book("fixed", "12:00", "1h", m={"where": "name == b"})
    lab.run("move", at("12:00"), "-e", "easy")
    before = lab.calendar()
    assert before["easy"] == ("12:00", "13:00", "a")
    lab.run("move", at("11:00"), "-e", "picky", status=3)
    lab.run("extend", "2h", "-e", "picky", status=3)
    assert "has passed" in lab.run("move", "2090-01-01 09:00Z", "-e", "picky", status=2).stderr
    assert lab.calendar() == before
    assert lab.json("status", "-e", "picky")["expires"] == at("10:30")
    assert lab.book("easy", "10:00", "1h") == ["a"], "the file has not changed, so the move holds"
    assert lab.calendar() == before


def test_an_active_lease_never_loses_a_host(lab):
    lab.add(a="gpu=a100", b="")
    assert lab.book("running", "now", "1h") == ["a"]
    lab.book("easy", "02:00", "1h")
    lab.book("picky", "04:00", "1h", m=GPU)
    lab.run("extend", "2h", "-e", "running")
    assert lab.calendar()["easy"] == ("02:00", "03:00", "b")
    said = lab.run("extend", "2h", "-e", "running", status=3).stderr
    assert "a is booked by picky" in said
    assert "The latest end is 2090-01-02 04:00" in said
    lab.run("move", at("02:30"), "-e", "picky", status=3)
    lab.run("move", at("09:00"), "-e", "running", status=2)
    assert lab.calendar()["running"] == ("00:00", "03:00", "a")
    assert lab.done == ["prepare a"]


def test_a_scheduled_lease_says_when_it_starts(lab):
    lab.add(a="")
    lab.declare("09:00", "1h")
    assert "scheduled: from 2090-01-02 09:00" in lab.run("up").stderr
    assert "starts in" in lab.run("list").stdout
    assert "has not started" in lab.run("stop", status=2).stderr


def test_down_frees_hosts_early(lab):
    lab.add(a="")
    lab.book("one", "now", "8h")
    assert lab.statuses() == {"a": "booked"}
    lab.run("down", "-e", "one")
    assert lab.book("two", "now", "8h") == ["a"]
    assert lab.done == ["prepare a", "clean a", "prepare a"]


@pytest.mark.parametrize("command", [("list",), ("gc", "--yes", "--provider", "pool"), ("events", "-e", "two")])
def test_the_next_command_catches_up_ends_before_starts(lab, command):
    lab.add(a="")
    lab.book("one", "now", "1h")
    lab.book("missed", "02:00", "1h")
    lab.declare("03:00", "1h")
    assert "nothing is keeping time, so two starts only" in lab.run("up", "-e", "two").stderr
    lab.set_time("03:30")
    lab.run(*command)
    assert lab.done == ["prepare a", "clean a", "prepare a"]
    assert {each["name"]: each["status"] for each in lab.json("list")} == {"two": "ready"}


def test_the_warning_hook_runs_once_for_each_end(lab):
    lab.add(a="")
    lab.declare("09:00", "1h", {"warn": {"before": "10m", "run": 'echo "$ENCAMP_ENV $ENCAMP_EXPIRES" >>warned'}})
    lab.run("up", "-e", "one")
    for time in ("09:49", "09:50", "09:55", "extend", "10:49", "10:51"):
        if time == "extend":
            lab.run("extend", "1h", "-e", "one")
        else:
            lab.set_time(time)
        lab.run("list")
        assert time != "09:49" or not (lab.folder / "warned").exists()
    assert (lab.folder / "warned").read_text() == f"one {at('10:00')}\none {at('11:00')}\n"


def test_scaling_takes_hosts_and_cleans_those_it_gives_back(lab):
    lab.add(a="", b="", c="")
    lab.book("one", "now", "1h", m={"count": 2})
    lab.run("scale", "m=4", "-e", "one", status=3)
    assert [each["id"] for each in lab.json("scale", "m=3", "-e", "one")["machines"]] == ["a", "b", "c"]
    assert [each["id"] for each in lab.json("scale", "m=2", "-e", "one")["machines"]] == ["a", "b"]
    assert lab.done[3:] == ["clean c"]
    assert lab.statuses() == {"a": "booked", "b": "booked", "c": "free"}


def test_a_ttl_is_a_lease_from_now_and_hosts_need_one_or_the_other(lab):
    lab.add(a="")
    lab.write("machines: {m: {provider: pool, ready: none}}")
    assert "give the file a `ttl` or a `lease`" in lab.run("up", status=2).stderr
    assert lab.json("up", "--ttl", "2h")["status"] == "ready"
    assert lab.calendar() == {"project": ("00:00", "02:00", "a")}


def test_a_host_that_fails_to_prepare_is_quarantined_and_its_bookings_move_or_degrade(lab):
    lab.add(a="gpu=a100", b="")
    lab.book("easy", "09:00", "1h")
    lab.book("picky", "10:00", "1h", m=GPU)
    lab.broken.add("prepare a")
    assert lab.book("now", "now", "1h") == ["b"]
    assert lab.done == ["prepare a", "clean a", "prepare b"]
    assert lab.statuses() == {"a": "quarantined", "b": "booked"}
    assert lab.calendar()["easy"] == ("09:00", "10:00", "b")
    picky = lab.json("status", "-e", "picky")
    assert (picky["status"], picky["machines"]) == ("degraded", [])
    assert "a is quarantined" in picky["message"]
    lab.pool("set", "a", "--release")
    assert lab.json("status", "-e", "picky")["status"] == "scheduled"
    assert lab.calendar()["picky"] == ("10:00", "11:00", "a")


def test_a_host_that_fails_to_clean_keeps_nobody_up_and_goes_to_nobody(lab):
    lab.add(a="", b="")
    lab.book("one", "now", "1h")
    lab.book("two", "02:00", "1h")
    lab.broken.add("clean a")
    assert "a is quarantined: clean failed" in lab.run("down", "-e", "one").stderr
    assert lab.calendar() == {"two": ("02:00", "03:00", "b")}


def test_a_range_goes_on_without_a_host_that_fails_at_its_start(lab):
    lab.add(a="", b="", c="")
    lab.broken.add("prepare b")
    assert lab.book("one", "now", "1h", m={"count": {"min": 2, "max": 3}}) == ["a", "c"]
    assert lab.json("status", "-e", "one")["status"] == "degraded"
    assert sorted(lab.done) == ["clean b", "prepare a", "prepare b", "prepare c"]
    lab.run("down", "-e", "one")
    lab.broken.add("prepare c")
    assert "c is quarantined" in lab.book("two", "now", "1h", status=3, m={"count": 2})
    assert lab.statuses() == {"a": "free", "b": "quarantined", "c": "quarantined"}


def test_a_lease_that_has_lost_all_its_hosts_does_not_start_as_ready(lab):
    lab.add(a="")
    lab.book("one", "09:00", "1h", m={"count": 1})
    lab.pool("set", "a", "--quarantine", "smoke")
    lab.set_time("09:01")
    assert "a is quarantined" in lab.run("list").stderr
    assert (lab.json("status", "-e", "one")["status"], lab.done) == ("failed", [])
    lab.pool("set", "a", "--release")
    assert lab.book("one", "09:00", "1h", m={"count": 1}) == ["a"]


def test_a_range_keeps_as_many_hosts_as_it_can_when_it_grows_longer(lab):
    lab.add(a="gpu=a100", b="gpu=a100", c="")
    lab.book("range", "09:00", "1h", m={"count": {"min": 1, "max": 2}, **GPU})
    lab.book("easy", "10:00", "1h")
    lab.book("picky", "12:00", "1h", m={"where": "name == b"})
    lab.run("extend", "1h", "-e", "range")
    assert (lab.calendar()["range"], lab.calendar()["easy"][2]) == (("09:00", "11:00", "a", "b"), "c")
    lab.run("extend", "2h", "-e", "range")
    assert lab.calendar()["range"] == ("09:00", "13:00", "a")
    lab.pool("rules", "max_length=1h", "max_host_hours=1")
    lab.book("range", "09:00", "3h", m={"count": {"min": 1, "max": 2}, **GPU})
    assert lab.calendar()["range"] == ("09:00", "12:00", "a"), "lowered limits let it give time back"


def test_a_missing_playbook_is_no_fault_of_the_hosts(lab):
    lab.add(a="", b="")
    lab.pool("rules", f"prepare={lab.write('[]', 'prepare.yml')}")
    (lab.folder / "prepare.yml").unlink()
    assert "the pool's prepare file" in lab.book("one", "now", "1h", status=1)
    assert (lab.statuses(), lab.done) == ({"a": "free", "b": "free"}, [])


def test_a_lease_schedules_machines_that_are_not_from_the_pool(lab):
    lab.declare("09:00", "1h", m={"provider": "static", "address": "127.0.0.1"})
    assert lab.json("up")["status"] == "scheduled"
    for time, status in (("08:59", "scheduled"), ("09:00", "ready"), ("10:00", "down")):
        lab.set_time(time)
        assert lab.json("status")["status"] == status


def test_leases_that_asked_for_the_earliest_start_move_up_in_the_order_of_booking(lab):
    lab.add(a="")
    lab.book("holder", "now", "4h")
    lab.book("fixed", "04:01", "1h")
    for name, length in (("zoe", "3h"), ("long", "2h"), ("amy", "30m"), ("pinned", "10m")):
        lab.book(name, "earliest", length, env={"ENCAMP_OWNER": name})
    lab.run("move", at("20:00"), "-e", "pinned", env={"ENCAMP_OWNER": "pinned"})
    lab.set_time("00:20")
    lab.run("down", "-e", "holder")
    assert "earliest window" in lab.book("newcomer", "now", "3h", status=3)
    starts = {name: booked[0] for name, booked in lab.calendar().items()}
    assert starts == {"zoe": "00:20", "amy": "03:20", "fixed": "04:01", "long": "05:01", "pinned": "20:00"}
    assert lab.json("status", "-e", "zoe", env={"ENCAMP_OWNER": "zoe"})["status"] == "ready"


def test_a_lease_from_the_first_release_moves_up_unless_it_was_moved(lab):
    lab.add(a="")
    lab.book("holder", "now", "4h")
    lab.book("pinned", "earliest", "1h")
    lab.run("move", at("20:00"), "-e", "pinned")
    lab.run("extend", "1h", "-e", "pinned")
    lab.book("waiting", "earliest", "1h")
    with closing(Store(lab.home)) as store:
        for each in store.environments():
            each.waiting_since = None
            store.write(each, Batch(environment=True))
    lab.set_time("00:20")
    lab.run("down", "-e", "holder")
    assert {name: booked[0] for name, booked in lab.calendar().items()} == {"waiting": "00:20", "pinned": "20:00"}


def test_a_lease_does_not_move_up_to_fewer_hosts_than_it_has(lab):
    lab.add(a="", b="")
    lab.book("one", "now", "4h")
    lab.book("other", "now", "4h")
    lab.book("both", "05:00", "1h", m={"count": 2})
    lab.book("wide", "earliest", "2h", m={"count": {"min": 1, "max": 2}})
    lab.run("down", "-e", "one")
    assert lab.calendar()["wide"] == ("06:00", "08:00", "a", "b")
    lab.run("down", "-e", "other")
    assert lab.json("status", "-e", "wide")["status"] == "ready"
