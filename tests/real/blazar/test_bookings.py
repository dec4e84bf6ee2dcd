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

pytestmark = pytest.mark.real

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
        networks: {{lan: {{router: true}}}}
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
        kill_at(lab, "down", "bookings.pair deleting")
        lab.run("down")
        assert lab.cloud.all("servers") == []
    finally:
        lab.clean_up()
    assert cloud.everything() == before
