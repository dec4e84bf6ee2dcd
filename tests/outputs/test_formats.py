import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from encamp.model import Host, Route
from encamp.outputs import FORMATS

KEY = "/my keys/key"
GATE = Route("192.0.2.1", 2222, "guard", KEY)
HOSTS = [
    Host("gate", "gate.ipa.test", "lab", GATE, groups=("gate", "edge"), role="ipa", domain="ipa.test"),
    Host(
        "db-1",
        "db-1.ipa.test",
        "lab",
        Route("2001:db8::1", 22, "root", KEY, {"Compression": "yes"}, GATE),
        groups=("db",),
        os="windows",
        variables={"motd": "{{ 6 * 7 }}", "release": "8.10", "answer": "no"},
    ),
    Host("old", "old", "static", Route("old.example.test", personal=True), groups=("old",)),
]


def written(name, folder):
    path = folder / FORMATS[name].file
    path.write_text(FORMATS[name].render(HOSTS))
    return path


def test_ansible_reads_the_inventory_with_each_machine_in_the_group_of_its_key(tmp_path):
    words = [Path(sys.executable).with_name("ansible-inventory"), "-i", written("ansible", tmp_path), "--list"]
    environ = {**os.environ, "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(words, input="", capture_output=True, text=True, env=environ, check=True)
    # That one cannot be helped: `gate: {}` is a host, and the group of that host.
    assert "[WARNING]" not in done.stderr.replace("[WARNING]: Found both group and host with same name", "")
    assert json.loads(done.stdout)["gate"] == {"hosts": ["gate"]}
    listed = json.loads(done.stdout)
    assert (listed["db"]["hosts"], listed["edge"]["hosts"]) == (["db-1"], ["gate"])
    variables = listed["_meta"]["hostvars"]
    expected = {"motd": {"__ansible_unsafe": "{{ 6 * 7 }}"}, "release": "8.10", "answer": "no"}
    assert {name: variables["db-1"][name] for name in expected} == expected
    assert variables["gate"]["ansible_port"] == 2222
    assert not {"ansible_port", "ansible_user"} & set(variables["old"])  # the user's own SSH set-up decides


def test_openssh_reads_the_ssh_config(tmp_path):
    said = subprocess.check_output(["ssh", "-TG", "-F", written("ssh-config", tmp_path), "db-1.ipa.test"], text=True)
    settings = dict(line.split(" ", 1) for line in said.splitlines())
    expected = {"hostname": "2001:db8::1", "user": "root", "identityfile": KEY, "compression": "yes"}
    assert {name: settings[name] for name in expected} == expected
    assert settings["proxycommand"].endswith("-W '[%h]:%p' -- 192.0.2.1")


def test_the_hosts_file_has_only_addresses(tmp_path):
    assert written("hosts", tmp_path).read_text() == "192.0.2.1 gate.ipa.test gate\n2001:db8::1 db-1.ipa.test db-1\n"


def test_pytest_mh_gets_the_keys_that_its_version_1_0_reads(tmp_path):
    ipa, other = yaml.safe_load(written("pytest-mh", tmp_path).read_text())["domains"]
    assert (ipa["id"], other["id"]) == ("ipa.test", "default")
    assert ipa["hosts"][0] == {
        "hostname": "gate.ipa.test",
        "role": "ipa",
        "os": {"family": "linux"},
        "conn": {"type": "ssh", "host": "192.0.2.1", "port": 2222, "username": "guard", "private_key": KEY},
    }
    assert (ipa["hosts"][1]["role"], ipa["hosts"][1]["os"]) == ("db", {"family": "windows"})


def test_pytest_multihost_gets_no_key_that_its_version_3_4_refuses(tmp_path):
    config = yaml.safe_load(written("pytest-multihost", tmp_path).read_text())
    assert (config["ssh_key_filename"], config["domains"][0]["name"]) == (KEY, "ipa.test")
    assert config["domains"][0]["hosts"][1] == {
        "name": "db-1.ipa.test",
        "role": "db",
        "ip": "2001:db8::1",
        "external_hostname": "2001:db8::1",
        "username": "root",
        "host_type": "windows",
    }


def test_openssh_reaches_a_machine_that_has_only_a_bridge(tmp_path):
    bridge = ("sh", "-c", 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "100% a bridge")
    config = tmp_path / "config"
    config.write_text(
        FORMATS["ssh-config"].render([Host("box", "box", "lab", Route("", connection="exec", bridge=bridge))])
    )

    def ssh(*words, stdin=b""):
        done = subprocess.run(["ssh", "-F", config, *words], input=stdin, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    data = bytes(range(256)) * 20_000
    assert ssh("box", "cat; echo late >&2; exit 7", stdin=data) == (7, data, b"late\n")
    assert ssh("-tt", "box", "test -t 0 && echo terminal; exit 3")[:2] == (3, b"terminal\r\n")
