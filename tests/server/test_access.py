"""Tokens, owners, limits and the audit trail."""

import json
import re
import time
from contextlib import closing

import pytest

from tests.server.rig import ONE, Caller
from tests.support import eventually

SECRET = "machines: {hers: {provider: lab}}\noutputs: {word: '${secret.WORD}'}\nttl: 1h"
BODIES = {
    "name_run": {"name": "fresh-123456", "source": "encamp.yaml"},
    "up": {"file": ONE},
    "plan": {"file": ONE},
    "list_needs": {"file": ONE},
    "change": {"action": "down"},
    "sign_certificate": {"request": "x"},
    "collect": {"remove": True},
    "create_token": {"owner": "alice"},
    "change_rules": {"changes": {"gap": "1m"}},
    "add_host": {"name": "more"},
    "import_hosts": {"hosts": {"more": {}}},
    "import_hypervisors": {"provider": "lab"},
    "remove_hosts": {"names": ["metal"]},
    "plan_maintenance": {"names": ["metal"], "start": "+9d", "length": 60},
}


def routes(server):
    """All of them, from the specification, so that a new one is held to this too."""
    for path, methods in Caller(server.url, None).get("openapi.json")["paths"].items():
        for method, described in methods.items():
            if path != "/healthz":
                yield method.upper(), path, described["operationId"]


def test_no_token_no_answer(server, alice):
    expired, revoked = server.caller("old", ttl=0.001), server.caller("gone")
    revoked("DELETE", f"tokens/{revoked.token.split('_')[1]}", status=200)
    forged = alice.token[:-1] + ("A" if alice.token[-1] != "A" else "B")
    found = list(routes(server))
    assert len(found) > 35
    for method, path, _ in found:
        for token in (None, "nonsense", forged, expired.token, revoked.token):
            reply = Caller(server.url, token)(method, re.sub(r"\{\w+\}", "x", path), status=401)
            assert reply.headers["WWW-Authenticate"] == "Bearer"


def test_one_owner_can_neither_read_nor_change_anothers_by_any_route(server, alice):
    root, bob = server.caller("root", admin=True), server.caller("bob")
    root("POST", "pool/hosts", {"name": "metal", "properties": {"address": "127.0.0.1"}}, status=201)
    operation = alice.ended(alice.submit("private", "up", file=SECRET, env={"WORD": "hunter-two"}))
    booked = alice.up("later", "lease: {start: +1d, for: 1h}\nmachines: {m: {provider: pool}}")

    def hers():
        return [alice.get(path) for path in ("environments", "operations", "tokens", "bookings", "audit")]

    before, environment_id = hers(), operation["result"]["id"]
    values = {"name": "private", "operation": operation["id"], "token": alice.token.split("_")[1], "host": "metal"}
    bodies = {**BODIES, "list_spares": BODIES["plan"], "erase": {"id": environment_id, "provider": "lab"}}
    # His own `up` goes last: until then he has nothing of that name.
    for method, path, what in sorted(routes(server), key=lambda route: route[2] == "up"):
        path, body = (
            path.format(**values, window="x", step="x", machine="x"),
            None if method in ("GET", "DELETE") else bodies.get(what, {}),
        )
        assert bob(method, f"{path}?owner=alice&length=60", body).status == 403, what
        for query in ("everybody=true&length=60", "secrets=true&length=200000")[what == "up" :]:
            reply = bob(method, f"{path}?{query}", body)
            assert reply.status in (200, 202, 403, 404), (what, reply.text)
            for word in ("hunter", "hers", "later", "alice", environment_id, booked["id"]):
                assert not re.search(rf"\b{word}\b", reply.text), (what, word)
    assert hers() == before
    assert eventually(lambda: len(server.cloud.alive("machine")) == 2)
    assert [each["hosts"] for each in bob.get("pool/calendar")["bookings"]] == [["metal"]]

    assert root.get("environments/private?owner=alice")["id"] == environment_id
    root.ended(root("DELETE", "environments/private?owner=alice", status=202).json)
    last = alice.get("audit")["items"][0]
    assert (last["actor"], last["action"], last["subject"]) == ("root", "environment.down", "private")
    assert "forbidden" in {each["outcome"] for each in root.get("audit?owner=bob")["items"]}


