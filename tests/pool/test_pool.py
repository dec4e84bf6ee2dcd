"""Hosts, maintenance, rules and the calendar, through the command line."""

import shutil
import subprocess

from tests.pool.conftest import at
from tests.support import ROOT, Project


def test_hosts_are_added_changed_listed_and_removed(lab):
    lab.run("pool", "add", "a", "Memory_MB=65536", "gpu=a100", "key=id_pool")
    assert lab.pool("add", "b", "memory_mb=9000")["status"] == "free"
    assert lab.pool("set", "a", "gpu=", "rack=7")["properties"] == {
        "memory_mb": "65536",
        "key": str(lab.folder / "id_pool"),
        "rack": "7",
    }
    assert [host["name"] for host in lab.pool("list", "--where", "memory_mb >= 10GiB")] == ["a"]
    assert lab.pool("remove", "a") == ["a"]
    assert lab.run("pool", "list").stdout.split() == ["HOST", "STATUS", "PROPERTIES", "b", "free", "memory_mb=9000"]


def test_bad_input_is_named_and_changes_nothing(lab):
    lab.add(a="gpu=a100")
    for words, said in (
        ("add a", "has a already"),
        ("add b/c", "not a usable host name"),
        ("add b port=ssh", "from 1 to 65535"),
        ("add b address=-v", "one word"),
        ("add b provider=dell", "call yours something else"),
        ("add b 9=1", "cannot name a property"),
        ("set aa x=1", "did you mean 'a'"),
        ("remove a b", "no host 'b'"),
        ("list --where gpu==", "expected a value"),
        ("list --where ram>1", "no host has the property 'ram'"),
        ("when --for 1h --after 1/2/2090", "ambiguous"),
        ("when --for 1h --provider lab", "no hosts from 'lab'"),
        ("import", "either a FILE"),
        ("import --provider static", "no hypervisors"),
        ("maintenance a", "--for"),
        ("maintenance --cancel x", "no maintenance window"),
        ("rules gaps=1m", "did you mean 'gap'"),
        ("rules gap=5", "with a unit"),
        ("rules gap=5m --owner ann", "an owner has no rule"),
        ("rules clean=absent.yml", "there is no file"),
    ):
        assert said in lab.run("pool", *words.split(), status=2).stderr
    assert lab.statuses() == {"a": "free"}


def test_a_booked_host_cannot_be_removed_nor_made_to_stop_matching(lab):
    lab.add(a="cores=16", b="cores=4")
    lab.book("one", "09:00", "1h", m={"where": "cores >= 8"})
    assert "a cannot be removed" in lab.run("pool", "remove", "b", "a", status=2).stderr
    for change in ("cores=7", "cores="):
        assert "would stop matching `cores >= 8`" in lab.run("pool", "set", "a", change, status=2).stderr
    lab.run("pool", "import", lab.write("name,cores\nnew,1\na,7\n", "hosts.csv"), status=2)
    lab.run("pool", "set", "a", "cores=8")
    assert list(lab.statuses()) == ["a", "b"]
    lab.run("down", "-e", "one")
    lab.run("pool", "remove", "a")


def test_maintenance_moves_scheduled_bookings_aside_and_yields_to_the_rest(lab):
    lab.add(a="", b="", c="")
    lab.book("running", "now", "2h")
    lab.book("later", "09:00", "1h")
    assert (
        "a is held by running"
        in lab.run("pool", "maintenance", "a", "--start", at("01:00"), "--for", "9h", status=3).stderr
    )
    window = lab.pool("maintenance", "a", "b", "--start", at("08:00"), "--for", "4h", "--reason", "firmware")
    assert lab.calendar()["later"] == ("09:00", "10:00", "c")
    assert lab.pool("when", "--count", "2", "--for", "9h")["start"] == at("12:00")
    lab.set_time("08:30")
    assert lab.statuses() == {"a": "maintenance", "b": "maintenance", "c": "free"}
    lab.run("pool", "remove", "b")
    assert lab.calendar()["firmware"] == ("08:00", "12:00", "a")
    lab.run("pool", "maintenance", "--cancel", window["id"])
    assert lab.statuses() == {"a": "free", "c": "free"}


def test_a_reason_is_one_line_of_text(lab):
    lab.add(a="")
    for reason in ("two\nlines", "\x1b[2J", "\udcff"):
        for command in (("set", "a", "--quarantine"), ("maintenance", "a", "--for", "1h", "--reason")):
            assert "one line" in lab.run("pool", *command, reason, status=2).stderr
    assert lab.statuses() == {"a": "free"}


def test_rules_are_set_shown_and_restored(lab):
    lab.pool("rules", "gap=15m", "max-length=2d", f"clean={lab.write('[]', 'clean.yml').name}")
    lab.pool("rules", "--owner", "ann", "max_host_hours=10")
    rules = lab.pool("rules", "max_length=")
    assert (rules["gap"], rules["max_length"], rules["clean"]) == (900, None, str(lab.folder / "clean.yml"))
    assert rules["owners"] == {"ann": {"max_length": None, "max_host_hours": 10, "project": None}}
    assert "gap             15m" in lab.run("pool", "rules").stdout
    assert lab.pool("rules", "--owner", "ann", "max_host_hours=")["owners"] == {}


def test_the_calendar_is_a_timeline(lab):
    lab.add(a="", b="", c="")
    lab.book("one", "02:00", "3h", m={"count": 2})
    lab.book("two", "05:00", "10m")
    lab.pool("maintenance", "b", "--start", at("20:00"), "--for", "9h")
    lab.pool("set", "c", "--quarantine", "smoke")
    shown = lab.run("pool", "calendar", "--from", at("00:00"), "--for", "1d", env={"COLUMNS": "40"}).stdout
    assert shown.splitlines()[:4] == [
        "   |Mon 02 00:00",
        "a  ..AAAB..................",
        "b  ..AAA...............####",
        "c  xxxxxxxxxxxxxxxxxxxxxxxx",
    ]
    assert "B  two " in shown


def test_the_example_runs(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(ROOT / "examples" / "pool", project.folder, dirs_exist_ok=True)
    done = subprocess.run(["./run"], cwd=project.folder, env=project.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "A  training  scheduled" in done.stdout
