"""What the time calls for, and what the executor makes of it."""

import copy

import pytest

from encamp.engine.guard import Consent
from encamp.errors import BusyError, InputError
from encamp.records import EnvironmentRecord
from encamp.service import executor
from encamp.service.commands.down import Down
from encamp.service.commands.power import Stop
from encamp.service.commands.schedule import Extend
from encamp.service.due import Abandon, BeginLease, EndLease, Expire, WarnOfEnd, due, next_due
from tests.engine.conftest import lab  # noqa: F401
from tests.engine.lab import HOUR

# ruff: noqa: F811 (the imported fixture)

LEASE = {"starts": 100, "expires": 200, "lease": {"start": "+1h", "warn": {"before": 30}}}


@pytest.mark.parametrize(
    ("stored", "tether", "timetable"),
    [
        ({"status": "ready"}, None, {}),
        ({"status": "ready", "expires": 200}, None, {200: Expire()}),
        ({"status": "down", "expires": 200}, 50, {}),
        ({"status": "ready", "expires": 200}, 50, {50: Abandon(), 200: Abandon()}),
        ({"status": "scheduled", **LEASE}, None, {100: BeginLease(), 170: BeginLease(), 200: EndLease()}),
        ({"status": "creating", **LEASE}, None, {100: BeginLease(), 200: EndLease()}),
        ({"status": "creating", **LEASE, "lease": {"start": "now", "warn": None}}, None, {200: EndLease()}),
        ({"status": "ready", **LEASE}, None, {170: WarnOfEnd(), 200: EndLease()}),
        ({"status": "ready", **LEASE, "warned": 200}, None, {200: EndLease()}),
        ({"status": "ready", **LEASE, "warned": 150}, None, {170: WarnOfEnd(), 200: EndLease()}),
    ],
)
def test_due_goes_by_the_stored_state_and_the_time_alone(stored, tether, timetable):
    environment = EnvironmentRecord("id", "name", "owner", **stored)
    untouched = copy.deepcopy(environment)
    first = min(timetable, default=None)
    assert next_due(environment, tether) == first
    assert due(environment, first - 1 if first else 10**10, tether) is None
    assert {time: due(environment, time, tether) for time in timetable} == timetable
    assert environment == untouched


def test_a_lease_past_its_end_is_ended_by_catching_up_and_by_no_query(lab):
    lab.up("machines: {box: {}}\nlease: {for: 1h}")
    lab.wait(2 * HOUR)
    service = lab.service()
    assert [lab.status().status, *(each.status for each in lab.run(service.statuses()))] == ["expired", "expired"]
    with pytest.raises(InputError, match="the lease of lab ended"):
        lab.run(service.execute("lab", Stop()))
    assert service.is_behind()
    lab.run(service.catch_up())
    assert (lab.status().status, lab.things()) == ("down", {})


def test_what_was_due_is_not_done_once_the_environment_has_changed(lab):
    lab.up("machines: {box: {}}", ttl=HOUR)
    lab.wait(2 * HOUR)
    service = lab.service()
    seen = service.stored("lab")
    lab.run(service.execute("lab", Extend(HOUR)))
    with pytest.raises(BusyError):
        lab.run(executor.execute_if_unchanged(service, seen, due(seen, lab.time())))
    assert lab.status().status == "ready"


def test_a_command_destroys_no_more_than_it_declares(lab):
    class Sly(Down):
        destroys = Consent()

    lab.up("machines: {box: {}}")
    with pytest.raises(AssertionError, match="no consent"):
        lab.run(lab.service().execute("lab", Sly()))
    assert lab.status().status == "ready"
