"""Whole hosts against OpenSSH's own server, with real playbooks and the real clock."""

import json
import shutil
from datetime import datetime

import pytest

from tests.support import ROOT, eventually, read_until

pytestmark = pytest.mark.real


def pool_list(project):
    return {host["name"]: host for host in json.loads(project.run("pool", "list", "--json").stdout)}


def test_a_key_works_for_the_lease_alone_and_failing_hosts_are_quarantined(project, hosts):
    hosts.enrol("node-1", "node-2", "node-3")
    for name in ("prepare.yml", "clean.yml"):
        shutil.copy(ROOT / "examples" / "pool" / name, project.folder)
    project.run("pool", "rules", "prepare=prepare.yml", "clean=clean.yml")
    (hosts.base / "node-1" / "results").write_text("a file, where the playbook makes a folder")
    project.write("{lease: {start: +1d, for: 1h}, machines: {m: {provider: pool}}}", "later.yaml")
    assert project.machines("up", "-f", "later.yaml", "-e", "later")["m"]["id"] == "node-1"

    project.write("{ttl: 1h, machines: {m: {provider: pool, count: 2}}}")
    machines = project.machines("up")
    assert {name: each["id"] for name, each in machines.items()} == {"m-1": "node-3", "m-2": "node-2"}
    assert "the prepare playbook failed" in pool_list(project)["node-1"]["message"]
    assert project.machines("status", "-e", "later")["m"]["id"] == "node-2"
    key = shutil.copy(machines["m-1"]["ssh_key"], project.folder / "kept")
    assert [hosts.lets_in(name, key) for name in ("node-1", "node-2", "node-3")] == [False, True, True]
    project.run("exec", "all", "--", 'echo 42 >"$HOME/results/answer"')

    # The pool's own key is lost on one host, so the holder's cannot be revoked there.
    theirs = hosts.keys("node-2")[1]
    hosts.keys_file("node-2").write_text(theirs)
    assert "node-2 is quarantined: revoking the key failed" in project.run("down").stderr
    assert not hosts.lets_in("node-3", key)
    assert hosts.keys("node-3") == [hosts.own_line]
    assert not (hosts.base / "node-3" / "results").exists()
    assert project.machines("status", "-e", "later")["m"]["id"] == "node-3"

    hosts.keys_file("node-2").write_text(f"{hosts.own_line}\n{theirs}\n")
    project.run("pool", "set", "node-2", "--release")
    project.run("pool", "rules", "prepare=", "clean=")
    project.run("up")
    assert not hosts.lets_in("node-2", key), "the next grant takes the stale key out"


def test_up_wait_starts_warns_and_ends_by_itself_and_hands_on_to_the_next(project, hosts):
    hosts.enrol("node-1")
    warn = "warn: {before: 59m 59s, run: encamp ssh m -- echo saved >warned}"
    project.write(f"{{lease: {{start: +1d, for: 1h, {warn}}}, machines: {{m: {{provider: pool}}}}}}")
    first = project.start("up", "--wait", "--json")
    read_until(first, "for its lease to start")
    assert hosts.keys("node-1") == [hosts.own_line]
    project.run("move", "+1s")
    status = json.loads(first.communicate()[0])
    assert status["status"] == "ready"
    eventually(lambda: (project.folder / "warned").exists() and (project.folder / "warned").read_text() == "saved\n")

    granted = hosts.keys("node-1")[1]
    ends = project.json("up", "--ttl", "5s")["expires"]
    project.write("{lease: {start: earliest, for: 6s}, machines: {m: {provider: pool, ready: none}}}", "next.yaml")
    following = project.json("up", "--wait", "-f", "next.yaml", "-e", "next")
    assert following["starts"] >= ends
    assert granted not in hosts.keys("node-1")

    # No command runs from here on.
    eventually(lambda: hosts.keys("node-1") == [hosts.own_line])
    revoked = hosts.keys_file("node-1").stat().st_mtime
    assert revoked >= datetime.fromisoformat(following["expires"]).timestamp() - 0.1
    eventually(lambda: not list((project.home / "locks").iterdir()))
    assert project.json("list") == []


def test_a_kill_during_the_hand_over_leaves_no_key_behind(project, hosts):
    hosts.enrol("node-1")
    wait = 'cd; touch began; timeout 60 sh -c "until rm go; do sleep 0.1; done"'
    gate = json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [{"raw": wait}]}])
    project.run("pool", "rules", f"prepare={project.write(gate, 'gate.yml')}")
    project.write("{ttl: 1h, machines: {m: {provider: pool}}}")
    with project.start("up") as up:
        eventually((hosts.base / "node-1" / "began").exists)
        up.kill()
    (hosts.base / "node-1" / "go").touch()
    assert len(hosts.keys("node-1")) == 2
    assert "node-1 cannot be removed" in project.run("pool", "remove", "node-1", status=2).stderr
    project.run("down")
    assert hosts.keys("node-1") == [hosts.own_line]
    assert pool_list(project)["node-1"]["status"] == "free"


def test_a_server_starts_and_ends_a_lease_with_no_command_running(project, hosts, serve):
    url, token = serve()
    remote = {"ENCAMP_URL": url.removesuffix("/v1"), "ENCAMP_TOKEN": token}
    project.run("pool", "add", "node-1", "address=192.0.2.11", f"port={hosts.port}", env=remote)
    project.write("{lease: {start: +1d, for: 6s}, machines: {m: {provider: pool}}}")
    assert project.machines("up", env=remote)["m"]["id"] == "node-1"
    project.run("move", "+2s", env=remote)
    eventually(lambda: len(hosts.keys("node-1")) == 2)
    eventually(lambda: hosts.keys("node-1") == [hosts.own_line])
