"""Blazar's rules, in process. tests/real/blazar holds the shapes against the real client and server."""

import asyncio
import json

import pytest
import sqlalchemy as sa
from fastapi import FastAPI

from encamp.compat import blazar
from encamp.server.middleware import Middleware
from encamp.server.server import Server
from encamp.store.pool_tables import blazar_leases
from encamp.store.store import Store

ONE = {"resource_type": "physical:host", "min": 1, "max": 1, "hypervisor_properties": "", "resource_properties": ""}
SMALL = {"resource_type": "virtual:instance", "vcpus": 4, "memory_mb": 512, "disk_gb": 0, "amount": 1}
ADDRESS = {"resource_type": "virtual:floatingip", "network_id": "public", "amount": 1}


def on(clock_time):
    return f"2090-01-02 {clock_time}" if ":" in clock_time else clock_time


class Api:
    def __init__(self, lab, config=None, providers=None):
        self.core, self.loop = Server(Store(lab.home), config, providers, lab.clock), asyncio.Runner()
        self._tokens = {
            name: self.core.tokens.create(name, name == "root", 0, None, "")[1] for name in ("root", "ann", "bob")
        }
        self._app = FastAPI()
        self._app.add_middleware(Middleware, server=self.core, most_requests=10)
        self._app.include_router(blazar.router(self.core))

    def __call__(self, method, path, body=None, *, status=None, by="ann"):
        """What the reply wraps, or the message of a refusal."""
        sent = []

        async def receive():
            return {"type": "http.request", "body": body if isinstance(body, bytes) else json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        path, _, query = f"/v1{path}".partition("?")
        headers = [(b"x-auth-token", self._tokens.get(by, by).encode())]
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode(), "headers": headers}
        self.loop.run(self._app(scope, receive, send))
        assert sent[0]["status"] == (status or {"POST": 201, "DELETE": 204}.get(method, 200)), sent[1]["body"]
        reply = json.loads(sent[1]["body"] or '{"": null}')
        assert not status or reply["error_code"] == status
        return reply["error_message"] if status else next(iter(reply.values()))

    def lease(self, start, end, *reservations, name="job", extra=(), **options):
        body = {"name": name, "start_date": on(start), "end_date": on(end), **dict(extra)}
        return self(
            "POST", "/leases", {**body, "reservations": [ONE | each for each in reservations or [{}]]}, **options
        )

    def close(self):
        self.loop.run(self.core.aclose())
        self.loop.close()

    def change(self, lease, *, status=None, **body):
        body = {key: on(value) if key.endswith("_date") else value for key, value in body.items()}
        return self("PUT", f"/leases/{lease['id']}", body, status=status)


@pytest.fixture
def api(lab):
    made = Api(lab)
    made("POST", "/os-hosts", {"name": "a", "vcpus": 10, "gpu": "a100"}, by="root")
    made("POST", "/os-hosts", {"name": "b", "vcpus": "9"}, by="root")
    yield made
    made.close()


def test_leases_and_environments_share_one_ledger(api, lab):
    big = {"hypervisor_properties": '[">", "$vcpus", "9"]', "resource_properties": '["=", "$gpu", "a100"]'}
    lease = api.lease("09:00", "10:00", {}, big)
    assert sorted(each["hosts"] for each in lab.pool("calendar")["bookings"]) == [["a"], ["b"]]
    lab.book("env", "09:30", "1h", status=3)
    lab.book("env", "10:00", "1h", m={"count": 2})
    assert api.change(lease, end_date="10:01", status=409).startswith("Not enough hosts available")
    assert api("GET", f"/leases/{lease['id']}") == lease

    wanted = lease["reservations"][1]["id"]
    assert [len(each["reservations"]) for each in api("GET", "/os-hosts/allocations")] == [2, 2]
    found = api("GET", f"/os-hosts/allocations?reservation_id={wanted}")
    assert [[each["lease_id"] for each in host["reservations"]] for host in found] == [[lease["id"]], []]
    api.change(lease, name="renamed")
    assert set(lab.calendar()) == {"renamed", "env"}
    api("DELETE", f"/leases/{lease['id']}")
    assert set(lab.calendar()) == {"env"}


def test_a_lease_follows_the_clock_and_keeps_its_hosts_while_it_runs(api, lab):
    def stage():
        now = api("GET", f"/leases/{lease['id']}")
        return now["status"], now["reservations"][0]["status"], [each["status"] for each in now["events"]].count("DONE")

    lease = api.lease("08:00", "11:00")
    assert api.change(lease, start_date="09:00", end_date="12:00")["events"][2]["time"] == "2090-01-02T11:00:00.000000"
    lab.book("picky", "13:00", "1h", m={"where": "gpu == a100"})
    assert stage() == ("PENDING", "pending", 0)
    lab.set_time("09:00")
    assert stage() == ("ACTIVE", "active", 1)
    assert "booked by another owner" in api.change(lease, end_date="14:00", status=409)
    api.change(lease, start_date="10:00", status=400)
    api.change(lease, reservations=[{"id": lease["reservations"][0]["id"], "max": 2}])
    assert lab.calendar()["job"] == ("09:00", "12:00", "a", "b")
    lab.set_time("10:00")
    api.change(lease, end_date="now")
    assert stage() == ("TERMINATED", "deleted", 3)
    assert lab.statuses() == {"a": "free", "b": "free"}
    assert "only be renamed" in api.change(lease, end_date="12:00", status=400)
    assert api.change(lease, name="old")["name"] == "old"


