"""Against OpenSSH's own server, which answers every address under testbed/isolate."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from encamp.model import Route
from encamp.ssh.probe import Prober
from tests.ssh.servers import agent, new_key

pytestmark = pytest.mark.real

MACHINES = {"gate": ("fedora", "192.0.2.1"), "inner": ("ubuntu", "192.0.2.2"), "deep": ("debian", "192.0.2.3")}
WHO = 'set -- $SSH_CONNECTION; echo "$(id -un) $3"'


@pytest.fixture
def key(lab, monkeypatch):
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    # More keys than the server's MaxAuthTries of 6.
    with agent([new_key(lab.folder / f"other-{number}") for number in range(8)]) as socket:
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        lab.environ["SSH_AUTH_SOCK"] = socket
        yield shutil.copy(os.environ["TESTBED_SSH_KEY"], lab.folder / "the 100% key")


def test_the_probe_in_process_takes_two_hops(key):
    route = None
    for user, address in MACHINES.values():
        route = Route(address, 22, user, str(key), jump=route)
    asyncio.run(Prober().check(route, {"command": f'test "$({WHO})" = "debian 192.0.2.3"'}))


def test_every_door_takes_the_same_route(lab, key):
    machines, jump = {}, {"jump": "admin@192.0.2.9:22"}
    for name, (user, address) in MACHINES.items():
        machines[name] = {"provider": "static", "address": address, "user": user, "ssh": {"key": str(key), **jump}}
        jump = {"jump": name}
    lab.write(
        """
        - hosts: deep
          gather_facts: false
          tasks:
            - {command: id -un, become: true, register: who}
            - set_fact: {output__who: "{{ who.stdout }}"}
        """,
        "site.yml",
    )
    outputs = {"who": "${configure.site.outputs.who}"}
    lab.write(json.dumps({"machines": machines, "configure": [{"playbook": "site.yml"}], "outputs": outputs}))
    assert lab.json("up")["outputs"] == {"who": "root"}

    said = {each["machine"]: tuple(each["stdout"].split()) for each in lab.json("exec", "all", "--", WHO)}
    assert said == MACHINES
    assert lab.run("ssh", "deep", "--", WHO).stdout == "debian 192.0.2.3\n"
    config = lab.write(lab.run("output", "--format", "ssh-config").stdout, "ssh_config")
    assert subprocess.check_output(["ssh", "-n", "-F", config, "deep", WHO], text=True) == "debian 192.0.2.3\n"

    there = lab.run("ssh", "deep", "--", "mktemp -d").stdout.strip()
    lab.run("cp", lab.write("cargo", "a file"), f"deep:{there}")
    lab.run("cp", f"deep:{there}/a file", "back")
    assert (lab.folder / "back").read_text() == "cargo"
    lab.run("down")
    assert not lab.leftovers()
