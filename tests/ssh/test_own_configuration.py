"""The user's ~/.ssh/config and keys: the file's settings win, and a login that cannot work says why."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess

import pytest
import yaml

import encamp
from encamp.errors import PermanentError, TransientError
from encamp.model import Host, Route
from encamp.outputs import FORMATS
from encamp.ssh import keys, openssh, probe, remote
from tests.ssh.servers import agent
from tests.support import eventually

FOR_INTERACTIVE_LOGINS = """
    RemoteCommand tmux attach
    RequestTTY force
    PermitLocalCommand yes
    LocalCommand echo welcome
    RemoteForward 1 127.0.0.1:1
    ExitOnForwardFailure yes
    SessionType none
    StdinNull yes
    ForkAfterAuthentication yes
    VisualHostKey yes
    LogLevel DEBUG
"""
FOR_ANOTHER_MACHINE = """
    Port 1
    User nobody
    PubkeyAuthentication no
    PreferredAuthentications password
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Writes the user's configuration. OpenSSH finds it by the account and not by $HOME, so wrappers name it."""
    config, folder = tmp_path / "ssh_config", tmp_path / "bin"
    folder.mkdir()
    for program in ("ssh", "scp"):
        (folder / program).write_text(f'#!/bin/sh\nexec {shutil.which(program)} -F {shlex.quote(str(config))} "$@"\n')
        (folder / program).chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda text: config.write_text(f"Host *\n{text}")


def route(server, key, **more):
    return Route("127.0.0.1", server.port, server.user, str(key), personal=True, **more)


def static(server, key, **ssh):
    return {"address": "127.0.0.1", "user": server.user, "ssh": {"port": server.port, "key": str(key), **ssh}}


def effective(words):
    printed = subprocess.run([words[0], "-G", *words[1:]], capture_output=True, text=True, check=True).stdout
    return dict(line.split(" ", 1) for line in printed.splitlines())


@pytest.mark.parametrize("config", [FOR_INTERACTIVE_LOGINS, FOR_ANOTHER_MACHINE], ids=["interactive", "other"])
def test_a_command_through_a_jump_host_runs_whatever_the_configuration_says(configure, servers, key, config):
    configure(config)
    gate, target = servers.start(key, "guard"), servers.start(key, answers=[(7, "hello")])
    result = asyncio.run(remote.run(route(target, key, jump=route(gate, key)), "greet"))
    assert result == remote.Result(7, "hello", "")
    assert (gate.forwarded, target.commands) == ([target.port], ["greet"])


def test_a_copy_works_whatever_the_configuration_says(configure, lab):
    configure(FOR_INTERACTIVE_LOGINS + FOR_ANOTHER_MACHINE)
    environment = lab.up("machines: {box: {}}")
    box = environment.machines["box"]
    way = Route(box.address, box.port, box.user, str(next(lab.home.glob("environments/*/key"))), personal=True)
    assert asyncio.run(remote.copy(way, [str(lab.write("cargo", "it's (1)"))], "", upload=True)).ok
    assert box.run("cat it*").stdout == "cargo"
    environment.down()


def test_the_inventory_switches_off_what_is_interactive_and_leaves_sharing_to_ansible(configure):
    configure(FOR_INTERACTIVE_LOGINS)
    way = Route("box.example.test", personal=True, jump=Route("gate.example.test", 2222, personal=True))
    variables = yaml.safe_load(FORMATS["ansible"].render([Host("box", "box", "static", way)]))["all"]["hosts"]["box"]
    arguments = variables["ansible_ssh_common_args"]
    settings = effective(["ssh", *shlex.split(arguments), "box.example.test", "true"])
    assert not {"remotecommand", "remoteforward"} & settings.keys()
    assert [settings[name] for name in ("requesttty", "permitlocalcommand", "stdinnull")] == ["auto", "no", "no"]
    assert "controlpath" not in json.dumps(openssh.arguments(way, openssh.options(way))).lower()


def test_a_forward_that_the_file_asks_for_stays(configure):
    configure("")
    way = Route("box.example.test", options={"LocalForward": "8080 127.0.0.1:80"}, personal=True)
    assert effective(openssh.command(way))["localforward"] == "8080 [127.0.0.1]:80"


@pytest.mark.parametrize(
    ("ssh", "port", "jump_port"),
    [({"jump": "me@192.0.2.1"}, "8558", "8558"), ({"port": 22, "jump": "me@192.0.2.1:22"}, "22", "22")],
)
def test_port_22_wins_when_the_file_names_it(configure, lab, ssh, port, jump_port):
    configure("Port 8558")
    lab.up(json.dumps({"machines": {"box": {"address": "192.0.2.10", "ready": "none", "ssh": ssh}}}))
    lab.write(f"Include {shlex.quote(str(next(lab.home.glob('environments/*/ssh_config'))))}\nHost *\nPort 8558", "all")
    settings = effective(["ssh", "-F", str(lab.folder / "all"), "box"])
    assert (settings["port"], effective([*shlex.split(settings["proxycommand"])[:-4], "x"])["port"]) == (
        port,
        jump_port,
    )


