"""Who may see and do what with another owner's environment. tests/real/podman/test_sharing.py has the logins."""

import dataclasses
import json
import re

import pytest

import encamp
from encamp.errors import PermanentError
from encamp.provider import Provider
from encamp.service.access import Access
from encamp.ssh import authorized
from encamp.testing._memory import _Machine
from tests.server.rig import LAB, ONE
from tests.server.test_access import BODIES, routes
from tests.support import eventually

SHOP = """
ttl: 1h
machines:
  box: {provider: lab, vars: {word: "${secret.WORD}", ansible_password: plain-one, tier: front}}
outputs: {word: "${secret.WORD}"}
"""
FOR_COLLEAGUES = {
    "get_environment",
    "list_resources",
    "get_outputs",
    "get_logins",
    "list_events",
    "list_logs",
    "list_machines",
}


@pytest.fixture
def keys(monkeypatch):
    """The keys on each machine, by its tag. With the key `broken`, no machine answers."""
    found = {}

    async def set_keys(route, tag, public_keys):
        if "broken" in found:
            raise PermanentError("no route to host")
        found[tag] = list(public_keys)

    async def try_login(route):
        pass

    monkeypatch.setattr(authorized, "set_keys", set_keys)
    monkeypatch.setattr(authorized, "try_login", try_login)
    return found


def test_a_colleague_sees_that_environment_alone_gets_no_secret_and_changes_nothing(server, alice, keys):
    bob = server.caller("bob")
    alice.up("shop", SHOP, env={"WORD": "hunter-two"})
    alice.up("other")
    assert alice.do("shop", "share", colleague="bob")["shared_with"] == ["bob"]
    [hers] = alice.get("environments/shop/logins")["keys"].values()
    allowed = set()
    for method, path, what in routes(server):
        for name in ("other", "shop")[: 1 if what == "stream_events" else 2]:
            address = re.sub(r"\{\w+\}", "x", path.replace("{name}", name))
            body = None if method in ("GET", "DELETE") else BODIES.get(what, {})
            reply = bob(method, f"{address}?owner=alice&length=60", body)
            assert reply.status in (200, 403, 404), what
            if reply.status == 200:
                allowed.add((name, what))
            for secret in ("hunter-two", "plain-one", json.dumps(hers)[1:-1], '"other"'):
                assert secret not in reply.text, what
    assert allowed == {
        *(("shop", what) for what in FOR_COLLEAGUES),
        ("shop", "list_origins"),
        ("other", "list_origins"),
    }
    bob("GET", "environments/shop/outputs?owner=alice&secrets=true", status=403)
    assert bob.get("environments/shop/logins?owner=alice")["hosts"][0]["variables"] == {"word": "***", "tier": "front"}
    assert ("bob", "secrets.read") in [(each["actor"], each["action"]) for each in alice.get("audit")["items"]]
    assert "add --owner alice" in bob("GET", "environments/shop", status=404).error["message"]
    assert [each["name"] for each in bob.get("environments?shared=true")["items"]] == ["shop"]

    stream = bob.open("GET", "environments/shop/events/stream?owner=alice").getresponse()
    alice.do("shop", "share", colleague="bob", revoke=True)
    assert stream.status == 200
    assert b"event: end" not in stream.read()
    bob("GET", "environments/shop?owner=alice", status=403)
    alice.do("shop", "share", colleague="bob")
    alice.do("shop", "down")
    alice.up("shop")
    assert bob.get("environments?shared=true")["items"] == []


def test_a_slip_is_refused_and_a_revoke_that_misses_a_machine_fails_until_it_is_repeated(server, alice, cli, keys):
    bob = server.caller("bob")
    alice.up("shop")
    cli.use(alice)
    assert "nobody on this server is called 'bbo'" in cli.run("share", "bbo", "-e", "shop", status=2).stderr
    encamp.attach("shop").share("bob")
    assert "did you mean 'bob'" in cli.run("share", "--revoke", "bobb", "-e", "shop", status=2).stderr
    keys["broken"] = []
    said = cli.run("share", "--revoke", "bob", "-e", "shop", status=1).stderr
    assert "machines.box: no route to host" in said
    assert "may still be able to log in" in said
    bob("GET", "environments/shop?owner=alice", status=403)
    del keys["broken"]
    assert [len(each) for each in keys.values()] == [1]
    encamp.attach("shop").share("bob", revoke=True)
    assert list(keys.values()) == [[]]


