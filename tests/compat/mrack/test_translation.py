"""What mrack's settings become, as `convert` shows it."""

import pytest
import yaml

from tests.compat.mrack.jobs import lay_out, metadata_of

OPENSTACK = {
    "images": {"debian-12": "Debian 12"},
    "flavors": {"web": "medium", "big": "large", "default": "small"},
    "networks": {"v4": ["net-a", "net-b"]},
    "default_network": "v4",
    "keypair": "team",
}


@pytest.fixture
def convert(folder, encamp, monkeypatch):
    monkeypatch.setenv("OS_CLOUD", "unused")

    def run(config, metadata, *arguments, conf=""):
        lay_out(folder, config, metadata, conf)
        result = encamp("mrack", "convert", "-o", "-", *arguments)
        document = yaml.safe_load(result.stdout)
        return {**document, "said": result.stderr}

    return run


@pytest.fixture
def machine(convert):
    def run(provider, section, top=None, **host):
        document = convert({provider: section, **(top or {})}, metadata_of(provider, {"name": "a", **host}))
        return document["machines"]["a.lab.test"]

    return run


@pytest.mark.parametrize(
    ("host", "section", "top", "user"),
    [
        ({"username": "own"}, {"users": {"debian-12": "a"}}, {}, "own"),
        ({}, {"users": {"debian-12": "a", "default": "b"}, "username": "c"}, {}, "a"),
        ({}, {"users": {"default": "b"}, "username": "c"}, {}, "b"),
        ({}, {"username": "c"}, {"users": {"debian-12": "d"}}, "c"),
        ({"os": "win-2025"}, {}, {"users": {"default": "e"}}, "e"),
        ({"os": "win-2025"}, {}, {}, "Administrator"),
        ({}, {}, {}, None),
    ],
)
def test_the_standard_lookup(machine, host, section, top, user):
    assert machine("static", section, top, ip="127.0.0.1", **host).get("user") == user


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (True, (None, "20m", None)),
        (False, ("none", "20m", None)),
        ({}, ("none", "20m", None)),
        ({"disabled_providers": ["openstack"]}, ("none", "20m", None)),
        ({"enabled": False, "enabled_providers": ["openstack"], "port": 2222}, (None, "20m", 2222)),
        ({"timeout": 1, "group": {"web": {"timeout": 2, "enabled": False}}}, ("none", "4m", None)),
        ({"group": {"web": {"timeout": 2}}, "os": {"debian-12": {"timeout": 3}}}, (None, "6m", None)),
    ],
)
def test_the_ssh_check(machine, check, expected):
    made = machine("openstack", OPENSTACK, {"ssh_key_filename": "key", "post_provisioning_check": {"ssh": check}})
    assert (made.get("ready"), made["timeout"], made["ssh"].get("port")) == expected
    assert made["ssh"]["key"] == "./key"


def test_the_flag_is_the_weakest_source_of_a_provider(convert):
    config = {"static": {}, "podman": {}, "openstack": OPENSTACK}
    metadata = metadata_of(None, {"name": "a", "ip": "127.0.0.1"})
    assert list(convert(config, metadata)["providers"]) == ["openstack"]
    assert list(convert(config, metadata, "-p", "static")["providers"]) == ["static"]
    assert list(convert({**config, "provider": "podman"}, metadata, "-p", "static")["providers"]) == ["podman"]
    assert list(convert({**config, "provider": "podman"}, {**metadata, "provider": "static"})["providers"]) == [
        "static"
    ]


def test_openstack(convert):
    metadata = metadata_of("openstack", "a", {"name": "b", "os": "win-2025", "size": "big", "network": "net 9"})
    section = {**OPENSTACK, "strategy": "retry", "enable_config_drive": True}
    document = convert({"openstack": section}, metadata, conf="network-spread = no")
    a, b = document["machines"].values()
    assert (a["image"], a["size"], a["networks"]) == ("Debian 12", "medium", [{"one_of": ["net-a", "net-b"]}])
    assert (b["image"], b["size"], b["openstack"]) == ("win-2025", "large", {"server_name": "b"})
    assert document["networks"][b["networks"][0]] == {"provider": "openstack", "external": True, "name": "net 9"}
    assert document["defaults"]["openstack"] == {"key_pair": "team", "config_drive": True}
    assert document["providers"]["openstack"]["spread"] == "never"
    assert (document["on_failure"], document["retries"]) == ("retry", 5)
    assert "a.lab.test has no ssh_key_filename, so its login is not checked" in document["said"]


@pytest.mark.parametrize(
    ("host", "section", "networks"),
    [
        ({"aws": {"subnet_ids": ["a", "b"], "subnet_id": "c"}}, {"subnet_id": "d"}, [{"one_of": ["a", "b"]}]),
        ({"aws": {"subnet_id": "c"}}, {"subnet_ids": {"default": ["d"]}}, ["c"]),
        ({}, {"subnet_ids": {"debian-12": ["d"], "default": ["e"]}, "subnet_id": "f"}, ["d"]),
        ({}, {"subnet_ids": ["d", "e"], "subnet_id": "f"}, [{"one_of": ["d", "e"]}]),
        ({}, {"subnet_ids": {"other": ["d"]}, "subnet_id": "f"}, ["f"]),
        ({}, {}, None),
    ],
)
def test_aws_subnets(machine, host, section, networks):
    made = machine("aws", {"keypair": "team", "instance_tags": {"Name": "shared"}, **section}, **host)
    assert made.get("networks") == networks
    assert made["aws"]["default_security_group"] is True
    assert made["aws"]["tags"]["Name"] == "a.lab.test"


