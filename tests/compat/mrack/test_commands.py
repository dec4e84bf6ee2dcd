"""The commands, on static hosts at loopback addresses, which nothing connects to."""

import json
import os
import subprocess

import pytest

from encamp.compat.mrack import etc_hosts, unlabelled
from tests.compat.mrack.jobs import OUTPUTS, STATE, inventory, lay_out, metadata_of, stored
from tests.support import ENCAMP

CONFIG = {"static": {}, "resolve_host": False, "users": {"default": "me"}, "python": {"default": "python3"}}


def static(*names, **more):
    return metadata_of("static", *({"name": name, "ip": f"127.0.0.{ord(name[0])}", **more} for name in names))


def entry(name, provider, **more):
    unset = dict.fromkeys(("username", "password", "error", "rawdata"))
    known = {"host_id": "J:1", "operating_system": "x", "group": "g", "status": "active", "ip_addrs": ["127.0.0.9"]}
    return {"name": name, "provider": provider, **unset, **known, **more}


def test_it_runs_here_whatever_server_is_named(folder, encamp):
    lay_out(folder, CONFIG, static("a"))
    encamp("mrack", "up", env={"ENCAMP_URL": "http://127.0.0.1:1", "ENCAMP_TOKEN": "unused"})
    assert len(json.loads(encamp("list", "--json").stdout)) == 1


def test_a_job_from_up_to_destroy(folder, encamp):
    lay_out(folder, CONFIG, static("a", "b"), "delta-sleep = 5\rpytest-mh = out/mh.yaml")
    (folder / STATE).write_text('{"hosts": [], "note": "stays"}')
    said = encamp("mrack", "up")
    assert said.stdout == ""
    assert "Installed providers: aws, beaker, openstack, podman, static, virt\n" in said.stderr
    assert "Created: out/mh.yaml" in said.stderr
    assert "Created: out/mh.yaml" in (folder / "mrack.log").read_text()
    assert inventory(folder)["children"] == {"web": {"hosts": {"a.lab.test": {}, "b.lab.test": {}}}}
    assert "active debian-12 a.lab.test a.lab.test 127.0.0.97 None None\n" in encamp("mrack", "list").stderr

    written = (folder / OUTPUTS[0]).read_text()
    (folder / OUTPUTS[0]).unlink()
    encamp("mrack", "output")
    assert (folder / OUTPUTS[0]).read_text() == written

    lay_out(folder, CONFIG, static("c"))
    encamp("mrack", "up")
    (environment,) = json.loads(encamp("list", "--json").stdout)
    assert [machine["name"] for machine in environment["machines"]] == list(stored(folder))
    assert len(stored(folder)) == 3

    (folder / "metadata.yaml").unlink()
    encamp("mrack", "destroy")
    encamp("mrack", "destroy")
    assert [host["status"] for host in stored(folder).values()] == ["deleted"] * 3
    assert json.loads((folder / STATE).read_text())["note"] == "stays"
    assert json.loads(encamp("list", "--json").stdout) == []
    lay_out(folder, CONFIG, static("c"))
    assert "No hosts found" in encamp("mrack", "output", status=1).stderr


def test_it_answers_to_the_name_mrack(folder):
    (folder / "mrack").symlink_to(ENCAMP)
    shown = subprocess.run(["./mrack", "--version"], capture_output=True, text=True, check=True)
    assert shown.stdout == "mrack, version 1.29.0\n"


def test_flags_beat_the_configuration_and_home_is_searched(folder, encamp, tmp_path):
    lay_out(folder, CONFIG, static("a"))
    (tmp_path / "home" / ".mrack").mkdir(parents=True)
    (folder / "mrack.conf").rename(folder / "other.conf")
    (tmp_path / "home" / ".mrack" / "mrack.conf").write_text("[mrack]\nmrackdb = ~/db.json\nmetadata = absent.yaml")
    encamp("mrack", "up", "-m", "metadata.yaml")
    assert "a.lab.test" in encamp("mrack", "list").stderr
    assert list(stored(tmp_path / "home", "db.json")) == ["a.lab.test"]
    encamp("mrack", "-c", "other.conf", "-d", "flag.json", "up")
    assert list(stored(folder, "flag.json")) == ["a.lab.test"]
    for flag in ("-c", "-p"):
        encamp("mrack", flag, "absent", "list", status=2)