def test_a_revoked_token_loses_its_stream(server, alice):
    alice.up("shop")
    with closing(alice.open("GET", "environments/shop/events/stream")) as connection:
        response = connection.getresponse()
        alice("DELETE", f"tokens/{alice.token.split('_')[1]}", status=200)
        assert "event: end" not in response.read().decode()


def test_no_token_or_secret_is_on_the_disk_in_the_clear(server, alice):
    server.cloud.fail("build", "machine", "slow")
    for _ in range(2):  # one running, and one waiting
        alice.submit("shop", "up", file=SECRET, env={"WORD": "hunter-two"})
    eventually(lambda: alice.state("shop") == "creating")
    stored = b"".join(path.read_bytes() for path in server.home.glob("state.db*"))
    assert b"shop" in stored
    assert not any(secret in stored for secret in (b"hunter-two", alice.token[-40:].encode(), b"PRIVATE KEY"))


def group(count):
    return f"machines: {{web: {{provider: lab, count: {count}}}}}"


def test_limits(serve):
    server = serve(limits={"environments": 2, "machines": 4, "ttl": "2h"}, owners={"big": {"machines": 9}})
    alice = server.caller("alice")

    def refusal(name, **body):
        return alice("PUT", f"environments/{name}", body, status=429).error

    assert refusal("one", file=group(5))["never"]
    assert "may have 2h left" in refusal("one", file=ONE, ttl=3 * 3600)["message"]
    assert alice.up("one", group(3))["expires"], "with no end of its own, it gets the longest"
    alice.up("one", group(3), ttl=60)
    assert alice.up("one", group(3), reset=True)["expires"], "and again once its own is forgotten"
    assert "would make it 5" in refusal("two", file=group(2))["message"]
    for change in ({"action": "scale", "counts": {"web": 5}}, {"action": "extend", "by": 600}):
        assert alice.ended(alice.submit("one", **change), "failed")["error"]["code"] == "over_limit"
    alice.do("one", "scale", counts={"web": 1})
    alice.up("two", group(2))
    assert "may have 2 environments" in refusal("three", file=ONE)["message"]
    alice.do("two", "down")
    alice.up("three", group(3))
    server.caller("big").up("one", group(9))


def test_the_pools_hosts_are_held_to_its_own_limits_alone(serve):
    server = serve(limits={"machines": 1})
    alice, root = server.caller("alice"), server.caller("root", admin=True)
    root("POST", "pool/imports", {"hosts": {name: {"address": "127.0.0.1"} for name in "abc"}}, status=200)
    booked = alice.up("later", "lease: {start: +1d, for: 1h}\nmachines: {m: {provider: pool, count: {min: 1, max: 3}}}")
    assert booked["bookings"][0]["hosts"] == ["a", "b", "c"]
    alice.up("now")


def test_two_at_once_cannot_both_take_the_last_of_a_limit(serve):
    server = serve(limits={"machines": 4})
    alice = server.caller("alice")
    server.cloud.weather.latency = 0.2
    sent = [alice.open("PUT", f"environments/e{number}", {"file": group(3)}) for number in range(4)]
    for connection in sent:
        with closing(connection):
            if "id" in (answer := json.load(connection.getresponse())):
                alice.get(f"operations/{answer['id']}?wait=60")
    assert len(server.cloud.alive("machine")) == 3


@pytest.mark.parametrize("remote", [False, True])
def test_the_token_commands(server, cli, monkeypatch, remote):
    monkeypatch.setenv("ENCAMP_HOME", str(server.home))
    if remote:
        cli.use(server.caller("root", admin=True))
    bob = Caller(server.url, cli.run("token", "create", "--owner", "bob", "--ttl", "1h").stdout.strip())
    assert (bob.get("me")["owner"], bob.get("me")["admin"]) == ("bob", False)
    (listed,) = [each for each in json.loads(cli.run("token", "list", "--json").stdout) if each["owner"] == "bob"]
    assert listed["expires"] > time.strftime("%FT%T", time.gmtime())
    assert bob.token not in cli.run("token", "list").stdout
    cli.run("token", "revoke", bob.token)
    assert "revoked" in bob("GET", "me", status=401).error["message"]
    assert [each["action"] for each in cli.json("audit")] == ["token.create", "token.revoke"]
    cli.run("token", "revoke", "absent", status=2)
    cli.run("token", "create", "--owner", "a/b", status=2)
    if remote:
        cli.use(server.caller("carol"))
        assert "only an administrator" in cli.run("token", "create", "--owner", "carol", "--admin", status=2).stderr
