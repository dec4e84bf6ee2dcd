"""A lease of Blazar's API as an environment, on a cloud that only keeps specs. tests/real/blazar has the real one."""

import pytest

from encamp.errors import PermanentError, SettingError
from encamp.pool.changes import ChangeRules
from encamp.provider import Hypervisor, Kind, Observed, Phase, Provider, Resource, Settings
from encamp.server.runner import run_pending
from encamp.service.commands.down import Down
from encamp.service.commands.schedule import Extend
from tests.pool.test_blazar import SMALL, Api


class Options(Settings):
    guest_project: str | None = None


class Lent(Kind):
    understands = frozenset({"where", "size", "cpus", "memory", "disk", "affinity"})
    updatable = frozenset({"hosts"})
    booked = relabels = deletes_at_once = True
    holds_data = False

    def expand(self, declared):
        spec = {"hosts": list(declared.hosts), "for": self.provider.options.guest_project, "called": declared.name}
        return [Resource(declared.key, "booking", spec)]

    async def observe(self, query):
        return list(self.provider.made.values())

    async def create(self, request):
        return await self.update(request, None)

    async def update(self, request, observed):
        if self.provider.faults:
            raise self.provider.faults.pop()
        self.provider.made["7"] = Observed("7", Phase.READY, request.labels, raw=request.spec)
        return self.provider.made["7"]

    async def delete(self, observed):
        self.provider.made.pop(observed.id, None)

    async def sizes(self):
        return {"f1": [4, 512, 0]}

    async def size_for(self, project, name):
        if name != "small":
            raise SettingError("size", "there is no such flavor")
        return {"id": "f1", "vcpus": 4, "ram": 512, "disk": 0}

    async def project_id(self, name):
        return f"id-of-{name}"

    async def subnet_of(self, network, address):
        return None


@pytest.fixture
def api(lab):
    class Cloud(Provider):
        kinds, made, faults = {"booking": Lent}, {}, []
        grace, pace = 0.0, (0.001, 0.01)

        async def diagnose(self):
            return ""

        async def hypervisors(self):
            return [Hypervisor(name, {"vcpus": "8", "memory_mb": "4096"}) for name in "ab"]

        async def enrol(self, names):
            pass

    Cloud.Options = Options
    made = Api(lab, lab.write("providers: {lab: {type: cloud}}", "server.yaml"), {"cloud": Cloud})
    made.cloud = Cloud
    for name in "ab":
        made("POST", "/os-hosts", {"name": name}, by="root")
    made.loop.run(made.core.service("root").pool.execute(ChangeRules({"project": "demo"}, "ann")))
    yield made
    made.close()


def environment_of(api):
    return api.core.store.environments()[0].name


def after_the_servers_turn(api, lease):
    api.loop.run(run_pending(api.core, "ann", environment_of(api)))
    return api("GET", f"/leases/{lease['id']}")


def lent(api):
    return [each.raw for each in api.cloud.made.values()]


def test_a_lease_is_handed_over_at_its_start_follows_its_updates_and_is_taken_back(api, lab):
    lease = api.lease("09:00", "10:00", {"resource_type": "flavor:instance", "flavor_id": "small", "amount": 2})
    key = lease["reservations"][0]["id"]
    assert (lease["project_id"], lease["reservations"][0]["flavor_id"]) == ("id-of-demo", key)
    assert (after_the_servers_turn(api, lease)["status"], lent(api)) == ("PENDING", [])
    lab.set_time("09:00")
    running = after_the_servers_turn(api, lease)
    assert (running["status"], running["reservations"][0]["aggregate_id"]) == ("ACTIVE", 7)
    assert lent(api) == [{"hosts": ["a", "a"], "for": "id-of-demo", "called": key}]

    api.change(lease, reservations=[{"id": key, "amount": 5}], end_date="12:00", status=409)
    assert after_the_servers_turn(api, lease) == running
    assert api.change(lease, reservations=[{"id": key, "amount": 3}], end_date="11:00")["status"] == "UPDATING"
    assert (after_the_servers_turn(api, lease)["status"], lent(api)[0]["hosts"]) == ("ACTIVE", ["a", "a", "b"])
    api.loop.run(api.core.service("ann").execute(environment_of(api), Extend(3600)))
    assert api.change(lease, name="longer")["end_date"] == "2090-01-02T12:00:00.000000"

    lab.set_time("09:30")
    assert api.change(lease, end_date="now")["status"] == "TERMINATING"
    api.lease("09:30", "10:00", by="bob", status=409)  # not until they have been taken back
    assert (after_the_servers_turn(api, lease)["status"], lent(api)) == ("TERMINATED", [])
    assert lab.statuses() == {"a": "free", "b": "free"}


def test_a_start_that_fails_is_an_error_that_an_update_mends_and_delete_takes_everything_back(api, lab):
    api.cloud.faults.append(PermanentError("Nova says no"))
    lease = api.lease("now", "10:00", {"max": 2})
    failed = after_the_servers_turn(api, lease)
    assert (failed["status"], "Nova says no" in failed["status_reason"]) == ("ERROR", True)
    api.change(lease, end_date="10:00")
    assert (after_the_servers_turn(api, lease)["status"], lent(api)[0]["hosts"]) == ("ACTIVE", ["a", "b"])
    api.change(lease, reservations=[{"id": lease["reservations"][0]["id"], "max": 1}], status=409)
    api("DELETE", f"/leases/{lease['id']}")
    assert (lent(api), lab.calendar(), api("GET", "/leases")) == ([], {}, [])


def test_a_refusal_leaves_nothing_and_a_lease_ends_with_its_environment(api, lab):
    api.lease("09:00", "10:00", SMALL | {"amount": 5}, status=409)
    api.lease("09:00", "10:00", {"resource_type": "flavor:instance", "flavor_id": "huge", "amount": 1}, status=400)
    assert "bob has no project" in api.lease("09:00", "10:00", SMALL, by="bob", status=409)
    assert (api.core.store.environments(), api("GET", "/leases", by="root")) == ([], [])
    lease = api.lease("09:00", "10:00", SMALL)
    api.loop.run(api.core.service("ann").execute(environment_of(api), Down()))
    assert "only be renamed" in api.change(lease, end_date="11:00", status=400)
    assert api.change(lease, name="old")["status"] == "TERMINATED"