def test_an_administrator_lists_and_changes_anybodys_and_a_member_cannot(server, alice, cli):
    root = server.caller("root", admin=True)
    alice.up("shop", "ttl: 1h\nmachines: {web: {provider: lab, count: 1}}")
    cli.use(root)
    assert (
        "No environment of root is up.\nAn administrator sees the other members' with --all" in cli.run("list").stderr
    )
    root.up("shop")
    assert [line.split()[-1] for line in cli.run("list", "--all").stdout.splitlines()] == ["OWNER", "alice", "root"]
    assert len(cli.json("scale", "web=2", "-e", "shop", "--owner", "alice")["machines"]) == 2
    assert "`encamp up --owner alice`" in cli.run("status", "-e", "shp", "--owner", "alice", status=2).stderr
    encamp.attach("shop", owner="alice").down()
    assert (alice.state("shop"), root.state("shop")) == ("down", "ready")
    cli.use(alice)
    for words in (["list", "--all"], ["down", "-e", "shop", "--owner", "root"]):
        assert "only an administrator" in cli.run(*words, status=2).stderr


def test_a_server_moves_a_waiting_lease_up_and_shows_holders_if_asked(serve):
    server = serve(drift_every="0.1s")
    root, alice, bob = server.caller("root", admin=True), server.caller("alice"), server.caller("bob")
    root("POST", "pool/hosts", {"name": "metal"}, status=201)
    hosts = "machines: {m: {provider: pool}}"
    root("POST", "pool/maintenance", {"names": ["metal"], "start": "now", "length": 3600}, status=201)
    first = alice.up("first", f"lease: {{start: earliest, for: 1h}}\n{hosts}")
    assert bob.up("second", f"lease: {{start: earliest, for: 1h}}\n{hosts}")["starts"] == first["expires"]
    assert [each["owner"] for each in bob.get("pool/calendar")["bookings"]] == ["root", "", "bob"]
    root("PATCH", "pool/rules", {"changes": {"show_holders": "yes"}}, status=200)
    assert [each["owner"] for each in bob.get("pool/calendar")["bookings"]] == ["root", "alice", "bob"]
    alice.do("first", "down")
    assert eventually(lambda: bob.get("environments/second")["starts"] == first["starts"])


def test_a_type_names_the_only_provider_of_that_type(serve):
    alice = serve().caller("alice")
    [machine] = alice.up("shop", "machines: {box: {provider: memory, count: 1}}")["machines"]
    assert machine["provider"] == "lab"
    assert len(alice.do("shop", "scale", counts={"box": 2})["machines"]) == 2
    assert alice.up("shop", "machines: {box: {provider: lab, count: 1}}")["machines"][0]["id"] == machine["id"]


def test_a_volume_follows_a_machine_whose_provider_goes_by_its_type(serve):
    file = "{volumes: {data: {}}, machines: {box: {provider: memory, volumes: [data]}}}"
    resources = serve().caller("alice").up("shop", file)["resources"]
    assert {each["key"]: each["provider"] for each in resources}["volumes.data"] == "lab"


def test_a_type_with_two_providers_names_neither(serve):
    alice = serve(providers={**LAB, "spare": LAB["lab"]}).caller("alice")
    refused = alice("PUT", "environments/shop", {"file": "machines: {box: {provider: memory}}"}, status=422)
    assert "offers lab, spare" in refused.error["message"]


@pytest.mark.parametrize(
    ("settings", "why"),
    [("connection: exec", "has `connection: exec`"), ("connection: winrm, password: x1", "has `connection: winrm`")],
)
def test_a_colleague_is_told_why_a_machine_takes_no_key(serve, cli, keys, monkeypatch, settings, why):
    monkeypatch.setattr(Provider, "connections", frozenset({"exec", "winrm"}))
    monkeypatch.setattr(_Machine, "understands", _Machine.understands | {"password"})
    route = Access.route  # the memory provider has no program to reach a machine with

    def with_a_program(self, record):
        return route(self, dataclasses.replace(record, facts={**record.facts, "exec": ["true"]}))

    monkeypatch.setattr(Access, "route", with_a_program)
    server = serve()
    alice, bob = server.caller("alice"), server.caller("bob")
    alice.up("shop", f"machines: {{box: {{provider: lab, {settings}}}}}")
    cli.use(alice)
    assert "bob cannot log in to machines.box" in cli.run("share", "bob", "-e", "shop").stderr
    cli.use(bob)
    for command, *words in (["ssh", "box"], ["password", "box"], ["cp", "box:a", "."]):
        said = cli.run(command, "--owner", "alice", "-e", "shop", *words, status=1).stderr
        assert f"you cannot log in to box: it {why}" in said


