"""Molecule's platforms as machines, and a framework's machines with a file."""

import json
import re

import pytest

import encamp
from encamp.compat.composed import Composed
from encamp.compat.logins import host_variables
from encamp.compat.molecule import __main__ as driven
from encamp.compat.molecule import platforms
from encamp.errors import InputError
from tests.server.conftest import serve  # noqa: F401 (a fixture)
from tests.spec.conftest import folder  # noqa: F401 (a fixture)
from tests.support import ROOT


def test_molecules_spellings_become_a_machines():
    platform = {
        "name": "web-0b1f5a52-7c0e-4f0b-9a57-3d1c2e4f6a7b",
        "groups": ["front"],
        "command": "",
        "networks": [{"name": "backend", "ipv4_address": "10.0.0.5"}],
        "volumes": ["data:/srv:rw", "logs"],
    }
    assert platforms.machines([platform], "molecule.yml") == {
        "web": {
            "networks": [{"network": "backend", "address": "10.0.0.5"}],
            "volumes": [{"volume": "data", "mount": "/srv"}, {"volume": "logs"}],
        }
    }


def test_what_is_left_from_the_docker_driver_is_named_all_at_once():
    volumes = ["/sys/fs/cgroup:/sys/fs/cgroup:rw", "data:/srv:ro"]
    docker = {"name": "a", "privileged": True, "pre_build_image": True, "shm_size": "64M", "volumes": volumes}
    with pytest.raises(InputError) as refusal:
        platforms.machines([docker, {"name": "a"}], "molecule.yml")
    assert [problem.message.split(":")[0] for problem in refusal.value.problems] == [
        "platform a.privileged",
        "platform a.pre_build_image",
        "platform a.shm_size",
        "platform a.volumes",
        "platform a.volumes",
        "two platforms are called a; rename one",
    ]


@pytest.fixture
def create(project, tmp_path, monkeypatch):
    """What the driver's playbook runs."""
    monkeypatch.setenv("ENCAMP_HOME", str(project.home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    request = {"name": "scenario", "origin": "molecule.yml", "pointer": tmp_path / "pointer", "ttl": None}
    return lambda machine, file=None: driven.create({**request, "machines": {"one": machine}, "file": file})


def test_a_platform_is_this_computer_only_if_it_or_its_file_says_so(create, project):
    with pytest.raises(InputError, match="platform one has no provider"):
        create({})
    for text, machine in [("ttl: 1h", {"provider": "local"}), ("defaults: {provider: local}", {})]:
        with pytest.raises(SystemExit, match="unknown key 'slip'"):  # so it has come as far as `up`
            create({**machine, "slip": 1}, project.write(text))


def test_a_fix_is_one_that_a_scenario_can_make(create, tmp_path):
    with pytest.raises(InputError, match=r"nope\.yaml: no such file; correct `file`"):
        create({"provider": "podman"}, tmp_path / "nope.yaml")
    with pytest.raises(SystemExit, match=r"declare it in an encamp\.yaml that `file` names"):
        create({"provider": "podman", "image": "a", "networks": ["back"]})


def test_a_file_lends_only_what_the_machines_use(project, tmp_path):
    file = project.write("""
        name: theirs
        networks: {back: {}, build: {}, backend: {}}
        images: {base: {from: a, networks: build}, other: {from: b}}
        machines: {own: {networks: backend}}
        configure: [{shell: "true"}]
    """)
    machines = {"one": {"image": "${images.base.id}", "networks": ["back"]}}
    assert json.loads(Composed(machines, tmp_path / "molecule.yml", file, None).text) == {
        "networks": {"back": {}, "build": {}},
        "images": {"base": {"from": "a", "networks": "build"}},
        "machines": machines,
        "ttl": "4h",
    }


@pytest.mark.parametrize(
    ("text", "given", "ttl"), [("ttl: 1h", None, "1h"), ("ttl: 1h", "2h", "2h"), ("lease: {for: 1h}", None, None)]
)
def test_the_files_own_end_holds_unless_one_is_given(project, tmp_path, text, given, ttl):
    assert Composed({}, tmp_path / "molecule.yml", project.write(text), given).tree.get("ttl") == ttl


def test_the_file_for_those_who_come_from_vagrant_compiles(folder):  # noqa: F811
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/coming-from/vagrant.md").read_text(), re.DOTALL)
    assert not folder.blueprint(example).warnings


def test_a_server_gets_the_machines_with_the_file(serve, project, tmp_path, monkeypatch):  # noqa: F811
    server = serve(providers={}, allow=["static"])
    monkeypatch.setenv("ENCAMP_URL", server.url)
    monkeypatch.setenv("ENCAMP_TOKEN", server.caller("alice").token)
    file = project.write("vars: {at: 127.0.0.1}\ndefaults: {provider: static, ready: none, vars: {note: '{{ é }}'}}")
    source = Composed({"one": {"address": "${vars.at}"}}, tmp_path / "molecule.yml", file, None)

    with encamp.up(source, name="scenario", home=project.home) as environment:
        variables = host_variables(environment.inventory)["one"]
        assert (variables["ansible_host"], variables["note"]) == ("127.0.0.1", "{{ é }}")
        assert environment.expires
