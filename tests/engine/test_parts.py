"""A machine's own disk, and links that the cloud undoes with the machine."""

import asyncio
from contextlib import suppress

import pytest

from encamp.errors import InputError
from encamp.model import Phase
from encamp.provider import Resource, reference
from encamp.service.service import Service
from encamp.testing._memory import provider_for

SITE = "{volumes: {data: {}}, machines: {db: {volumes: [data]}}}"


@pytest.fixture(autouse=True)
def own_disks(lab):
    """Every machine has a disk of its own, and deleting a machine deletes its attachments."""
    provider = provider_for({"ends_with_machine": True}, main=lab.cloud, spare=lab.spare)
    machine, delete = provider.kinds["machine"], lab.cloud.delete

    class WithDisk(machine):
        def expand(self, declared):
            yield from super().expand(declared)
            yield Resource(f"disks.{declared.name}", "disk", {"near": reference(declared.key)}, part_of=declared.key)

    def delete_with_links(thing_id, at):
        for link in lab.cloud.alive("attachment", at=at):
            if link.spec["needs"][0] == thing_id:
                delete(link.id, at)
        delete(thing_id, at)

    disk = type("Disk", (provider.kinds["attachment"],), {"name": "disk", "holds_data": True})
    provider.kinds = {**provider.kinds, "machine": WithDisk, "disk": disk}
    lab.cloud.delete = delete_with_links
    lab.services["state"] = Service(lab.folder / "state", lab.events.append, {"memory": provider}, lab.time)


def test_a_failed_disk_is_replaced_only_when_asked(lab):
    lab.up(SITE)
    disk = lab.things()["disks.db"]
    lab.cloud.force(disk, Phase.FAILED)
    with pytest.raises(InputError, match="encamp up --replace db"):
        lab.up()
    assert not disk.doomed
    assert (lab.up(replace=["db"]).status, disk.doomed) == ("ready", True)


def test_a_disk_that_has_outlived_its_machine_is_replaced_only_when_asked(lab):
    lab.up(SITE)
    lab.cloud.force(lab.things()["machines.db"], None)
    plan = lab.plan()
    assert ({each.key: each.action for each in plan.changes}["disks.db"], plan.needs_replace) == (
        "replace",
        ["disks.db"],
    )
    with pytest.raises(InputError, match="encamp up --replace db`"):
        lab.up()
    assert "disks.db" in lab.things()
    assert lab.up(replace=["db"]).status == "ready"


@pytest.mark.parametrize("command", ["down", "replace", "rename"])
def test_a_removal_that_is_cut_short_anywhere_loses_and_leaks_nothing(lab, command):
    weather = lab.cloud.weather
    weather.latency, weather.build, weather.lag = 1, 3, 4
    for seconds in range(1, 16, 2):
        lab.up(SITE)
        work = {
            "down": lambda: lab.service().down("lab"),
            "replace": lambda: lab.starting(replace=["db"]),
            "rename": lambda: lab.starting(SITE.replace("db:", "store:")),
        }[command]
        volume = lab.things()["volumes.data"]
        with suppress(TimeoutError):
            lab.run(asyncio.wait_for(work(), seconds))
        assert lab.up(SITE).status == "ready"
        assert sorted(lab.things()) == ["attachments.db-data", "disks.db", "machines.db", "volumes.data"]
        assert command == "down" or not volume.doomed
        lab.down()
        assert (lab.things(), lab.cloud.twins) == ({}, [])
