"""rsync and Ansible on the client, to a machine with `connection: exec` that only the server can reach."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server import conftest as rig
from tests.server import test_sessions

pytestmark = pytest.mark.real
serve, cli, local_project, machine = rig.serve, rig.cli, rig.local_project, test_sessions.machine


def test_sync_and_the_inventory_go_through_the_server(serve, cli, machine):
    alice = serve().caller("alice")
    cli.use(alice)
    cli.write("first", "src/note")
    cli.write(f"machines: {{box: {{provider: lab, connection: exec, sync: [{{from: src, to: '{machine}/app'}}]}}}}")
    inventory = cli.json("up")["files"]["ansible"]
    cli.write("second", "src/note")
    cli.run("sync")
    assert "machine.exec" in {each["action"] for each in alice.get("audit")["items"]}
    words = [Path(sys.executable).with_name("ansible"), "-i", inventory, "box", "-a", "cat app/note"]
    environ = os.environ | {"ANSIBLE_PYTHON_INTERPRETER": sys.executable, "ANSIBLE_REMOTE_TMP": str(machine)}
    done = subprocess.run(words, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "second" in done.stdout) == (0, True), done
    assert alice.token not in "".join(each.read_text() for each in Path(inventory).parent.iterdir())
