"""Hypervisors from the cloud into the pool, booked, healed, used and given back."""

import pytest

from tests.real.openstack.bed import admin
from tests.support import eventually

pytestmark = pytest.mark.real


def hypervisors():
    listed = admin()("compute", "GET", "/os-hypervisors/detail?with_servers=true")["hypervisors"]
    return {each["hypervisor_hostname"]: each for each in listed}


def set_status(name, status):
    admin()("compute", "PUT", f"/os-services/{hypervisors()[name]['service']['id']}", status=status)


def aggregates_of(name):
    return [each["name"] for each in admin()("compute", "GET", "/os-aggregates")["aggregates"] if name in each["hosts"]]


def test_booked_hypervisors_take_the_bookings_servers_alone_and_come_back_empty(lab):
    cloud, found = lab.cloud, hypervisors()
    # Disabled, so that the tests beside this one leave them empty. The last is for the tests of Blazar.
    pair = sorted(sorted(found)[:-1], key=lambda name: len(found[name].get("servers", ())))[:2]
    for name in pair:
        set_status(name, "disabled")
        lab.undo.callback(set_status, name, "enabled")
    cloud.network("private", "198.51.100.0/25")
    eventually(lambda: not any(hypervisors()[name].get("servers") for name in pair), 1200)
    file = """
        lease: {start: 2098-01-01 09:00+00:00, for: 1h}
        bookings: {quiet: {provider: lab, where: vcpus >= 16 and memory_mb >= 64GiB}}
        machines: {guest: {booking: quiet}}
    """
    importing = ("pool", "import", "--provider", "lab", "--host", pair[0], "--host", pair[1])
    lab.declare(file)
    assert "admin_cloud" in lab.run(*importing, status=1).stderr
    lab.declare(file, admin_cloud="admin")
    lab.undo.callback(lambda: lab.run("pool", "remove", *pair, status=None))
    lab.run(*importing)
    assert [aggregates_of(name) for name in pair] == [["freepool"]] * 2

    for name in pair:
        set_status(name, "enabled")
    [first] = lab.json("up")["bookings"][0]["hosts"]
    set_status(first, "disabled")
    lab.run("gc", "--provider", "lab", "--yes")
    [host] = lab.json("status")["bookings"][0]["hosts"]
    assert {first, host} == set(pair)

    lab.run("move", "now")
    [guest] = lab.json("up")["machines"]
    [reservation] = aggregates_of(host)
    assert reservation.startswith(f"{lab.name}-quiet-")
    assert admin().server(guest["id"])["OS-EXT-SRV-ATTR:host"] == host

    stranger = cloud.boot("stranger", None, hints={"same_host": guest["id"]})
    by_hand = cloud.boot("by-hand", None, hints={"reservation": reservation})
    eventually(lambda: "BUILD" not in {cloud.server(each)["status"] for each in (stranger, by_hand)}, 600)
    assert "No valid host" in cloud.server(stranger)["fault"]["message"]
    assert admin().server(by_hand)["OS-EXT-SRV-ATTR:host"] == host

    lab.run("down")
    assert cloud.everything()["servers"] == [stranger]
    assert aggregates_of(host) == ["freepool"]
    assert reservation not in {each["name"] for each in admin()("compute", "GET", "/os-aggregates")["aggregates"]}
    lab.run("pool", "remove", *pair)
    assert [aggregates_of(name) for name in pair] == [[], []]