def test_hosts_of_an_unknown_provider_are_named_before_anything_is_made(folder, encamp):
    hosts = ({"name": "a", "ip": "127.0.0.1"}, {"name": "hw", "provider": "baker"})
    lay_out(folder, CONFIG, metadata_of("static", *hosts))
    for command in ("up", "convert"):
        said = encamp("mrack", command, status=1).stderr
        assert "hw.lab.test: there is no provider 'baker'; did you mean 'beaker'?" in said
    assert not {STATE, "encamp.yaml", *OUTPUTS} & set(os.listdir(folder))  # noqa: PTH208


def test_a_guest_that_testcloud_made_is_not_called_deleted(folder, encamp):
    (folder / STATE).write_text(json.dumps({"hosts": [entry("vm", "virt")]}))
    assert "vm: testcloud has made it" in encamp("mrack", "destroy", status=1).stderr
    assert stored(folder)["vm"]["status"] == "active"


def test_a_host_that_cannot_be_deleted_stays_in_the_state(folder, encamp):
    hosts = [entry("hw", "foreman", password="hunter2", error={"code": 500}), entry("old", "static")]
    (folder / STATE).write_text(json.dumps({"hosts": hosts}))
    assert "hw: Encamp has no foreman provider" in encamp("mrack", "destroy", status=1).stderr
    assert [host["status"] for host in stored(folder).values()] == ["active", "deleted"]
    assert "active x J:1 hw 127.0.0.9 None ***\nError: " in encamp("mrack", "list").stderr
    assert "hunter2" not in (folder / "mrack.log").read_text()


def test_up_does_not_forget_a_host_that_mrack_left_in_error(folder, encamp, monkeypatch):
    async def find(cloud, entry):
        return entry

    monkeypatch.setattr(unlabelled, "find", find)
    lay_out(folder, CONFIG, static("a"))
    (folder / STATE).write_text(json.dumps({"hosts": [entry("a.lab.test", "podman", status="error")]}))
    assert "run `destroy` first" in encamp("mrack", "up", status=1).stderr
    assert stored(folder)["a.lab.test"]["host_id"] == "J:1"


def test_a_broken_state_file_is_left_alone_and_its_environment_still_goes(folder, encamp):
    lay_out(folder, CONFIG, static("a"))
    encamp("mrack", "up")
    (folder / STATE).write_text('{"hosts": [')
    for command in ("up", "destroy"):
        assert "is not valid JSON" in encamp("mrack", command, status=1).stderr
    assert (folder / STATE).read_text() == '{"hosts": ['
    assert json.loads(encamp("list", "--json").stdout) == []


