"""Nothing is taken for gone, or replaced, on the word of a listing, another region or a status."""

import json

import pytest

from tests.providers.support import state_put_back
from tests.real.openstack.bed import admin
from tests.real.openstack.proxy import behind_a_proxy
from tests.support import eventually

pytestmark = pytest.mark.real
JSON = {"Content-Type": "application/json"}


def answer(body, status=200):
    return lambda _: (status, JSON, json.dumps(body).encode())


def test_what_listings_leave_out_is_neither_made_again_nor_forgotten(lab):
    before = lab.cloud.everything()
    proxy = behind_a_proxy(lab)
    lab.declare("""
        networks: {lan: {}}
        volumes: {data: {size: 1GiB}}
        machines: {box: {networks: [lan], volumes: [data], public_ip: true, ready: none}}
    """)
    lab.run("up")
    made = lab.cloud.everything()
    for path in ("servers/detail", "volumes/detail", "os-keypairs"):
        proxy.always(rf"GET .*/{path}(\?|$)", answer({path.removesuffix("/detail").removeprefix("os-"): []}))
    for path in ("networks", "routers", "security-groups", "floatingips"):
        proxy.always(rf"GET .*/{path}\?project_id=", answer({path.replace("-", "_"): []}))

    proxy.calls.clear()
    lab.run("up")
    assert {call.method for call in proxy.calls} == {"GET"}
    assert lab.cloud.everything() == made
    lab.run("down")
    assert lab.cloud.everything() == before


def test_a_server_whose_cell_is_down_is_waited_for(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    proxy = behind_a_proxy(lab)
    lab.declare("machines: {box: {ready: none}}")
    [box] = lab.json("up")["machines"]

    def cell_goes_down_for_a_while():
        proxy.always("GET .*/servers/detail", answer({"servers": []}))
        for _ in range(3):
            proxy.once(f"GET .*/servers/{box['id']}$", answer({"server": {"id": box["id"], "status": "UNKNOWN"}}))

    cell_goes_down_for_a_while()
    assert lab.machines("up")["box"]["id"] == box["id"]
    assert (len(proxy.seen("POST .*/servers$")), proxy.faults) == (1, [])
    cell_goes_down_for_a_while()
    lab.run("down")
    assert lab.cloud.everything() == before


def test_another_region_in_clouds_yaml_makes_no_command_forget(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    lab.log_in(region_name="")
    lab.declare("machines: {box: {ready: none}}")
    lab.run("up")
    made = lab.cloud.everything()

    empty_region = behind_a_proxy(lab)
    empty_region.always("GET .*/(servers/detail|os-keypairs$)", answer({"servers": [], "keypairs": []}))
    empty_region.always(r" .*/(servers|os-keypairs)/(?!detail)", answer({}, 404))
    lab.log_in(**empty_region.overrides, region_name="RegionTwo")
    for command in ("up", "down"):
        assert "RegionOne" in lab.run(command, status=1).stderr
    assert {call.method for call in empty_region.calls} <= {"GET"}
    assert lab.cloud.everything() == made

    lab.log_in(region_name="RegionOne")
    lab.run("down")
    assert lab.cloud.everything() == before


def test_a_server_that_was_ready_and_is_in_error_is_replaced_only_when_named(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    lab.declare("machines: {box: {ready: none}}")
    [box] = lab.json("up")["machines"]
    admin()("compute", "POST", f"/servers/{box['id']}/action", **{"os-resetState": {"state": "error"}})
    eventually(lambda: lab.machines()["box"]["status"] == "failed")

    assert "--replace box" in lab.run("up", status=2).stderr
    assert [each["id"] for each in lab.cloud.all("servers")] == [box["id"]]
    new = lab.machines("up", "--replace", "box")["box"]["id"]
    assert [each["id"] for each in lab.cloud.all("servers")] == [new] != [box["id"]]


def test_down_leaves_nothing_where_deletes_are_soft(lab):
    before = lab.cloud.everything()
    proxy = behind_a_proxy(lab)
    lab.declare("networks: {lan: {}}\nmachines: {box: {networks: [lan], ready: none}}")
    [box] = lab.json("up")["machines"]
    path = f".*/servers/{box['id']}"

    def soft_delete(call):
        """Nova hides the server, which keeps its port, until it is deleted by force."""
        proxy.always("GET .*/servers/detail", answer({"servers": []}))
        proxy.always(f"GET {path}$", show_as_soft_deleted)
        return 204, {}, b""

    def show_as_soft_deleted(call):
        status, headers, body = call.forward()
        is_forced = proxy.seen(f"POST {path}/action")
        return status, headers, body if is_forced else body.replace(b'"ACTIVE"', b'"SOFT_DELETED"')

    proxy.always(f"DELETE {path}$", soft_delete)
    lab.run("down")
    assert json.loads(proxy.seen(f"POST {path}/action")[0].body) == {"forceDelete": None}
    assert lab.cloud.everything() == before


def test_what_a_restored_state_adopts_serves_later_commands(lab):
    before, file = lab.cloud.everything(), "networks: {a: {}, b: {}}\n"
    lab.declare(file)
    lab.run("up")
    lab.write("heat_template_version: wallaby", "empty.yaml")
    lab.declare(file + "stacks: {s: {template: empty.yaml}}\nmachines: {box: {networks: [a, b], ready: none}}")
    with state_put_back(lab.home):
        first = lab.machines("up")["box"]
    for _ in range(2):
        again = lab.machines("up")["box"]
        assert (again["id"], again["address"]) == (first["id"], first["address"])
    lab.run("down")
    assert lab.cloud.everything() == before
