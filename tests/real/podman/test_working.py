"""Addresses, faults and `connection: exec`."""

import json
import os
import pty
import secrets
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.real.podman.bed import bring_up, places
from tests.support import eventually

pytestmark = pytest.mark.real

# Notes each datagram that arrives, and each byte on a connection that it keeps open.
LISTEN = """
import socket, threading
def note(receive):
    while data := receive(99):
        open("/heard", "ab", 0).write(data)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("::", 7))
threading.Thread(target=note, args=[datagrams.recv]).start()
open("/heard", "w")
note(socket.create_server(("", 7)).accept()[0].recv)
"""
SEND = """
import contextlib, socket, sys
word, *addresses = sys.argv[1:]
for address in addresses:
    family, kind, _, _, to = socket.getaddrinfo(address, 7, type=socket.SOCK_DGRAM)[0]
    with contextlib.suppress(PermissionError):
        socket.socket(family, kind).sendto(f"{word} ".encode(), to)
"""


def test_faults_keep_addresses_and_a_partition_stops_every_packet(project, declare, bed, name, monkeypatch):
    declare("""
        networks: {lan: {podman: {ipv6: true}}}
        machines:
          a: {networks: [lan], ports: [80], artifacts: [/heard, "note*"]}
          b: {networks: [lan]}
          c: {networks: [lan]}
    """)
    with bring_up(project, monkeypatch) as env:
        a, b, c = (env.machines[each] for each in "abc")
        before = places(bed, name)
        a.run(f"touch notes; python3 -c {shlex.quote(LISTEN)} >/dev/null 2>&1 &")
        ips = [each.partition("/")[0] for each in a.run("ip -br address show eth0").stdout.split()[2:]]
        assert len(ips) == 3  # IPv4, IPv6 and link-local
        a.wait_for("ss -Hltn | grep -q ':7 ' && ! ip address | grep -q tentative")
        b.run(f"mkfifo /pipe; bash -c 'cat <>/pipe >/dev/tcp/{ips[0]}/7' >/dev/null 2>&1 & echo open >/pipe")
        a.wait_for("grep -q open /heard")

        def send(machine, word):
            machine.run(["python3", "-c", SEND, word, *ips[:2], f"{ips[2]}%eth0"])

        def heard(word):
            return a.run("cat /heard").stdout.count(word)

        with env.partition("a", "b"):
            b.run("echo held >/pipe")
            send(b, "lost")
            send(c, "third")
            eventually(lambda: heard("third") == 3)
            assert heard("lost") == heard("held") == 0
        send(b, "healed")
        eventually(lambda: (heard("healed"), heard("held")) == (3, 1))

        env.partition("a", "c").__enter__()
        env.pause("a", "b")
        assert sorted(each["State"] for each in bed.containers(name)) == ["paused", "paused", "running"]
        env.stop("a", hard=True)
        assert "Server listening" in env.logs("a")
        assert {"heard", "notes"} <= {path.name for path in env.collect(project.folder / "evidence")}
        env.start()
        env.reboot("b")
        env.reboot("c", hard=True)
        assert places(bed, name) == before
        reach = f"bash -c '</dev/tcp/{ips[0]}/22'"
        b.run(reach)
        assert c.run(f"timeout 1 {reach}", check=False).status == 124
    assert bed.everything(name) == []


def test_a_hard_stop_ends_only_once_the_machine_has_left_its_network(project, declare, bed, name, monkeypatch):
    """Or the gateway may change its MAC address in the middle of the next login, which then hangs."""
    declare("machines: {a: {}, b: {}}")
    with bring_up(project, monkeypatch) as env:
        (network,) = json.loads(bed.podman("inspect", bed.containers(name)[0]["Id"]))[0]["NetworkSettings"]["Networks"]
        bridge = json.loads(bed.podman("network", "inspect", network))[0]["network_interface"]
        for _ in range(6):  # it is a race
            env.stop("a", hard=True)
            assert len(json.loads(subprocess.check_output(["ip", "-json", "link", "show", "master", bridge]))) == 1
            env.start("a")


def test_environments_on_one_network_keep_off_each_others_addresses(project, declare, bed, name):
    theirs, subnet = f"{name}.theirs", f"10.213.{4 + secrets.randbelow(124)}"
    bed.podman("network", "create", "--subnet", f"{subnet}.0/29", theirs)  # five addresses
    declare(f"""
        networks: {{lan: {{external: true, name: {theirs}}}}}
        machines: {{box: {{count: 2, networks: [lan], ready: none, command: sleep infinity}}}}
    """)
    one, two, three = (f"{name}-{each}" for each in ("one", "two", "three"))
    try:
        for process in [project.start("up", "-e", each) for each in (one, two)]:
            said = process.communicate()[1]
            assert process.returncode == 0, said
        before = places(bed, name)
        project.run("stop", "-e", one)
        assert "no address left" in project.run("up", "-e", three, status=3).stderr
        project.run("start", "-e", one)
        assert places(bed, name) == before
    finally:
        project.clean_up()
        bed.podman("network", "rm", theirs)


@pytest.mark.parametrize("way", ["socket", "private service"])
def test_a_container_with_no_sshd_is_reached_by_exec(project, declare, bed, name, way):
    if way == "private service":
        del project.environ["CONTAINER_HOST"]
    project.write("print(1)", "src/app.py")
    project.write(
        json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [{"command": "touch played"}]}]), "p.yml"
    )
    declare("""
        machines:
          box: {connection: exec, entrypoint: [], command: sleep infinity, sync: [{from: src, to: /app}]}
        configure: [{shell: touch shelled}, {playbook: p.yml}]
    """)
    project.run("up")
    line = (
        "ls /app/app.py played shelled >/dev/null && ! test -e .ssh/authorized_keys && echo out; echo err >&2; exit 7"
    )
    done = project.run("ssh", "box", "--", line, status=7)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")

    files = project.json("status")["files"]
    done = subprocess.run(["ssh", "-F", files["ssh-config"], "box", line], capture_output=True, env=project.environ)
    assert (done.returncode, done.stdout, done.stderr) == (7, b"out\n", b"err\n")
    conn = yaml.safe_load(Path(files["pytest-mh"]).read_text())["domains"][0]["hosts"][0]["conn"]
    assert conn["type"] == "podman"
    assert bed.podman("exec", conn["container"], "cat", "/app/app.py") == "print(1)"

    data = os.urandom(2**22)
    (project.folder / "there").write_bytes(data)
    project.run("cp", "there", "box:blob")
    project.run("cp", "box:/root/blob", "back")
    assert (project.folder / "back").read_bytes() == data

    keyboard, terminal = pty.openpty()
    process = project.start("ssh", "box", stdin=terminal, stdout=terminal)
    os.write(keyboard, b"test -t 0 && exit 9\n")
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 9)
    os.close(keyboard), os.close(terminal)

    assert bed.get(f"containers/{bed.containers(name)[0]['Id']}/json")["Config"]["StopTimeout"] == 0
    project.run("down")
    assert bed.everything(name) == []
