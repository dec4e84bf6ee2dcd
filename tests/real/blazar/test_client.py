"""python-blazarclient against `encamp serve`, and against the real Blazar for comparison."""

import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import openstack
import pytest

from encamp.service.runtime import default_owner
from tests.support import eventually

pytestmark = pytest.mark.real

FORMS = {
    "date": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}",
    "stamp": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "digits": r"\d+",
}
# These must have the same values too.
SAME = {
    *("name", "status", "start_date", "end_date", "time", "event_type", "degraded", "min", "max", "resource_type"),
    *("hypervisor_properties", "resource_properties", "before_end", "missing_resources", "resources_changed"),
    *("hypervisor_hostname", "service_name", "hypervisor_type", "vcpus", "memory_mb", "reservable", "rack", "property"),
    *("disk_gb", "amount", "affinity"),
}


def test_the_blazar_command_manages_hosts_and_leases(project, serve):
    url, token = serve()

    def blazar(*words):
        login = {"OS_AUTH_TYPE": "admin_token", "OS_ENDPOINT": url, "OS_TOKEN": token, "PATH": os.defpath}
        done = subprocess.run([os.environ["TESTBED_BLAZAR"], *words], env=login, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def calendar():
        found = json.loads(project.run("pool", "calendar", "--json").stdout)["bookings"]
        return [(each["name"], each["start"], each["end"], each["hosts"]) for each in found]

    blazar("host-create", "metal-1", "--extra", "vcpus=16", "--extra", "gpu=a100")
    wanted = 'resource_type=physical:host,min=1,max=2,hypervisor_properties=[">=", "$vcpus", "9"]'
    window = ("--start-date", "2099-01-02 09:00", "--end-date", "2099-01-02 11:00")
    blazar("lease-create", "--reservation", wanted, *window, "job")
    blazar("lease-update", "--prolong-for", "1d", "--defer-by", "1h", "job")
    assert calendar() == [("job", "2099-01-02T10:00:00Z", "2099-01-03T11:00:00Z", ["metal-1"])]
    assert json.loads(blazar("lease-show", "-f", "json", "job"))["status"] == "PENDING"
    assert "2099-01-03T11:00:00.000000" in blazar("allocation-list", "host")
    blazar("lease-delete", "job")
    blazar("host-delete", "metal-1")
    assert json.loads(project.run("pool", "list", "--json").stdout) == []


def shape(value, key=None):
    if isinstance(value, dict):
        # Blazar leaves `updated_at` null or not by its own inner steps.
        return {name: shape(item, name) if name != "updated_at" else None for name, item in value.items()}
    if isinstance(value, list):
        return sorted((shape(item) for item in value), key=lambda item: json.dumps(item, sort_keys=True))
    if key in SAME:
        return value
    forms = (form for form, pattern in FORMS.items() if isinstance(value, str) and re.fullmatch(pattern, value))
    return next(forms, type(value).__name__)


def test_the_same_calls_give_the_shapes_of_the_real_blazar(project, serve):
    def calls(*words, **variables):
        python, script = Path(os.environ["TESTBED_BLAZAR"]).with_name("python"), Path(__file__).with_name("calls.py")
        return json.loads(subprocess.check_output([python, script, hypervisor, *words], env=os.environ | variables))

    def members():
        return [each.name for each in admin.compute.aggregates() if hypervisor in each.hosts]

    admin = openstack.connect("testbed-admin")
    # The last is left to this test. Neither side enrols one that runs servers.
    hypervisor = max(each.name for each in admin.compute.hypervisors())
    eventually(lambda: all(s.hypervisor_hostname != hypervisor for s in admin.compute.servers(all_projects=True)))
    before = members()
    theirs = calls()
    url, token = serve("providers: {lab: {type: openstack, cloud: testbed-admin}}")
    server = {"ENCAMP_URL": url.removesuffix("/v1"), "ENCAMP_TOKEN": token}
    project.run("pool", "rules", "--owner", default_owner(), "project=lab/admin", env=server)
    ours = calls(url, OS_TOKEN=token)
    assert members() == before

    assert all("Not enough hosts available" in said["no room"]["message"] for said in (ours, theirs))
    assert (ours.pop("no room")["status"], theirs.pop("no room")["status"]) == (409, 500)
    for call in ("prolong", "defer", "more instances"):  # ours are over by the time they answer
        assert (ours[call].pop("status"), theirs[call].pop("status")) == ("PENDING", "UPDATING")
    for call, key in itertools.product(("instances", "more instances"), ("aggregate_id", "server_group_id")):
        assert [said[call]["reservations"][0].pop(key) is None for said in (ours, theirs)] == [True, False]
    assert len(theirs) == 18
    assert json.dumps(shape(ours), indent=1, sort_keys=True) == json.dumps(shape(theirs), indent=1, sort_keys=True)
