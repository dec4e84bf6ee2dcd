import collections
import json
import os
import subprocess
import sys

import pytest

from tests.pool import conftest as booking
from tests.real.processes.racing import HOSTS, RACERS
from tests.support import ROOT

pytestmark = pytest.mark.real
lab, project, zone = booking.lab, booking.project, booking.zone

ROUNDS = int(os.environ.get("RACE_ROUNDS", "4"))


def test_racing_and_killed_processes_make_no_double_booking_and_no_half_booking(lab):
    base = lab.home.parent
    words = [sys.executable, "-m", "tests.real.processes.racing", base, str(ROUNDS)]
    endings = json.loads(subprocess.check_output(words, cwd=ROOT, timeout=60 * ROUNDS))
    assert len(endings) == RACERS * ROUNDS
    assert set(endings.values()) == {0, 3, -9}

    sizes, taken = collections.defaultdict(list), collections.defaultdict(list)
    for each in lab.pool("calendar")["bookings"]:
        sizes[each["name"]].append(len(each["hosts"]))
        taken[each["start"]] += each["hosts"]
    assert [(len(hosts), len(set(hosts))) for hosts in taken.values()] == [(HOSTS, HOSTS)] * ROUNDS
    assert all(sorted(found) == [1, 2] for found in sizes.values())
    assert {name for name, ending in endings.items() if ending == 0} <= sizes.keys()
    assert all(endings[name] != 3 for name in sizes)
    assert {each["name"] for each in lab.json("list")} == sizes.keys()

    # Whatever a killed process had booked is whole enough to start.
    killed = [name for name in sizes if endings[name] == -9]
    for name in killed:
        assert len(lab.json("move", "2091-01-01 09:00Z", "-e", name)["machines"]) == 3
        lab.run("down", "-e", name)
