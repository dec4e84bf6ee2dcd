import os
import secrets
from pathlib import Path

import pytest
import yaml

from tests.driver.support import request

pytestmark = pytest.mark.real

HOT = """
heat_template_version: 2018-08-31
parameters:
  word: {type: string}
  login: {type: string}
  login_public: {type: string}
  system_resourceName: {type: string}
resources:
  value:
    type: OS::Heat::Value
    properties:
      value: {list_join: [" ", [{get_param: word}, {get_param: login}, {get_param: login_public}, {get_file: a/note}]]}
outputs:
  said: {value: {get_attr: [value, value]}}
  name: {value: {get_param: system_resourceName}}
  stack: {value: {get_param: "OS::stack_name"}}
"""
FAILING = """
heat_template_version: 2018-08-31
resources: {broken: {type: OS::Heat::TestResource, properties: {fail: true}}}
"""
DISCOVER = """
tosca_definitions_version: tosca_simple_yaml_1_0
topology_template:
  inputs: {instance_name: {type: string}}
  node_templates:
    it: {type: tosca.nodes.network.Network, properties: {network_name: {get_input: instance_name}}}
  outputs:
    network_id: {value: {get_attribute: [it, network_id]}}
    cidr: {value: {get_attribute: [it, cidr]}}
    gateway_ip: {value: {get_attribute: [it, gateway_ip]}}
"""


@pytest.fixture
def login():
    auth = yaml.safe_load(Path(os.environ["OS_CLIENT_CONFIG_FILE"]).read_text())["clouds"]["testbed"]["auth"]
    url = auth.pop("auth_url").rstrip("/").removesuffix("/v3")
    return {"os_api_url": url, "os_auth_api": "v3", **{f"os_auth_{name}": value for name, value in auth.items()}}


def test_a_stack_is_created_once_adopted_and_deleted(server, ignition, login):
    resource, files = secrets.token_hex(4), {"heat.yaml": HOT, "files/a/note": "noted"}
    key = {"type": "key", "keyName": "k", "privateKey": "private", "publicKey": "public"}
    state = request("Create", files, login, resource, resourceProperties={"word": "hi", "login": key, "unused": 1})
    given = {name: state[name] for name in ("deploymentLocation", "systemProperties", "resourceProperties")}
    accepted, created = ignition.execute("openstack", "Create", files, given)
    topology = accepted["associatedTopology"]
    assert topology["InfrastructureStack"]["type"] == "Openstack"
    outputs = {"said": "hi k public noted", "name": "shop__web", "stack": f"shop__web.{resource}"}
    assert (created["outputs"], created["associatedTopology"]) == (outputs, topology)
    stack = topology["InfrastructureStack"]
    adopt = request("ADOPT", files, login, associatedTopology={"any": stack})
    for again in (state, adopt, request("create", files, login, resourceProperties={"stack_id": stack["id"]})):
        result = server.execute("openstack", again)
        assert (result["outputs"], result["associatedTopology"]) == (outputs, topology), result
    for _ in range(2):
        deleted = server.execute("openstack", request("Delete", files, login, associatedTopology=topology))
        assert (deleted["status"], deleted["associatedTopology"]) == ("COMPLETE", {"InfrastructureStack": None})
    assert "does not exist" in server.refusal("openstack", adopt)


def test_a_failed_stack_says_why_and_can_be_deleted(server, login):
    failed = server.execute("openstack", request("Create", {"heat.yml": FAILING}, login, secrets.token_hex(4)))
    assert failed["failureDetails"]["failureCode"] == "INFRASTRUCTURE_ERROR"
    assert "resources.broken" in failed["failureDetails"]["description"]
    delete = request("Delete", None, login, associatedTopology=failed["associatedTopology"])
    assert server.execute("openstack", delete)["associatedTopology"] == {"InfrastructureStack": None}


def test_a_network_is_found(server, ignition, login):
    body = request(files={"discover.yaml": DISCOVER}, location=login, instanceName="no-such-network")
    found = ignition.find(
        "openstack", "private", {"discover.yaml": DISCOVER}, {"deploymentLocation": body["deploymentLocation"]}
    )
    assert found["resourceId"] == found["outputs"]["network_id"]
    assert found["outputs"]["cidr"].rpartition(".")[0] == found["outputs"]["gateway_ip"].rpartition(".")[0]
    assert server.call("/openstack/api/driver/references/find", body) == (200, {"result": None})


def test_what_cannot_work_is_refused_at_once(server, login):
    for step, files, change, said in (
        ("Install", {"heat.yaml": HOT}, {}, "does not support the step Install"),
        ("Create", {"tosca.yaml": DISCOVER}, {}, "TOSCA to HOT is not supported"),
        ("Create", {"heat.yaml": "a: ["}, {}, "not valid YAML"),
        ("Create", {"heat.yaml": FAILING.replace("TestResource", "Nothing")}, {}, "OS::Heat::Nothing"),
        ("Create", {"heat.yaml": FAILING}, {"os_auth_password": "not-this"}, "does not accept the login"),
        ("Create", {"heat.yaml": FAILING}, {"os_api_url": None}, "no `os_api_url`"),
        ("Adopt", None, {}, "exactly one entry"),
    ):
        assert said in server.refusal("openstack", request(step, files, {**login, **change}))
