"""Files that nobody wrote, through every command. `project.run` fails on any "unexpected ..." error."""

import base64
import copy
import json
from contextlib import suppress

import jsonschema
import yaml
from hypothesis import given
from hypothesis import strategies as st

from encamp.errors import InputError
from encamp.outputs import FORMATS
from encamp.spec.blueprint import compile_manifest
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Source
from tests.generated import files
from tests.generated.conftest import examples

VALIDATOR = jsonschema.Draft202012Validator(files.SCHEMA)
# It runs here, so no machine is logged in to, and hands back what Ansible has seen.
PLAYBOOK = """
- hosts: all
  gather_facts: false
  connection: local
  tasks:
    - set_fact:
        output__seen: "{{ [given, dict(hostvars) | dict2items | map(attribute='value') | list] | to_json | b64encode }}"
      run_once: true
"""


class InventoryLoader(yaml.SafeLoader):
    pass


InventoryLoader.add_constructor("!unsafe", InventoryLoader.construct_yaml_str)


def exactly(value):
    """Tells 1 from 1.0 and from True, as `==` does not."""
    return json.dumps(value, sort_keys=True)


def go_through_every_command(project):
    """Returns the status after `up`, and each output format's text."""
    project.run("check")
    status = project.json("up")
    printed = {name: project.run("output", "--format", name).stdout for name in (*FORMATS, "json")}

    assert {change["action"] for change in project.json("plan")["changes"]} <= {"keep"}
    again = project.run("up", "--json")
    assert not {"creating", "running", "deleting", "updating"} & set(again.stderr.split())
    assert [json.loads(again.stdout)[key] for key in ("id", "machines", "outputs")] == [
        status[key] for key in ("id", "machines", "outputs")
    ]
    for name in FORMATS:
        with open(status["files"][name], encoding="utf-8", newline="") as file:  # noqa: PTH123
            assert file.read() == printed[name]

    project.run("down")
    assert project.json("list") == []
    return status, printed


@examples(20)
@given(file=files.valid_files(), data=st.data())
def test_every_value_of_a_valid_file_arrives_whole(new_project, file, data):
    VALIDATOR.validate(file.document)
    with new_project(**file.environ) as project:
        (project.folder / "encamp.yaml").write_bytes(data.draw(files.saved(file.document)))
        status, printed = go_through_every_command(project)

    assert exactly(status["outputs"]) == exactly(json.loads(printed["json"])["outputs"]) == exactly(file.outputs)
    inventory = yaml.load(printed["ansible"], InventoryLoader)["all"]
    assert inventory["hosts"].keys() == file.machines.keys()
    for name, meant in file.machines.items():
        host = inventory["hosts"][name]
        assert exactly({key: host[key] for key in meant["vars"]}) == exactly(meant["vars"])
        assert [host.get(f"encamp_{key}") for key in ("role", "os", "domain")] == [
            meant.get(key) for key in ("role", "os", "domain")
        ]
        assert (host["ansible_port"], host.get("ansible_user")) == (meant["port"], meant.get("user"))
        assert all(name in inventory["children"][group]["hosts"] for group in meant.get("groups", ()))
        assert any(
            line.split()[0] == meant["address"] and name in line.split() for line in printed["hosts"].splitlines()
        )
        assert f"HostName {meant['address']}\n  Port {meant['port']}\n" in printed["ssh-config"]
    roles = {meant["role"] for meant in file.machines.values() if "role" in meant}
    for framework in ("pytest-mh", "pytest-multihost"):
        hosts = [host for domain in yaml.safe_load(printed[framework])["domains"] for host in domain["hosts"]]
        assert len(hosts) == len(file.machines)
        assert roles <= {host["role"] for host in hosts}


@examples(4)
@given(file=files.valid_files(with_a_step=True), data=st.data())
def test_every_value_reaches_a_playbook_whole(new_project, file, data):
    document = file.document | {"outputs": {"seen": "${configure.site.outputs.seen}"}}
    with new_project(**file.environ) as project:
        (project.folder / "encamp.yaml").write_bytes(data.draw(files.saved(document)))
        project.write(PLAYBOOK, "site.yml")
        status, _ = go_through_every_command(project)

    for_step, hosts = json.loads(base64.b64decode(status["outputs"]["seen"]))
    assert exactly(for_step) == exactly(file.step_variables)
    seen = {host["inventory_hostname"]: host for host in hosts}
    for name, meant in file.machines.items():
        assert exactly({key: seen[name][key] for key in meant["vars"]}) == exactly(meant["vars"])


