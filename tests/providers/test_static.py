from contextlib import closing

import pytest

import encamp
from encamp.ssh import connections, keys
from tests.api.lab import lab  # noqa: F401
from tests.ssh.servers import Servers, agent, new_key

# ruff: noqa: F811 (the imported fixture)


@pytest.mark.parametrize("way", ["key", "agent"])
def test_it_is_logged_in_to_and_never_changed(lab, monkeypatch, way):
    key = new_key(lab.folder / "key")
    held = [key] if way == "agent" else [new_key(lab.folder / f"other-{number}") for number in range(6)]
    with closing(Servers()) as servers, agent(held) as socket:
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        server = servers.start(key)
        ssh = f"port: {server.port}" + (", key: key" if way == "key" else "")
        with lab.up(
            f"machines: {{old: {{provider: static, address: 127.0.0.1, user: tester, ssh: {{{ssh}}}}}}}"
        ) as env:
            env.machines["old"].run("uptime")
            with pytest.raises(encamp.InputError, match="never changes"):
                env.stop()
            # Its host key was noted at the first login, and from then on is checked, by Ansible too.
            known = env.inventory.with_name("known_hosts")
            assert "ssh-ed25519" in known.read_text()
            known.write_text(f"[127.0.0.1]:{server.port} {keys.generate()[1]}\n")
            connections.hang_up(env.id)
            with pytest.raises(encamp.CommandError, match="Host key verification failed"):
                env.machines["old"].run("uptime")
            if way == "key":
                lab.write("- {hosts: all, gather_facts: false, tasks: [raw: uptime]}", "site.yml")
                with pytest.raises(encamp.OperationError, match="Host key verification failed"):
                    lab.up((lab.folder / "encamp.yaml").read_text() + "\nconfigure: [playbook: site.yml]")
        assert server.commands == ["exit 0", "uptime"]
    assert not lab.leftovers()


def test_it_needs_an_address(lab):
    with pytest.raises(encamp.InputError, match="a static machine needs one"):
        lab.up("machines: {old: {provider: static}}")
