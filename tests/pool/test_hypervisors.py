"""The pool's side of hypervisors, on a cloud that only lists them. tests/real/openstack has the aggregates."""

import asyncio
import dataclasses
from contextlib import aclosing

import pytest

from encamp.errors import InputError, PermanentError
from encamp.pool import ledger as ledgers
from encamp.pool import reservations
from encamp.pool.changes import ImportHypervisors, RemoveHosts
from encamp.pool.model import Ask, Holder
from encamp.pool.queries import GetCalendar, ListHosts
from encamp.provider import Hypervisor, Provider
from encamp.providers.pool import WholeHost
from encamp.service.service import Service


@pytest.fixture
def cloud():
    class Cloud(Provider):
        kinds = {"booking": WholeHost}  # noqa: RUF012
        hosts = {name: Hypervisor(name, {"vcpus": "8"}, servers=int(name == "busy")) for name in ("a", "b", "busy")}  # noqa: RUF012
        kept, is_away = set(), False

        async def diagnose(self):
            return ""

        async def hypervisors(self):
            return list(self.hosts.values())

        async def enrol(self, names):
            if self.is_away:
                raise PermanentError("it is away")
            self.kept.update(names)

        async def withdraw(self, names):
            self.kept.difference_update(names)

    return Cloud


def test_hypervisors_join_heal_and_leave(lab, cloud):
    def set_host(name, **changes):
        cloud.hosts[name] = dataclasses.replace(cloud.hosts[name], **changes)

    async def story(service, pool):
        async def statuses():
            return {host.name: host.status for host in await pool.execute(ListHosts())}

        async def booked():
            return [(each.status, each.hosts) for each in (await pool.execute(GetCalendar())).bookings]

        cloud.is_away = True
        with pytest.raises(PermanentError):
            await pool.execute(ImportHypervisors("cloud"))
        assert await statuses() == {"a": "quarantined", "b": "quarantined"}, "others' servers could still land there"
        cloud.is_away = False
        assert "it runs 1 server" in (await pool.execute(ImportHypervisors("cloud"))).skipped["busy"]
        assert (cloud.kept, await statuses()) == ({"a", "b"}, {"a": "free", "b": "free"})

        with ledgers.writing(service.store.database, lab.clock()) as ledger:
            ask, start = Ask("bookings.q", 1, 1, "vcpus >= 8", "cloud"), ledger.now + 60
            reservations.reserve(ledger, Holder(None, "job", "ann"), [ask], start, start + 60)
        set_host("a", healthy=False)
        assert await pool.heal() == ["a is disabled or down, so it is quarantined"]
        assert await booked() == [("scheduled", ["b"])]
        set_host("b", healthy=False)
        await pool.heal()
        assert await booked() == [("degraded", [])]
        set_host("a", healthy=True)
        assert await pool.heal() == ["a is back, and can be booked again"]
        assert await booked() == [("scheduled", ["a"])]

        set_host("b", servers=2)
        with pytest.raises(InputError, match="it runs 2 servers"):
            await pool.execute(RemoveHosts(["b"]))
        set_host("b", servers=0)
        await pool.execute(RemoveHosts(["b"]))
        assert (cloud.kept, list(await statuses())) == ({"a"}, ["a"])

    async def main():
        async with aclosing(Service(lab.home, None, {"cloud": cloud})) as service:
            await story(service, service.pool)

    asyncio.run(main())
