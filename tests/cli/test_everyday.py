"""The commands in the order that a user meets them."""

import json
import os
import re
import stat
import time
from pathlib import Path

import psutil
import yaml

from tests.support import eventually

ONE_MACHINE = "machines:\n  box: {provider: local}\n"


def last_line(result):
    return result.stderr.splitlines()[-1]


def test_a_newcomer_goes_from_init_to_down(project):
    assert "encamp.yaml" in project.run("status", status=2).stderr
    assert "encamp up" in project.run("init").stdout
    assert "exists already" in project.run("init", status=2).stderr
    assert "machines" in json.loads(project.run("schema").stdout)["properties"]
    assert project.json("check")["ok"]
    assert [change["action"] for change in project.json("plan")["changes"]] == ["create"] * 3
    assert (project.json("list"), project.folders()) == ([], [])

    up = project.run("up")
    assert list(yaml.safe_load(up.stdout)["all"]["hosts"]) == ["client-1", "client-2", "server"]
    assert "machines.server ready" in up.stderr
    status = project.json("status")
    client, server = status["machines"][0], status["machines"][2]
    assert (status["name"], status["status"]) == ("project", "ready")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", status["expires"])
    assert status["outputs"] == {"server": f"127.0.0.1:{server['port']}"}
    assert {"name": "client-1", "status": "ready", "provider": "local", "groups": ["client"]}.items() <= client.items()
    assert all(client[key] for key in ("id", "address", "port", "user"))
    assert project.json("up") == status
    assert "no changes" in project.run("plan").stdout
    assert re.search(r"project +ready +\w+ +3/3 +local", project.run("list").stdout)
    assert project.run("output").stdout == up.stdout
    assert project.run("output", "server").stdout == status["outputs"]["server"] + "\n"
    assert "did you mean 'server'" in project.run("output", "sever", status=2).stderr
    for output_format in set(status["files"]) - {"json"}:
        written = Path(status["files"][output_format]).read_text()
        assert project.run("output", "--format", output_format).stdout == written

    project.run("stop", "server")
    assert [each["status"] for each in project.machines().values()] == ["ready", "ready", "stopped"]
    assert "server (255)" in last_line(project.run("exec", "all", "true", status=1))
    assert list(project.machines("scale", "client=1", "--remove", "client-1")) == ["client-2", "server"]
    assert project.json("extend", "1h")["expires"] > status["expires"]
    assert [line.split()[0] for line in project.json("plan")["overrides"]] == ["stop", "scale", "extend:"]
    assert project.json("start")["status"] == "ready"
    assert "no group with a `count`" in project.run("scale", "server=2", status=2).stderr

    assert project.json("down")["status"] == project.json("down")["status"] == "down"
    assert (project.json("list"), project.folders()) == ([], [])
    events = [(event["resource"], event["status"]) for event in project.json("events")]
    assert events.index(("machines.server", "ready")) < events.index(("machines.server", "deleted"))
    assert len(project.run("events", "--follow", "--json").stdout.splitlines()) == len(events)


def test_exec_and_ssh_run_commands_on_the_machines(project):
    project.write("machines:\n  web: {provider: local, count: 2}\n")
    project.run("up")
    lines = project.run("exec", "web", "--", "echo $ENCAMP_MACHINE; printf oops >&2")
    assert sorted(lines.stdout.splitlines()) == ["web-1 | web-1", "web-2 | web-2"]
    assert sorted(lines.stderr.splitlines()) == ["web-1 | oops", "web-2 | oops"]
    assert project.run("exec", "web-1", "--", "echo", "$HOME; a  b").stdout == "$HOME; a  b\n"
    assert project.json("exec", "web-2", "echo no; exit 7", status=7) == [
        {"machine": "web-2", "status": 7, "stdout": "no\n", "stderr": ""}
    ]
    assert "did you mean" in project.run("exec", "wbe", "true", status=2).stderr
    assert "name one machine" in project.run("ssh", status=2).stderr
    assert project.spawn("ssh", "web-2", "--", "echo $ENCAMP_MACHINE; exit 9", status=9).stdout == "web-2\n"


def test_cp_copies_to_a_group_and_back(project):
    project.write("machines:\n  web: {provider: local, count: 2}\n")
    project.run("up")
    project.write("cargo", "a parcel/note")
    project.run("cp", "a parcel", "web:")
    project.run("cp", "web:a parcel/note", "back")
    assert [(project.folder / "back" / name / "note").read_text() for name in ("web-1", "web-2")] == ["cargo"] * 2
    assert "1 of 1" in last_line(project.run("cp", "web-1:absent", ".", status=1))
    project.run("cp", "absent", "web:", status=2)


def test_status_shows_drift_and_up_mends_it(project):
    project.write("machines:\n  web: {provider: local, count: 2}\n")
    before = project.machines("up", "-e", "lab")
    dead, gone = project.folders()
    for folder in (dead, gone):
        for process in psutil.process_iter(["cwd"]):
            if process.info["cwd"] == str(folder / "home"):
                process.kill()
    gone.rename(project.folder / "moved away")

    def states():
        return [each["status"] for each in project.machines("status", "-e", "lab").values()]

    eventually(lambda: states() == ["stopped", "missing"])
    shown = project.run("status", "-e", "lab", "-f", ".").stdout
    assert "lab is degraded" in shown
    assert "`encamp up -f . -e lab` mends it" in shown
    after = project.machines("up", "-e", "lab")
    assert states() == ["ready", "ready"]
    assert [after[name]["id"] == before[name]["id"] for name in after] == [True, False]


