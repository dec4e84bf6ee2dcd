"""Playbooks through a server, which runs them under bubblewrap."""

import json
from contextlib import closing

import pytest

from encamp.client import open_service
from encamp.errors import NotFoundError
from tests.server import conftest as rig

pytestmark = pytest.mark.real
serve, cli, local_project = rig.serve, rig.cli, rig.local_project

SITE = """
- hosts: all
  gather_facts: false
  tasks:
    - set_stats:
        data:
          note: "{{ lookup('file', 'files/note') }} {{ word }}"
          state: "{{ lookup('pipe', 'ls STATE 2>&1 || true') }}"
"""


def test_run_sends_the_project_and_the_playbook_sees_no_state(serve, cli, monkeypatch):
    server = serve(allow=["local"])
    cli.use(server.caller("alice"))
    monkeypatch.setenv("WORD", "from here")
    cli.write("""
        machines: {box: {provider: local}}
        configure: [{playbook: site.yml, vars: {word: "${env.WORD}"}}]
        outputs: {note: "${configure.site.outputs.note}", state: "${configure.site.outputs.state}"}
    """)
    cli.write(SITE.replace("STATE", str(server.home / "state.db")), "site.yml")
    cli.write("a note", "files/note")
    cli.write("stays here", ".env")
    script = 'ssh -F "$ENCAMP_SSH_CONFIG" box true && cp "$ENCAMP_JSON" seen.json; exit 7'
    assert "configure.site recap" in cli.run("run", "--keep-on-failure", "--", "sh", "-c", script, status=7).stderr
    seen = json.loads((cli.folder / "seen.json").read_text())
    assert seen["outputs"]["note"] == "a note from here"
    assert "No such file" in seen["outputs"]["state"]
    stored = server.core.store.environment("alice", seen["name"])
    assert set(stored.manifest["bundle"]["digests"]) == {"encamp.yaml", "site.yml", "files/note"}
    assert server.core.tethers.until("alice", seen["name"]) is None
    cli.run("down", "--id", seen["id"])
    assert [*server.home.glob("local/*"), *cli.home.glob("remote/*/environments/*")] == []


def test_do_runs_a_step_with_its_variables_and_hides_secrets(serve, cli, monkeypatch):
    cli.use(serve(allow=["local"]).caller("alice"))
    monkeypatch.setenv("WORD", "hunter-two")
    cli.write("machines: {box: {provider: local}}\nconfigure: [{package: app, vars: {word: '${secret.WORD}'}}]")
    task = {"set_stats": {"data": {"said": "{{ target }} {{ word }}"}}}
    cli.write(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]), "app/Backup.yml")
    cli.run("up")
    assert cli.json("do", "Backup", "--var", "target=tape")["packages"] == [
        {"name": "app", "hosts": ["box"], "outputs": {"said": "tape ***"}}
    ]
    assert "did you mean 'Backup'" in cli.run("do", "Bakup", status=2).stderr
    cli.run("down")


@pytest.mark.parametrize("through_a_server", [False, True])
def test_a_steps_output_outlasts_its_failed_up_bounded_and_without_secrets(serve, cli, monkeypatch, through_a_server):
    if through_a_server:
        cli.use(serve(allow=["local"]).caller("alice"))
    monkeypatch.setenv("WORD", "hunter-two")
    cli.write("""
        name: shop
        machines: {box: {provider: local}}
        configure: [{playbook: site.yml, vars: {word: '${secret.WORD}'}}]
    """)
    tasks = [
        {"name": "First", "debug": {"msg": "the word is {{ word }}"}},
        {"name": "Noise", "debug": {"msg": "{{ [word * 400] * 500 }}"}},
        {"name": "Last", "fail": {"msg": "no room"}},
    ]
    cli.write(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]), "site.yml")
    cli.run("up", status=1)
    with closing(open_service()) as backend:
        assert (backend.stored("shop", ended=True).status, backend.logs("shop")[0].step) == ("down", "site")
        log = backend.log("shop", "site")
        with pytest.raises(NotFoundError, match="did you mean 'site'"):
            backend.log("shop", "sit")
    for said in ("ok: [box]", "the word is ***", "no room", "failed=1"):
        assert said in log
    assert ("bytes are left out" in log) == through_a_server  # which keeps less
    assert "hunter" not in log
