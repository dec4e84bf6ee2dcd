"""What the server does with nobody asking, and after a stop."""

import asyncio
from contextlib import closing
from datetime import datetime

from encamp.model import Label, Phase
from encamp.server import bodies, drift, periodic
from encamp.server.caller import Caller
from encamp.server.server import Identity
from encamp.service import executor
from encamp.service.service import Service
from tests.server.rig import ONE, Server
from tests.support import eventually


def said(caller, name):
    return [each["status"] for each in caller.events(name) if not each["resource"]]


def test_leases_start_warn_and_end_and_ttls_run_out(server, alice):
    assert alice.up("lease", ONE + "lease: {start: +1h, for: 2h, warn: {before: 1h}}")["status"] == "scheduled"
    for name in ("ttl", "kept"):
        alice.up(name, ttl=1800)
    alice.do("kept", "extend", by=86400)
    for last in ("ready", "ending", "down"):
        server.ahead += 3601
        eventually(lambda last=last: said(alice, "lease")[-1] == last)
    eventually(lambda: alice.state("ttl") == "down")
    assert said(alice, "lease") == [
        "scheduled",
        "starting",
        "creating",
        "ready",
        "ending",
        "expired",
        "deleting",
        "down",
    ]
    assert [each.labels[Label.ENV] for each in server.cloud.alive("machine")] == ["kept"]
    own = {"lease.start", "lease.warn", "lease.end", "environment.expire"}
    eventually(lambda: {each["action"] for each in alice.get("audit")["items"] if each["actor"] == "(server)"} == own)


def test_the_end_cuts_a_slow_up_short(server, alice):
    server.cloud.fail("build", "machine", "slow")
    up = alice.submit("slow", "up", file=ONE, ttl=3600)
    eventually(lambda: server.cloud.alive())
    server.ahead = 3601
    assert "reached its end" in alice.ended(up, "failed")["error"]["message"]
    eventually(lambda: alice.state("slow") == "down")
    assert server.cloud.alive() == []


def test_a_tethered_environment_goes_when_its_process_falls_silent(serve):
    server = serve(tether_timeout="1h")
    alice = server.caller("alice")
    for name in ("freed", "alive", "silent"):
        alice.up(name, tethered=True)
    alice("DELETE", "environments/freed/tether", status=204)
    server.ahead = 2000
    alice("PUT", "environments/alive/tether", status=200)
    server.ahead = 4000
    alice("PUT", "environments/freed", {"file": ONE, "tethered": True}, status=409)
    eventually(lambda: alice.state("silent") == "down")
    assert alice.state("freed") == alice.state("alive") == "ready"


def test_a_new_environment_does_not_inherit_the_tether_of_its_namesake(server, alice):
    server.cloud.fail("build", "machine", "slow", times=1)
    first = alice.submit("shop", "up", file=ONE, tethered=True)
    eventually(lambda: server.cloud.alive())
    alice.submit("shop", "down")
    last = alice.submit("shop", "up", file=ONE)
    alice("POST", f"operations/{first['id']}/cancel", status=202)
    alice.ended(last)
    alice("PUT", "environments/shop/tether", status=404)


def test_drift_is_noticed_once_with_one_listing_for_all(server, alice):
    def reads_of_a_round():
        before = server.cloud.count("observe").total()
        server.run(drift.notice(server.core))
        return server.cloud.count("observe").total() - before

    for operation in [alice.submit(f"e{number}", "up", file=ONE) for number in range(6)]:
        alice.ended(operation)
    assert reads_of_a_round() == 1
    gone, stopped = sorted(server.cloud.alive("machine"), key=lambda each: each.labels[Label.ENV])[:2]
    server.cloud.force(gone, None)
    server.cloud.force(stopped, Phase.STOPPED)
    assert [reads_of_a_round(), reads_of_a_round()] == [2, 2]
    found = [(each["status"], each["machines"][0]["status"]) for each in alice.get("environments")["items"][:3]]
    assert found == [("degraded", "missing"), ("degraded", "stopped"), ("ready", "ready")]
    assert said(alice, "e0").count("drifted") == 1

    alice.up("e0")
    server.cloud.force(stopped, Phase.READY)
    reads_of_a_round()
    assert (alice.state("e0"), alice.state("e1"), said(alice, "e1")[-1]) == ("ready", "ready", "restored")