HOST = "domains:\n- name: d\n  hosts:\n  - {name: a, os: x, group: g, provider: static, ip: 127.0.0.1%s}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("metadata.yaml", "", "metadata.yaml: must be a mapping"),
        ("metadata.yaml", "hosts: []", "domains: is required"),
        ("metadata.yaml", "domains: []", "has no hosts"),
        ("metadata.yaml", "a: 1\nb: [", "metadata.yaml:2: is not valid YAML"),
        ("metadata.yaml", "when: 2024-13-45", "is not valid YAML"),
        ("metadata.yaml", BOMB, "over the limit"),
        ("metadata.yaml", "a: &a [*a]", "over the limit"),
        ("metadata.yaml", HOST.replace("os: x, ", "") % "", "metadata.yaml:4: domains.0.hosts.0.os: is required"),
        ("metadata.yaml", HOST % ", groups: web", "groups: must be a list"),
        ("metadata.yaml", HOST.replace(", ip: 127.0.0.1", "") % "", "metadata.yaml:4: a: a static host needs an `ip`"),
        ("metadata.yaml", HOST.replace("127.0.0.1", "two words") % "", "error: a.address: 'two words' must be one"),
        ("metadata.yaml", HOST.replace("static", "statik") % "", "did you mean 'static'?"),
        ("metadata.yaml", HOST % "" + HOST.partition("hosts:\n")[2] % "", "another host has this name"),
        ("metadata.yaml", HOST % "" + "config: {outputs: [html]}", "metadata.yaml:5: config.outputs.0: must be"),
        ("provisioning-config.yaml", "aws: {}", "has no `static` section"),
        ("provisioning-config.yaml", "static: {strategy: hope}", "static.strategy: must be 'abort' or 'retry'"),
        ("provisioning-config.yaml", "static: {}\ninventory_layout: {all: [a]}", "the group 'all' must be a mapping"),
        ("mrack.conf", "metadata = metadata.yaml", "has no [mrack] section"),
        ("mrack.conf", "[mrack]", "no job metadata is named"),
        ("mrack.conf", "[mrack]\nmetadata = 100%", "is not a valid INI file"),
        ("mrack.conf", "[mrack]\nrequire-owner = maybe", "require-owner: must be true or false"),
        (STATE, '{"hosts": [{"name": "a"}]}', "hosts.0.provider is required"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_named_and_changes_nothing(folder, encamp, name, text, expected):
    lay_out(folder, CONFIG, static("a"))
    (folder / name).write_text(text)
    assert expected in encamp("mrack", "up", status=1).stderr
    assert not (folder / OUTPUTS[0]).exists()


@pytest.fixture
def programs(folder, monkeypatch):
    """Stand-ins that note how they were called, and fail as a remote shell may."""
    (folder / "bin").mkdir()
    for name in ("ssh", "sshpass", "podman"):
        (folder / "bin" / name).write_text(f'#!/bin/sh\necho "{name} $* [$SSHPASS]" > called\nexit 7\n')
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return lambda: (folder / "called").read_text().strip()


def test_ssh_picks_the_host_and_keeps_passwords_off_the_command_line(folder, encamp, programs):
    metadata = static("a", "b", password="hunter2")
    metadata["domains"][0]["hosts"][0]["ssh_key_filename"] = "key"
    lay_out(folder, {**CONFIG, "ssh": {"options": {"Compression": "yes"}}}, metadata)
    assert "no host is active" in encamp("mrack", "ssh", status=1).stderr
    (folder / STATE).write_text(json.dumps({"hosts": [entry("box", "podman", host_id="c0ffee")]}))
    encamp("mrack", "ssh")
    assert programs() == "podman exec -ti c0ffee bash []"

    encamp("mrack", "up")
    encamp("mrack", "ssh", "a.lab.test")
    assert programs() == f"ssh -o Compression=yes -o PasswordAuthentication=no -i {folder}/key -l me -- 127.0.0.97 []"
    assert "2: active debian-12 b.lab.test" in encamp("mrack", "ssh", input="3\nx\n2\n").stderr
    assert programs() == "sshpass -e ssh -o Compression=yes -o PasswordAuthentication=yes -l me -- 127.0.0.98 [hunter2]"
    assert "no active host is called 'a'" in encamp("mrack", "ssh", "a", status=1).stderr


def test_eh_changes_only_its_own_names_in_its_own_block(folder, encamp, monkeypatch):
    monkeypatch.setattr(etc_hosts, "FILE", hosts := folder / "hosts")
    start, end = "# Managed by mrack - start\n", "# Managed by mrack - end\n"
    lay_out(folder, CONFIG, static("a"))
    encamp("mrack", "up")
    hosts.write_text("::1 localhost")
    encamp("mrack", "eh", "add")
    assert hosts.read_text() == f"::1 localhost\n{start}127.0.0.97 a.lab.test\n{end}"

    hosts.write_text(f"{start}10.0.0.1 ipa.lab.test\n10.0.0.2 a.lab.test\n{end}::1 localhost\n")
    encamp("mrack", "eh", "add")
    assert hosts.read_text() == f"{start}10.0.0.1 ipa.lab.test\n127.0.0.97 a.lab.test\n{end}::1 localhost\n"
    encamp("mrack", "eh", "clear")
    assert hosts.read_text() == "::1 localhost\n"

    for broken in (start, end + start, start + end + start + end):
        hosts.write_text(broken)
        assert "mend it by hand" in encamp("mrack", "eh", "add", status=1).stderr
        assert hosts.read_text() == broken