def test_a_quarantine_degrades_a_lease(api, lab):
    api.lease("09:00", "10:00", {"min": 2, "max": 2})
    lab.pool("set", "a", "--quarantine", "smoke")
    (lease,) = api("GET", "/leases")
    assert lease["degraded"] is lease["reservations"][0]["missing_resources"] is True
    assert [host["reservable"] for host in api("GET", "/os-hosts")] == [False, True]
    assert api.change(lease, name="renamed")["degraded"]
    api("POST", "/os-hosts", {"name": "c"}, by="root")
    assert not api("GET", f"/leases/{lease['id']}")["degraded"]


def test_every_route_checks_the_token_and_the_owner(api):
    lease, host = api.lease("09:00", "10:00"), api("GET", "/os-hosts")[0]
    for token in ("", "wrong"):
        api("GET", "/leases", by=token, status=401)
    for method in ("GET", "PUT", "DELETE"):
        api(method, f"/leases/{lease['id']}", {"name": "mine"}, by="bob", status=404)
    assert (api("GET", "/leases", by="bob"), api("GET", "/leases", by="root")) == ([], [lease])
    assert api("GET", f"/os-hosts/{host['id']}/allocation", by="bob")["reservations"][0]["lease_id"] == ""
    for method, path in (
        ("POST", ""),
        ("PUT", f"/{host['id']}"),
        ("DELETE", f"/{host['id']}"),
        ("PATCH", "/properties/gpu"),
    ):
        api(method, f"/os-hosts{path}", {"name": "c", "private": True}, status=403)
    trail = api.core.audit.trail("ann", None, 9)
    assert [each["action"] for each in trail] == ["blazar.refused"] * 4 + ["blazar.lease.create"]
    assert all(each["token"] for each in trail)


def test_faulty_leases_are_refused_by_name_and_leave_nothing(api, lab):
    lab.pool("rules", "max_length=8h")
    for reservation, status, said in (
        ({"resource_type": "network"}, 400, "'network' is not supported"),
        ({"resource_type": "virtual:instance"}, 400, "reservations.1.amount: Field required"),
        (SMALL | {"affinity": "near"}, 400, "reservations.1.affinity"),
        (SMALL | {"vcpus": ""}, 400, "reservations.1.vcpus"),
        ({"resource_type": "flavor:instance", "flavor_id": 1, "amount": 1}, 403, "--owner ann project=NAME"),
        (ADDRESS | {"required_floatingips": ["192.0.2.1", "192.0.2.2"]}, 400, "more required_floatingips"),
        (ADDRESS, 400, "Not enough floating IPs available"),
        ({"before_end": "snapshot"}, 400, "'snapshot' is not supported"),
        ({"min": 2}, 400, "max is less than min"),
        ({"min": 0}, 400, "reservations.1.min"),
        ({"resource_properties": '["=", "gpu", "a100"]'}, 400, "is no requirement"),
        ({"resource_properties": '["=", "$ram", "1"]'}, 400, "no host has the property 'ram'"),
        ({"min": 2, "max": 2}, 409, "Not enough hosts available"),
    ):
        assert said in api.lease("09:00", "10:00", {}, reservation, status=status)
    assert "Required format" in api.lease("9 am", "10:00", status=400)
    assert "later than start" in api.lease("10:00", "10:00", status=400)
    assert "limit of 8h" in api.lease("01:00", "10:00", status=400)
    assert "one line" in api.lease("09:00", "10:00", name="a\0", status=400)
    api.lease("09:00", "10:00", extra={"before_end_date": on("10:00")}, status=403)
    for body in (b"[1]", b"\xff", b"[" * 40_000):
        api("POST", "/leases", body, status=400)
    assert "50,000 JSON values" in api("POST", "/leases", b"[" * 100_000, status=413)
    lab.set_time("09:01")
    assert "later than current" in api.lease("09:00", "10:00", status=400)
    assert (api("GET", "/leases"), lab.calendar()) == ([], {})


