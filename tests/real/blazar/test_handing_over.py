"""Leases of every type, made with the `blazar` command and used as a member of the project."""

import json
import os
import subprocess
import urllib.request

import pytest
from keystoneauth1.exceptions import BadRequest

from encamp.service.runtime import default_owner
from tests.real.blazar import cloud
from tests.real.openstack.bed import Lab, admin
from tests.support import eventually

pytestmark = pytest.mark.real

CONFIG = "providers: {lab: {type: openstack, cloud: testbed, admin_cloud: testbed-admin, listing_lag: 1s}}"


class Door:
    def __init__(self, serve):
        self._serve = serve
        self.url, self.token = serve(CONFIG)

    def crash(self):
        self._serve.started[-1].kill()
        self.url, _ = self._serve(CONFIG, first=False)

    def blazar(self, *words, status=0):
        login = {"OS_AUTH_TYPE": "admin_token", "OS_ENDPOINT": self.url, "OS_TOKEN": self.token, "PATH": os.defpath}
        done = subprocess.run([os.environ["TESTBED_BLAZAR"], *words], env=login, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def call(self, method, path, **body):
        """Quicker than the command, for setting up and for waiting."""
        data, headers = json.dumps(body).encode() if body else None, {"X-Auth-Token": self.token}
        with urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers, method=method)) as reply:
            return next(iter(json.loads(reply.read() or '{"": null}').values()))

    def lease_when(self, status):
        def look():
            [lease] = self.call("GET", "/leases")
            assert lease["status"] != "ERROR", lease["status_reason"]
            return lease["status"] == status and lease

        return eventually(look, 300)

    def clean_up(self):
        for path in ("/leases", "/floatingips", "/os-hosts"):
            for each in self.call("GET", path):
                self.call("DELETE", f"{path}/{each['id']}")


@pytest.fixture
def guest(tmp_path):
    made = Lab(tmp_path / "guest")
    yield made
    made.clean_up()


def test_a_project_gets_what_it_has_leased_and_no_more_through_kills_of_the_server(project, serve, guest):
    network, (first, second), boot = cloud.public_network(), cloud.ADDRESSES, guest.cloud.boot
    hypervisors, before = cloud.hypervisors()[:3], cloud.everything()
    providers, door = cloud.placement("/resource_providers")["resource_providers"], Door(serve)
    guest.undo.callback(door.clean_up)
    for name in hypervisors:
        door.call("POST", "/os-hosts", name=name)
    assert "outside its allocation pools" in door.blazar("floatingip-create", network, "203.0.113.9", status=1)
    door.blazar("floatingip-create", network, first)
    door.call("POST", "/floatingips", floating_network_id=network, floating_ip_address=second)
    project.run("pool", "rules", "--owner", default_owner(), f"project={guest.name}")

    wanted = (
        "physical:host,min=1,max=1",
        "virtual:instance,vcpus=1,memory_mb=512,disk_gb=5,amount=2,affinity=False",
        "flavor:instance,flavor_id=small,amount=1",
        f'virtual:floatingip,network_id={network},amount=2,required_floatingips=["{second}"]',
    )
    door.blazar("lease-create", *(f"--reservation=resource_type={each}" for each in wanted), "job")
    eventually(lambda: cloud.everything()["flavors"] != before["flavors"], 300)
    door.crash()
    lease = door.lease_when("ACTIVE")
    whole, apart, like, addresses = lease["reservations"]
    made = cloud.aggregates()
    assert (lease["project_id"], apart["aggregate_id"]) == (guest.project, made[apart["id"]]["id"])
    assert len(made) == len(before["aggregates"]) + 5

    servers = [boot("hinted", None, hints={"reservation": whole["id"]})]
    servers += [boot("counted", None, flavorRef=each["flavor_id"]) for each in (apart, apart, apart, like)]
    hinted, *counted, copied = cloud.settled(guest.cloud, *servers)
    assert [hinted] == made[whole["id"]]["hosts"]
    assert sorted(counted) == ["No valid host", *sorted(set(hypervisors) - {hinted})]
    assert guest.cloud.server(servers[-1])["flavor"]["ram"] == 1024
    stranger = Lab(guest.folder / "stranger")
    guest.undo.callback(stranger.clean_up)
    intruder = stranger.cloud.boot("intruder", None, hints={"reservation": whole["id"]})
    assert cloud.settled(stranger.cloud, intruder) == ["No valid host"]
    with pytest.raises(BadRequest):
        stranger.cloud.boot("intruder", None, flavorRef=like["flavor_id"])

    door.blazar("lease-update", "--prolong-for", "1h", "--reservation", f"id={like['id']},amount=2", "job")
    door.lease_when("ACTIVE")
    more = [boot("more", None, flavorRef=like["flavor_id"]) for _ in range(2)]
    assert sorted(cloud.settled(guest.cloud, *more)) == ["No valid host", copied]

    lent = {each["floating_ip_address"]: each for each in guest.cloud.all("floatingips")}
    assert [sorted(lent[each]["tags"]) for each in (first, second)] == [
        ["blazar", f"reservation:{addresses['id']}"]
    ] * 2
    # The project lets one go, and somebody else gets that address, with even the same description.
    guest.cloud("network", "DELETE", f"/v2.0/floatingips/{lent[first]['id']}")
    guest.cloud("network", "PUT", f"/v2.0/floatingips/{lent[second]['id']}", floatingip={"description": "mine"})
    same = {key: lent[first][key] for key in ("floating_network_id", "floating_ip_address", "description")}
    theirs = admin().make("network", "/v2.0/floatingips", "floatingip", project_id=stranger.project, **same)["id"]
    guest.undo.callback(admin(), "network", "DELETE", f"/v2.0/floatingips/{theirs}")

    door.call("PUT", f"/leases/{lease['id']}", end_date="now")
    eventually(lambda: second not in cloud.floating_ips(), 300)
    door.crash()
    door.lease_when("TERMINATED")
    assert guest.cloud.all("servers") == []
    door.blazar("lease-delete", "job")
    door.clean_up()
    assert cloud.everything() == {**before, "floating IPs": [theirs]}
    assert len(cloud.placement("/resource_providers")["resource_providers"]) == len(providers)