def test_a_failure_ends_with_what_is_left_and_a_command_that_mends_it(project):
    gate = project.folder / "gate"
    project.write(
        f"on_failure: keep\nmachines:\n  box: {{provider: local, timeout: 1s, ready: {{command: 'test -e {gate}'}}}}",
        "ci/lab.yaml",
    )
    failed = project.run("up", "-f", "ci/lab.yaml", "--json", status=1)
    assert json.loads(failed.stdout)["error"]["exit_code"] == 1
    assert "1 resource" in last_line(failed)
    assert re.findall("`encamp (.*?)`", last_line(failed)) == ["up -f ci/lab.yaml -e ci", "down -e ci"]
    assert project.json("status", "-e", "ci")["status"] == "failed"
    project.write(f"machines:\n  box: {{provider: local, ready: {{command: 'test -e {gate}'}}}}", "ci/lab.yaml")
    gate.touch()
    assert project.json("up", "-f", "ci/lab.yaml", "-e", "ci")["status"] == "ready"


def test_bad_input_exits_2_and_changes_nothing(project):
    project.write("machines:\n  box:\n    provider: local\n    cuont: 2\n")
    refused = project.run("up", status=2)
    assert (refused.stdout, "encamp.yaml:4" in refused.stderr, "'count'" in refused.stderr) == ("", True, True)
    assert [problem["line"] for problem in project.json("check", status=2)["error"]["problems"]] == [4]
    project.write(ONE_MACHINE)
    for words in (
        ("up", "--ttl", "4"),
        ("up", "--var", "x"),
        ("up", "-e", "no spaces"),
        ("up", "-f", "absent.yaml"),
        ("up", "--replace", "absent"),
        ("down", "-e", ""),
        ("down", "--id", "unheardof"),
        ("scale", "box=-1"),
        ("extend", "1h"),
    ):
        assert project.run(*words, status=2).stdout == "", words
    assert (project.json("list"), project.folders()) == ([], [])


def test_doctor_fails_only_for_a_provider_that_the_file_declares_or_uses(project):
    assert [each["name"] for each in project.json("doctor")] == ["state", "ssh", "ansible", "local"]
    project.write("machines: {a: {provider: podman, image: x}}")
    findings = {each["name"]: each for each in project.json("doctor", status=1)}
    assert (findings["local"]["ok"], findings["podman"]["ok"], "aws" in findings) == (True, False, False)
    project.write("providers:\n  box: {type: podman}\n" + ONE_MACHINE)
    failed = project.run("doctor", status=1)
    assert re.search(r"box +failed .*no-podman\.sock", failed.stdout)
    assert "box must work" in last_line(failed)


def test_gc_lists_what_has_expired_and_removes_it_only_when_told(project):
    project.write(ONE_MACHINE)
    project.run("up", "-e", "lasting", "--ttl", "1h")
    brief = project.json("up", "-e", "brief", "--ttl", "1s")
    eventually(lambda: project.json("status", "-e", "brief")["status"] == "expired")
    assert re.search(rf"brief +{brief['id']} .*expired", project.run("gc").stdout)
    assert len(project.folders()) == 2
    taken = {each["name"]: each["removed"] for each in project.json("gc", "--yes", "--grace", "3650d")["garbage"]}
    assert taken == {"brief": True}
    (lasting,) = project.json("list")

    elsewhere = {"ENCAMP_HOME": str(project.folder / "another state")}
    project.run("down", "--id", lasting["id"], "--provider", "local", env=elsewhere)
    assert project.folders() == []


def test_secrets_are_shown_only_on_request_and_state_is_its_owners_alone(project):
    secret = f"hunter{time.time_ns()}"
    env = {"TOKEN": secret}
    project.write("""
        machines:
          box: {provider: local, hostname: "${secret.TOKEN}", vars: {token: "${secret.TOKEN}"}}
          far: {provider: static, address: 127.0.0.1, user: "${secret.TOKEN}", ready: none}
        outputs: {token: "is ${secret.TOKEN}"}
    """)
    project.home.mkdir(0o755)
    usual = os.umask(0)
    try:
        results = [project.run(command, *flags, env=env) for command in ("plan", "up") for flags in ((), ("--json",))]
    finally:
        os.umask(usual)
    for path in project.home.rglob("*"):
        inside = [path, *(parent for parent in path.parents if project.home in parent.parents)]
        assert any(stat.S_IMODE(each.lstat().st_mode) & 0o077 == 0 for each in inside), path

    project.write("""
        on_failure: abort
        machines:
          bad: {provider: local, timeout: 1s, ready: {command: "echo ${secret.TOKEN}; false"}}
    """, "failing/encamp.yaml")  # fmt: skip
    results += [project.run("up", "-f", "failing", "--json", env=env, status=1), project.run("events", "-e", "failing")]
    for command in ("status", "list", "events", "output"):
        results += [project.run(command), project.run(command, "--json")]
    results += [project.run("output", "--format", name) for name in project.json("status")["files"]]
    for result in results:
        assert secret not in result.stdout + result.stderr, result.args
    assert yaml.safe_load(project.run("output").stdout)["all"]["hosts"]["box"]["token"] == "***"
    assert project.run("output", "token").stdout == "is ***\n"
    assert project.run("output", "token", "--show-secrets").stdout == f"is {secret}\n"
