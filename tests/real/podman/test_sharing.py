"""Sharing through a server, with real logins to the OpenSSH servers of containers."""

import shutil
import subprocess

import pytest

from tests.real.podman.bed import SSHD
from tests.server import conftest as rig

pytestmark = pytest.mark.real
serve, cli, local_project = rig.serve, rig.cli, rig.local_project


def test_a_colleagues_own_key_works_on_every_machine_until_it_is_revoked(bed, name, serve, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{bed.socket}")
    server = serve(providers={"boxes": {"type": "podman", "defaults": {"image": SSHD}}})
    alice, bob, eve = map(server.caller, ("alice", "bob", "eve"))

    def logs_in(key):
        """The machines that take a key, by plain ssh, which knows nothing of the server."""
        plain = ["ssh", "-F", "none", "-i", key, "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes"]
        plain += ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]
        return [
            each["name"]
            for each in alice.get(f"environments/{name}")["machines"]
            if each["status"] == "ready"
            and not subprocess.call([*plain, "-p", str(each["port"]), f"{each['user']}@{each['address']}", "true"])
        ]

    def key_of(colleague):
        cli.use(colleague)
        path = cli.json("status", "--owner", "alice", "-e", name)["machines"][0]["ssh_key"]
        return shutil.copy(path, tmp_path / colleague.token[-8:])

    cli.use(alice)
    cli.write(f"name: {name}\nmachines: {{web: {{provider: podman, count: 1}}}}")
    try:
        assert cli.json("up")["machines"][0]["provider"] == "boxes"
        cli.run("share", "bob")
        cli.run("share", "eve")
        cli.run("scale", "web=2")
        eves, bobs = key_of(eve), key_of(bob)
        assert cli.run("exec", "--owner", "alice", "web-2", "--", "echo in").stdout.split()[-1] == "in"
        assert logs_in(bobs) == ["web-1", "web-2"]

        cli.use(alice)
        cli.run("stop", "web-2")
        assert "still on machines.web-2" in cli.run("share", "--revoke", "bob").stderr
        assert logs_in(bobs) == []
        cli.run("start")
        assert (logs_in(bobs), logs_in(eves)) == ([], ["web-1", "web-2"])
    finally:
        alice.do(name, "down")
    assert not bed.everything(name)