def test_an_open_connection_to_another_machine_is_not_taken(configure, servers, key, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    configure(f"ControlMaster auto\nControlPersist 60\nControlPath {socket}")
    other, gate, target = servers.start(key), servers.start(key), servers.start(key)
    master = openssh.command(route(other, key, options={"ControlPersist": "no", "SessionType": "none"}))
    with subprocess.Popen(master) as ssh:
        try:
            eventually(socket.exists)
            assert asyncio.run(remote.run(route(target, key, jump=route(gate, key)), "work")).ok
        finally:
            ssh.terminate()
    assert (other.commands, other.forwarded, target.commands) == ([], [], ["work"])


def test_two_machines_at_one_address_behind_two_jump_hosts_keep_a_host_key_each(lab):
    def behind(jump):
        return {"address": "192.0.2.10", "ready": "none", "ssh": {"jump": jump}}

    lab.up(json.dumps({"machines": {"east": behind("192.0.2.1"), "west": behind("192.0.2.2")}}))
    config = str(next(lab.home.glob("environments/*/ssh_config")))
    assert len({effective(["ssh", "-F", config, name])["hostkeyalias"] for name in ("east", "west")}) == 2


def test_a_locked_key_fails_at_once_and_works_from_an_agent(lab, servers, key, monkeypatch):
    server, booting = servers.start(key), servers.closed(key)
    file = json.dumps({"on_failure": "abort", "machines": {"box": static(server, key) | {"timeout": "1h"}}})
    key.with_name(f"{key.name}.pub").write_text(keys.public_half(str(key)))
    with agent([key]) as socket:
        subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-N", "a phrase", "-f", key], check=True)
        with pytest.raises(encamp.OperationError, match=f"locked by a passphrase.*`ssh-add '{key}'`"):
            lab.up(file)
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        with pytest.raises(TransientError, match="sshd must be running"):
            asyncio.run(probe.Prober().check(Route("127.0.0.1", booting.port, key=str(key)), "login"))
        lab.up(file)
    assert server.commands == ["exit 0"]


def test_a_changed_host_key_and_a_misspelt_option_are_not_waited_for(servers, key, tmp_path):
    server, known = servers.start(key), tmp_path / "known"
    known.write_text(f"[127.0.0.1]:{server.port} {keys.generate()[1]}\n")
    for options, words in [
        ({"StrictHostKeyChecking": "accept-new", "UserKnownHostsFile": str(known)}, f"changed.*ssh-keygen -f .{known}"),
        ({"Compresion": "yes"}, "compresion; correct `ssh.options`"),
    ]:
        with pytest.raises(PermanentError, match=words):
            asyncio.run(probe.Prober().check(route(server, key, options=options), "login"))


def test_a_silent_machine_that_the_users_ssh_reaches_by_a_proxy_names_the_setting(configure, servers, key, monkeypatch):
    configure("ProxyJump gate.example.test")
    monkeypatch.setattr(probe, "_CONNECT_SECONDS", 0.1)
    silent = servers.closed(key)
    silent.socket.listen()
    with pytest.raises(TransientError, match=r"does not answer.*through `gate\.example\.test`.*jump: USER@HOST"):
        asyncio.run(probe.Prober().check(Route("127.0.0.1", silent.port, key=str(key)), "login"))


@pytest.mark.parametrize("ssh", [{}, {"options": {"Compression": "no"}}], ids=["asyncssh", "openssh"])
def test_a_secret_in_a_ready_command_is_in_no_process_list(lab, monkeypatch, ssh):
    monkeypatch.setenv("TOKEN", "hünter-2-hünter")
    command = "echo '${secret.TOKEN}' >given; cat /proc/[0-9]*/cmdline >processes; true"
    environment = lab.up(json.dumps({"machines": {"box": {"ssh": ssh, "ready": {"command": command}}}}))
    home = lab.folders()[0] / "home"
    assert (home / "given").read_text("utf-8") == "hünter-2-hünter\n"
    listed = (home / "processes").read_bytes()
    assert b"encamp-local-endpoint" in listed
    assert "hünter-2".encode() not in listed
    environment.down()


def test_every_door_works_from_a_state_folder_with_an_odd_name(lab, monkeypatch):
    monkeypatch.setenv("ENCAMP_HOME", str(lab.folder / "Zoë's Drive (Work) [1] 100%d ~ #2"))
    lab.write("machines: {gate: {}, box: {ssh: {jump: gate}}}\nconfigure: [{playbook: site.yml, hosts: box}]")
    lab.write("- {hosts: all, gather_facts: false, tasks: [copy: {content: hello, dest: ./note}]}", "site.yml")
    with lab.up() as environment:
        box = environment.machines["box"]
        box.get("note", lab.folder / "back")
        assert (lab.folder / "back").read_text() == box.run("cat note").stdout == "hello"


def test_the_only_machine_needs_no_name_before_a_command(lab):
    with lab.up("machines: {box: {}}"):
        for words in (["--", "echo", "hello"], ["--", "box", "echo hello"]):
            assert lab.run("ssh", *words).stdout == "hello\n"