# These would reach a cloud, log in to an address, or start a program.
_OUTWARD = {"provider", "providers", "defaults", "fallback", "ready", "lease", "configure", "clusters"}


@examples(60)
@given(
    header=files.some_of(files.SCHEMA, {"name", "ttl", "retries", "vars", "outputs", "capacity_wait"} - _OUTWARD),
    machine=files.some_of(files.definition("Machine"), files.definition("Machine")["properties"].keys() - _OUTWARD),
    data=st.data(),
)
def test_whatever_the_schema_allows_either_works_or_is_refused_as_bad_input(new_project, header, machine, data):
    machines = {"a": {"address": "192.0.2.1", **machine, "provider": "static", "ready": "none"}}
    with new_project() as project:
        (project.folder / "encamp.yaml").write_bytes(data.draw(files.saved({**header, "machines": machines})))
        if project.run("check", status=None).returncode == 0:
            go_through_every_command(project)
        else:
            project.run("up", status=2)


@examples(175)
@given(
    provider=st.sampled_from(["local", "podman", "libvirt", "pool", "kubernetes", "aws", "openstack", "beaker"]),
    data=st.data(),
)
def test_no_provider_stumbles_over_what_the_schema_allows(new_project, tmp_path, provider, data):
    """Only as far as compiling, which calls no cloud."""
    machine = files.definition("Machine")
    own = data.draw(st.fixed_dictionaries({}, optional={provider: files.allowed_by(machine["properties"][provider])}))
    settings = {"image": "linux", "size": "small", "provider": provider}
    document = data.draw(files.some_of(files.SCHEMA, files.SCHEMA["properties"].keys() - {"machines", "defaults"}))
    document.update(defaults=settings, machines={"a": data.draw(files.allowed_by(machine)) | own})
    with new_project() as project, suppress(InputError):
        (project.folder / "encamp.yaml").write_bytes(data.draw(files.saved(document)))
        project.write(PLAYBOOK, "site.yml")
        blueprint = compile_manifest(Source(None).manifest({}, {}), Catalog(tmp_path), lambda *_: "ssh-rsa key")
        for node in blueprint.graph({}).values():
            assert yaml.safe_dump(json.loads(json.dumps(node.spec))) == yaml.safe_dump(node.spec)


def first_machine(document):
    return next(iter(document["machines"].values()))


DAMAGE = {
    "a misspelt key": lambda document: first_machine(document).update(adress="192.0.2.1"),
    "a list for a mapping": lambda document: document.update(machines=list(document["machines"].values())),
    "a mapping for text": lambda document: first_machine(document).update(role={"a": "b"}),
    "a word for a number": lambda document: first_machine(document).update(count="many"),
    "a duration with no unit": lambda document: document.update(ttl=4),
    "an unknown variable": lambda document: first_machine(document)["vars"].update(x=[{"y": "${vars.absent}"}]),
    "an unknown machine": lambda document: document["outputs"].update(x=["${machines.absent.address}"]),
    "an open reference": lambda document: first_machine(document)["vars"].update(x="${vars.a"),
    "a missing playbook": lambda document: document.update(configure=[{"playbook": "absent.yml"}]),
}


@examples(40)
@given(file=files.valid_files(), damage=st.sampled_from(sorted(DAMAGE)), data=st.data())
def test_a_damaged_file_exits_with_2_and_makes_nothing(new_project, file, damage, data):
    document = copy.deepcopy(file.document)
    DAMAGE[damage](document)
    with new_project(**file.environ) as project:
        (project.folder / "encamp.yaml").write_bytes(data.draw(files.saved(document)))
        for command in ("check", "up"):
            assert "encamp.yaml" in project.run(command, status=2).stderr
        assert project.json("list") == []


@examples(60)
@given(file=files.valid_files(), inserted=st.binary(max_size=3) | files.texts.map(str.encode), data=st.data())
def test_a_file_with_bytes_cut_out_or_put_in_is_valid_or_exits_with_2(new_project, file, inserted, data):
    whole = data.draw(files.saved(file.document))
    start = data.draw(st.integers(0, len(whole)))
    end = start + data.draw(st.sampled_from([0, 1, 7, len(whole)]))
    with new_project(**file.environ) as project:
        (project.folder / "encamp.yaml").write_bytes(whole[:start] + inserted + whole[end:])
        assert project.run("check", status=None).returncode in (0, 2)
