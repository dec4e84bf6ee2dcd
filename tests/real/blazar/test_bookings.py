"""Instances and floating IPs under `bookings` in a file."""

import asyncio
import json
from contextlib import aclosing

import pytest

from encamp.pool.changes import ImportHypervisors, RemoveHosts
from encamp.pool.model import NETWORK, PoolHost
from encamp.service.service import Service
from encamp.testing import ProviderContract
from tests.real.blazar import cloud
from tests.real.openstack.bed import Lab
from tests.real.openstack.test_crashes import kill_at
from tests.support import eventually

pytestmark = [pytest.mark.real, pytest.mark.cloud_guest]  # together they take minutes

PROVIDER = {"type": "openstack", "admin_cloud": "testbed-admin", "listing_lag": "1s"}


def with_service(home, work):
    async def run():
        async with aclosing(Service(home)) as service:
            await work(service.pool)

    asyncio.run(run())


async def add_addresses(pool):
    with pool.writing() as ledger:
        for name in cloud.ADDRESSES:
            ledger.put_host(PoolHost(name, {"name": name, "provider": "lab", NETWORK: cloud.public_network()}))


class TestBookings(ProviderContract):
    @pytest.fixture
    def contract_file(self, tmp_path):
        names, before = cloud.hypervisors()[:1], cloud.everything()
        bookings = {"some": {"count": 2, "size": "small"}, "address": {"floating_network": cloud.public_network()}}
        text = json.dumps({"providers": {"lab": PROVIDER}, "bookings": bookings})
        (file := tmp_path / "pool.yaml").write_text(text)

        async def enrol(pool):
            await pool.execute(ImportHypervisors("lab", names, file=str(file)))
            await add_addresses(pool)

        with_service(tmp_path / "state", enrol)
        yield text
        with_service(tmp_path / "state", lambda pool: pool.execute(RemoveHosts(names)))
        assert cloud.everything() == before


def test_machines_stand_on_booked_instances_and_addresses_through_kills(tmp_path):
    lab, names, before = Lab(tmp_path), cloud.hypervisors()[:2], cloud.everything()
    file = f"""
        ttl: 1h
        networks: {{lan: {{}}}}
        bookings:
          pair: {{count: 2, cpus: 1, memory: 512MiB, disk: 5GiB, affinity: apart}}
          front: {{floating_network: {cloud.public_network()}, where: name == {cloud.ADDRESSES[1]}}}
        machines:
          web: {{booking: pair, networks: [lan], ready: none, public_ip: "${{bookings.front.addresses.0}}"}}
          db: {{booking: pair, networks: [lan], ready: none}}
        outputs: {{flavor: "${{bookings.pair.size}}"}}
    """
    lab.declare(file.replace("cpus: 1, memory: 512MiB, disk: 5GiB", "size: unschedulable"), admin_cloud="admin")
    lab.run("pool", "import", "--provider", "lab", *(f"--host={name}" for name in names))
    lab.undo.callback(lab.run, "pool", "remove", *names)
    try:
        with_service(lab.home, add_addresses)
        assert "asks for trait:HW_GPU_API_VULKAN" in lab.run("up", status=2).stderr
        lab.declare(file, admin_cloud="admin", listing_lag="1s")
        kill_at(lab, "up", "bookings.pair creating")
        status = lab.json("up")
        assert sorted(cloud.settled(lab.cloud, *(each["id"] for each in status["machines"]))) == names
        assert {each["name"]: each["address"] for each in status["machines"]}["web"] == cloud.ADDRESSES[1]
        third = lab.cloud.boot("third", None, flavorRef=status["outputs"]["flavor"])
        assert cloud.settled(lab.cloud, third) == ["No valid host"]
        other = lab.write(f"machines: {{m: {{provider: lab, size: {status['outputs']['flavor']}}}}}", "other.yaml")
        assert "another environment's booking" in lab.run("up", "-f", other, status=2).stderr
        kill_at(lab, "down", "bookings.pair deleting")
        lab.run("down")
        assert lab.cloud.all("servers") == []
    finally:
        lab.clean_up()
    assert cloud.everything() == before


def test_a_lower_count_gives_room_back_in_the_cloud_too_but_not_from_under_a_server(tmp_path):
    lab, names = Lab(tmp_path), cloud.hypervisors()

    def up(count, **options):
        bookings = {"whole": {"count": count}, "some": {"count": count, "size": "small", "affinity": "together"}}
        text = f"ttl: 1h\nbookings: {json.dumps(bookings)}\noutputs: {{flavor: '${{bookings.some.size}}'}}"
        lab.declare(text, admin_cloud="admin", listing_lag="1s")
        return lab.run("up", "--json", **options)

    lab.configure(admin_cloud="admin")
    lab.run("pool", "import", "--provider", "lab")
    lab.undo.callback(lab.run, "pool", "remove", *names)
    try:
        flavor = json.loads(up(2).stdout)["outputs"]["flavor"]
        servers = [lab.cloud.boot("by-hand", None, flavorRef=flavor) for _ in range(2)]
        [host] = set(cloud.settled(lab.cloud, *servers))
        assert f"{host} runs 2 servers of this booking" in up(1, status=1).stderr
        lab.cloud("compute", "DELETE", f"/servers/{servers[1]}")
        eventually(lambda: len(lab.cloud.all("servers")) == 1)
        assert [len(each["hosts"]) for each in json.loads(up(1).stdout)["bookings"]] == [1, 1]
        assert len(cloud.aggregates()["freepool"]["hosts"]) == len(names) - 1
        assert cloud.settled(lab.cloud, lab.cloud.boot("again", None, flavorRef=flavor)) == ["No valid host"]
    finally:
        lab.clean_up()