def test_an_administrators_down_that_leaves_a_members_up_fails_unless_it_is_their_own_repeated(server, alice, cli):
    root = server.caller("root", admin=True)
    alice.up("shop")
    cli.use(root)
    assert "alice's shop stays up; add --owner alice" in cli.run("down", "-e", "shop", status=2).stderr
    cli.run("down", "-e", "shop", "--owner", "root")
    cli.run("down", "-e", "nobodys")
    root.up("shop")
    assert ["alice" in cli.run("down", "-e", "shop").stderr for _ in range(2)] == [False, True]
    assert alice.state("shop") == "ready"


def test_a_change_for_a_misspelt_owner_is_refused(server, alice, cli):
    root = server.caller("root", admin=True)
    alice.up("shop")
    cli.use(root)
    said = cli.run("down", "-e", "shop", "--owner", "alcie", status=2).stderr
    assert "nobody on this server is called 'alcie'" in said
    assert root.get("operations?owner=alcie")["items"] == []
    root.ended(root("PUT", "environments/job?owner=tokenless", {"file": ONE}, status=202).json)
    cli.run("down", "-e", "job", "--owner", "tokenless")


def test_pool_list_says_whose_environment_holds_a_host_once_holders_are_shown(server, alice, cli, keys):
    root = server.caller("root", admin=True)
    root("POST", "pool/hosts", {"name": "metal"}, status=201)
    alice.up("shop", "ttl: 1h\nmachines: {m: {provider: pool, ready: none}}")
    cli.use(server.caller("bob"))
    assert not {"shop", "alice"} & {*cli.run("pool", "list").stdout.split()}
    root("PATCH", "pool/rules", {"changes": {"show_holders": "yes"}}, status=200)
    assert cli.run("pool", "list").stdout.splitlines()[1].split()[:4] == ["metal", "booked", "shop", "alice"]


def test_a_colleagues_down_says_that_what_is_shared_stays_up(server, alice, cli, keys):
    cli.use(server.caller("bob"))
    alice.up("shop")
    assert "alice" not in cli.run("down", "-e", "shop").stderr
    alice.do("shop", "share", colleague="bob")
    assert "alice's shop, which is shared with you, stays up" in cli.run("down", "-e", "shop").stderr
    assert alice.state("shop") == "ready"


def test_an_owner_who_may_queue_nothing_can_still_be_cleaned_up_after(serve):
    server = serve()
    alice = server.caller("alice")
    alice.up("shop")
    server.__exit__()
    server._config.write_text(json.dumps({"providers": LAB, "owners": {"alice": {"operations": 0}}}))
    server.__enter__()
    alice("POST", "environments/shop/operations", {"action": "stop"}, status=429)
    assert alice.do("shop", "down")["status"] == "down"


def test_a_colleagues_key_leaves_the_account_that_a_machine_had_before(server, alice, keys, monkeypatch):
    counts, closed = {}, set()

    async def set_keys(route, tag, public_keys):
        if route.user in closed:
            raise PermanentError("permission denied")
        counts[route.user] = len(public_keys)

    def log_in_as(user):
        alice.up("shop", f"machines: {{box: {{provider: lab, user: {user}}}}}")

    monkeypatch.setattr(authorized, "set_keys", set_keys)
    server.caller("bob")
    log_in_as("first")
    alice.do("shop", "share", colleague="bob")
    log_in_as("second")
    assert counts == {"first": 0, "second": 1}
    closed.add("second")
    log_in_as("third")
    assert "may still be in the account of second" in json.dumps(alice.get("environments/shop/events"))
    closed.clear()
    alice.do("shop", "share", colleague="bob", revoke=True)
    assert counts == {"first": 0, "second": 0, "third": 0}