def test_hosts_and_their_properties(api, lab):
    host = api("GET", "/os-hosts")[0]
    path, root = f"/os-hosts/{host['id']}", {"by": "root"}
    assert (host["id"].isdigit(), host["vcpus"], host["gpu"]) == (True, 10, "a100")
    api("POST", "/os-hosts", {"name": "a"}, status=409, **root)
    lease = api.lease(
        "09:00",
        "10:00",
        {"resource_properties": '["=", "$hypervisor_hostname", "a"]', "hypervisor_properties": '["=", "$gpu", "a100"]'},
    )
    api("PUT", path, {"gpu": None}, status=409, **root)
    api("DELETE", path, status=409, **root)
    assert api("PUT", path, {"rack": "7"}, **root)["rack"] == "7"
    api("PATCH", "/os-hosts/properties/rack", {"private": True}, **root)
    assert api("GET", "/os-hosts/properties?all=True") == [{"property": "gpu"}]
    assert api("GET", "/os-hosts/properties?all=True&detail=True", **root)[1] == {
        "property": "rack",
        "private": True,
        "values": ["7"],
    }
    lab.set_time("10:00")
    assert "gpu" not in api("PUT", path, {"gpu": None}, **root)
    api("DELETE", path, **root)
    api("GET", path, status=404)
    assert api("GET", f"/leases/{lease['id']}")["status"] == "TERMINATED"


def test_instances_share_hosts_and_a_running_reservation_only_grows(api, lab):
    for name in "ab":
        lab.pool("set", name, "memory_mb=64GiB")
    lease = api.lease("09:00", "10:00", SMALL | {"amount": 2, "affinity": "False"})
    [wanted] = lease["reservations"]
    assert (wanted["affinity"], wanted["amount"], wanted["flavor_id"]) == (False, 2, None)
    assert "Not enough hosts" in api.lease("09:00", "10:00", SMALL | {"amount": 2, "affinity": True}, status=409)
    api.lease("09:00", "10:00", status=409)
    api.change(lease, reservations=[{"id": wanted["id"], "affinity": "None", "vcpus": 2}])
    lab.set_time("09:00")
    for change in ({"vcpus": 1}, {"amount": 1}, {"amount": 10}):
        api.change(lease, reservations=[{"id": wanted["id"], **change}], status=409)
    api.change(lease, reservations=[{"id": wanted["id"], "amount": 9}], end_date="11:00")
    assert [each["instances"] for each in lab.pool("calendar")["bookings"]] == [{"a": 5, "b": 4}]
    assert [len(each["reservations"]) for each in api("GET", "/os-hosts/allocations")] == [1, 1]


def test_floating_ips_are_booked_by_network_and_are_no_hosts(api, lab):
    def enrol(address, network="public", **options):
        body = {"floating_network_id": network, "floating_ip_address": address}
        return api("POST", "/floatingips", body, **{"by": "root", **options})

    first, *_ = enrol("192.0.2.1"), enrol("192.0.2.2"), enrol("192.0.2.3"), enrol("192.0.2.4", "other")
    enrol("192.0.2.1", status=409), enrol("192.0.2", status=400), enrol("192.0.2.9", by="ann", status=403)
    assert api("GET", f"/floatingips/{first['id']}") == api("GET", "/floatingips")[0] == first
    assert [len(api("GET", f"/os-hosts{path}")) for path in ("", "/allocations", "/properties")] == [2, 2, 1]
    api.lease("09:00", "10:00", {"min": 3, "max": 3}, status=409)

    lease = api.lease("09:00", "10:00", ADDRESS | {"amount": 2, "required_floatingips": ["192.0.2.1"]})
    assert sorted(each["hosts"] for each in lab.pool("calendar")["bookings"]) == [["192.0.2.1"], ["192.0.2.2"]]
    api.lease("09:30", "10:30", ADDRESS | {"required_floatingips": ["192.0.2.2"]}, status=400)
    api("DELETE", f"/floatingips/{first['id']}", by="root", status=409)
    lab.set_time("09:00")
    key = lease["reservations"][0]["id"]
    for change in ({"amount": 1}, {"network_id": "other"}, {"required_floatingips": ["192.0.2.3"]}):
        api.change(lease, reservations=[{"id": key, **change}], status=400)
    grown = api.change(lease, reservations=[{"id": key, "amount": 3, "required_floatingips": []}])
    assert grown["reservations"][0]["required_floatingips"] == []
    assert [name for name, status in lab.statuses().items() if status == "free"] == ["192.0.2.4", "a", "b"]
    lab.set_time("10:00")
    api("DELETE", f"/floatingips/{first['id']}", by="root")


def test_a_lease_that_an_earlier_release_stored_still_shows_and_changes(api):
    lease = api.lease("09:00", "10:00")
    [(data,)] = api.core.store.database.rows(sa.select(blazar_leases.c.data))
    for each in data["reservations"].values():
        del each["resource_type"]
    earlier = {key: value for key, value in data.items() if not key.startswith(("provider", "project", "environment"))}
    api.core.store.database.change(blazar_leases.update().values(data=earlier))
    assert api("GET", f"/leases/{lease['id']}") == lease
    assert api.change(lease, end_date="11:00")["reservations"][0]["resource_type"] == "physical:host"