def test_the_rounds_sweep_orphans_and_nothing_else(serve):
    server = serve(sweep_every="0.2s", drift_every="0.2s")
    alice = server.caller("alice")
    alice.up("live")
    (live,) = server.cloud.alive("machine")
    labels = live.labels
    unrecorded = server.cloud.plant("machine", "unrecorded", {**labels, Label.TOKEN: "lost"}, foreign=False)
    orphan = server.cloud.plant("machine", "orphan", labels, foreign=False)
    others = server.cloud.plant("machine", "others", {**labels, Label.STORE: "x", Label.ID: "y"}, foreign=False)
    eventually(lambda: orphan.doomed)
    server.run(periodic.sweep(server.core))
    assert server.cloud.alive("machine") == [live, unrecorded, others]
    server.cloud.force(live, None)
    eventually(lambda: alice.state("live") == "degraded")


def test_a_stop_loses_nothing_and_a_second_attempt_does_no_more_than_the_first(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    server, perform, done = Server(tmp_path), executor.execute, []

    async def never_heard_of(*arguments, **options):
        done.append(await perform(*arguments, **options))
        await asyncio.Future()

    with server, monkeypatch.context() as patch:
        alice = server.caller("alice")
        before = alice.up("longer", ttl=3600)["expires"]
        alice.up("smaller", "machines: {web: {provider: lab, count: 3}}")
        patch.setattr(executor, "execute", never_heard_of)
        extend = alice.submit("longer", "extend", by=600)
        scale = alice.submit("smaller", "scale", counts={"web": 2}, remove=["web-1"])
        eventually(lambda: len(done) == 2)
    with server:
        after = alice.ended(extend)["result"]["expires"]
        assert (datetime.fromisoformat(after) - datetime.fromisoformat(before)).seconds == 600
        assert [each["name"] for each in alice.ended(scale)["result"]["machines"]] == ["web-2", "web-3"]


def test_a_stopping_server_tells_those_who_wait_to_come_back(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with Server(tmp_path) as server:
        alice = server.caller("alice")
        server.cloud.fail("build", "machine", "slow")
        waiting = alice.open("GET", f"operations/{alice.submit('shop', 'up', file=ONE)['id']}?wait=60")
        eventually(lambda: alice.state("shop") == "creating")
    with closing(waiting):
        assert waiting.getresponse().status == 503
    with closing(Service(server.home)) as operators:
        assert operators.reading(operators.store.environment("alice", "shop")).sandboxed


def test_an_operation_whose_wake_is_lost_is_found(server, alice):
    class Deaf:
        async def wake(self, owner, name):
            raise ConnectionError

    operation = server.run(
        Caller(server.core, Deaf(), Identity("alice", False)).submit("shop", bodies.UpCommand(file=ONE))
    )
    alice.ended({"id": operation.id})


def test_the_name_of_a_run_that_fell_silent_is_not_given_to_another(serve):
    server = serve(tether_timeout="1h")
    alice, retaining = server.caller("alice"), "volumes: {data: {provider: lab, size: 1GiB, retain: true}}"
    for name in ("shop-silent", "shop-killed"):
        alice.up(name, retaining, tethered=True, source="/ci/encamp.yaml")
    alice.do("shop-killed", "down")
    server.ahead = 4000
    eventually(lambda: alice.state("shop-silent") == "down")
    run = {"name": "shop-123456", "source": "/ci/encamp.yaml"}
    assert server.caller("bob")("POST", "runs", run, status=200).json == {"name": "shop-123456"}
    assert [alice("POST", "runs", run, status=200).json["name"] for _ in range(2)] == ["shop-killed", "shop-123456"]