@pytest.mark.parametrize(
    ("conf", "lifetime", "expected"),
    [
        ("require-owner = Y", "", "require-owner needs an owner"),
        ("", "3", "needs an owner"),
        ("", "-1", "whole number"),
    ],
)
def test_ownership_is_checked_before_any_cloud_is_asked(folder, encamp, monkeypatch, conf, lifetime, expected):
    monkeypatch.setenv("MRACK_VM_LIFETIME", lifetime)
    lay_out(folder, {"aws": {}}, metadata_of("aws", "a"), conf)
    assert expected in encamp("mrack", "up", status=1).stderr


def test_podman_flags(folder, convert):
    (folder / "secret").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nsesame\n")
    options = {
        "--cap-add": "NET_ADMIN,NET_RAW",
        "--security-opt": ["seccomp=profile.json", "label=disable"],
        "-v": ["./src:/src:ro", "cache:/cache"],
        "-p": ["8080:80", "127.0.0.1:53:53/udp"],
        "--memory=1g": None,
        "--log-level": "debug",
        "--pids-limit": 50,
    }
    section = {"podman_options": options, "pubkey": "secret", "network_options": ["--ipv6", "--subnet=10.9.0.0/24"]}
    document = convert({"podman": section}, metadata_of("podman", "a"))
    made = document["machines"]["a.lab.test"]
    assert made["podman"] == {
        "capabilities": ["NET_ADMIN", "NET_RAW"],
        "security_options": ["seccomp=./profile.json", "label=disable"],
        "binds": ["./src:/src:ro"],
    }
    assert (made["ports"], made["memory"]) == (["0.0.0.0:8080:80", "127.0.0.1:53:53/udp"], "1g")
    assert made["volumes"] == [{"volume": "cache", "mount": "/cache"}]
    assert document["networks"]["mrack-lab-test"] == {
        "provider": "podman",
        "podman": {"ipv6": True},
        "cidr": "10.9.0.0/24",
    }
    assert "--pids-limit has no counterpart" in document["said"]
    assert "--log-level" not in document["said"]
    assert "sesame" not in str(document)


def test_the_converted_file_gives_the_same_groups_and_variables(folder, encamp):
    layout = {"all": {"vars": {"site": "x"}, "children": {"linux": {"children": {"web": None}, "vars": {"tier": 1}}}}}
    hosts = [{"name": "a", "ansible_inventory": {"path": "${HOME}", "word": "no"}}, {"name": "b", "group": "db"}]
    metadata = metadata_of("static", *({**host, "ip": "127.0.0.1"} for host in hosts))
    lay_out(folder, {"static": None, "users": {"default": "me"}, "inventory_layout": layout}, metadata)
    encamp("mrack", "convert")
    assert "pass --force" in encamp("mrack", "convert", status=1).stderr
    encamp("up")
    written = yaml.safe_load(encamp("output", "--format", "ansible").stdout)["all"]
    a, b = written["hosts"].values()
    assert list(written["children"]["linux"]["hosts"]) == ["a.lab.test"]
    assert (a["path"], a["word"], a["tier"], a["ansible_user"], a["meta_hostname"]) == ("${HOME}", "no", 1, "me", "a")
    assert (b["site"], "tier" in b) == ("x", False)


def test_a_virt_host_takes_each_option_from_itself_then_its_group_then_the_section(convert):
    section = {
        "images": {"debian-12": "https://example.test/debian.qcow2", "own": "images/own.qcow2"},
        "options": {"ram": 1024, "disksize": 0},
        "groups": {"web": {"ram": 2048, "vcpus": 4}},
    }
    hosts = ({"name": "a", "vcpus": 1, "disksize": 20}, {"name": "b", "group": "db", "os": "own"})
    document = convert({"virt": section}, metadata_of("virt", *hosts))

    a, b = ({**document["defaults"], **machine} for machine in document["machines"].values())
    assert document["providers"] == {"virt": {"type": "libvirt"}}
    assert (a["image"], a["memory"], a["cpus"]) == ("https://example.test/debian.qcow2", "2048MiB", 1)
    assert (b["image"], b["memory"], b["cpus"]) == ("./images/own.qcow2", "1024MiB", 2)
    assert (a["volumes"], b.get("volumes")) == ([{"size": "20GiB", "boot": True}], None)


@pytest.mark.parametrize(
    ("beaker", "said"),
    [
        ({"hostRequires": {"memroy": {"_value": 1}}}, "did you mean 'memory'"),
        ({"hostRequires": {"and": [{"arch": "x86_64"}]}}, "write {_value: VALUE}"),
        ({"tasks": [{"name": "/a", "params": ["A"]}]}, "its `tasks.0.params.0`"),
        ({"ks_append": "echo"}, "its `ks_append` must be a list of lines"),
    ],
)
def test_a_beaker_setting_of_the_wrong_form_is_named_with_its_host(folder, encamp, beaker, said):
    lay_out(folder, {"beaker": {}}, metadata_of("beaker", {"name": "a", "beaker": beaker}))
    assert said in encamp("mrack", "convert", status=1).stderr.partition("a.lab.test: ")[2]
