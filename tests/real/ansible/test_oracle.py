"""Ansible is the oracle: a step must run the tasks, on the hosts and with the values, that `ansible-playbook` does."""

import json
import shutil
import subprocess

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.real.ansible.layouts import LAYOUTS, VAULT_PASSWORD
from tests.support import Project

pytestmark = pytest.mark.real

RECORDER = """
import json, os
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "recorder"

    def record(self, result, *_, **__):
        task, host, values = (getattr(result, "_" + name) for name in ("task", "host", "result"))
        said = values.get("msg") if task.action == "debug" else None
        name = os.path.basename(task.get_name())  # a role may be named by its path, which a stored copy changes
        with open(os.environ["RECORD"], "a") as file:
            print(json.dumps([host.name, name, bool(values.get("skip_reason")), said]), file=file)

    v2_runner_on_ok = v2_runner_on_skipped = v2_runner_on_failed = record
"""


def write(base, files):
    for name, text in files.items():
        path = base / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("link:"):
            path.symlink_to(text.removeprefix("link:"))
        elif text.startswith("vault:"):
            path.write_bytes(VaultLib().encrypt(text.removeprefix("vault:"), VaultSecret(VAULT_PASSWORD.encode())))
        else:
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)


def recorded(file):
    """Each host's tasks in order, with what they printed."""
    by_host = {}
    for host, *task in map(json.loads, file.read_text().splitlines()):
        by_host.setdefault(host, []).append(task)
    file.unlink()
    return by_host


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "ansible", [pytest.param("oldest", marks=pytest.mark.oldest_versions), "newest"], indirect=True
)
def test_a_step_does_what_ansible_playbook_does_and_again_without_its_checkout(name, ansible, tmp_path):
    layout, project, record = LAYOUTS[name], Project(tmp_path / "encamp"), tmp_path / "record"
    base = tmp_path / "user"
    write(base, {**layout.files, "home/.ansible/plugins/callback/recorder.py": RECORDER})
    elsewhere, project.folder = project.folder, base / layout.folder
    subprocess.run(["git", "init", "-q", project.folder], check=True)
    machines = {"db": {"provider": "local"}, "web": {"provider": "local", "count": 2}}
    project.write(json.dumps({"name": "oracle", "machines": machines, "configure": [layout.step]}))
    project.environ.update(HOME=str(base / "home"), PATH=ansible, RECORD=str(record))
    try:
        inventory = project.json("up", env=layout.environment)["files"]["ansible"]
        ours = recorded(record)
        # Ours last: once there is a group `db`, Ansible gives it what an inventory says of the host `db`.
        words = ["ansible-playbook", *layout.flags, "-i", inventory, layout.step["playbook"]]
        environment = {**project.environ, **layout.environment, "ANSIBLE_SSH_ARGS": "-C"}  # leaves no connection
        subprocess.run(words, cwd=project.folder, env=environment, stdin=subprocess.DEVNULL, check=True)
        theirs = recorded(record)
        assert ours == theirs
        assert set(layout.shows) <= {said for *_, said in ours["web-1"] if isinstance(said, str)}

        project.run("up", env=layout.environment)
        assert not record.exists()

        for top in {path.partition("/")[0] for path in layout.files} - {"home"}:
            shutil.rmtree(base / top)
        project.folder = elsewhere
        project.run("scale", "-e", "oracle", "web=1")
        again = recorded(record)
        assert (again["web-1"], again.get("db")) == (theirs["web-1"], theirs.get("db"))
    finally:
        project.folder = elsewhere
        project.clean_up()
