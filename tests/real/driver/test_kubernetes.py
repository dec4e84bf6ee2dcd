import json

import pytest

from tests.driver.support import request
from tests.real.kubernetes.bed import IMAGE, kubeconfig
from tests.real.kubernetes.conftest import bed  # noqa: F401

# ruff: noqa: F811 (the imported fixture)
pytestmark = pytest.mark.real

KEGD = """
compose:
  - name: Create
    deploy:
      - objects: {file: "{{ which }}.yaml"}
      !{% if which == 'main' %}!
      - objects: {file: once.yaml}
        immediateCleanupOn: Success
      !{% endif %}!
  - {name: AddUser, cleanupOn: RemoveUser, uniqueBy: [user], deploy: [objects: {file: user.yaml}]}
"""


def config_map(name, data="{}"):
    return f"---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata: {data}\n"


FILES = {
    "kegd.yaml": KEGD,
    "objects/main.yaml": config_map("{{ system_properties.resource_name_label }}", "{word: '{{ word }}'}")
    + config_map("two"),
    "objects/once.yaml": config_map("once"),
    "objects/user.yaml": config_map("user-{{ request_properties.user }}"),
}
TOSCA = """
topology_template:
  inputs: {image: {type: string}, size: {type: integer, default: 1}}
  node_templates:
    web_server:
      type: accanto.nodes.K8sCompute
      properties: {image: {get_input: image}, container_port: 22}
      requirements:
        - local_storage:
            node: disk
            relationship: {type: tosca.relationships.AttachesTo, properties: {location: /data}}
    disk:
      type: accanto.nodes.K8sStorage
      properties: {size: {get_input: size}, hostpath: /tmp/encamp-driver}
    voice:
      type: accanto.nodes.K8sNetwork
      properties: {name: voice, bridge: br-voice, subnet: 10.0.10.0/24, range_start: 10.0.10.5, range_end: 10.0.10.9}
  outputs:
    address: {value: {get_attribute: [web_server, private_address]}}
"""


@pytest.fixture
def location(bed):
    return {"clientConfig": json.dumps(kubeconfig()), "defaultObjectNamespace": bed.namespace}


def objects(bed, kinds="configmaps"):
    listed = json.loads(bed.kubectl("get", kinds, "-o", "json"))["items"]
    return {each["metadata"]["name"]: each for each in listed if each["metadata"]["name"] != "kube-root-ca.crt"}


def test_templated_objects_come_and_go_with_their_steps(server, ignition, bed, location):
    def asked(step, resource=bed.namespace, word="hi", **more):
        return request(step, FILES, location, resource, resourceProperties={"which": "main", "word": word}, **more)

    def entry(name):
        return f"v1:ConfigMap:{bed.namespace}:{name}"

    state = {name: asked("")[name] for name in ("deploymentLocation", "systemProperties", "resourceProperties")}
    _, created = ignition.execute("kubernetes", "Create", FILES, state)
    made = objects(bed)
    topology = {entry(name): {"id": each["metadata"]["uid"], "type": "v1:ConfigMap"} for name, each in made.items()}
    assert (set(made), made["shop-web"]["data"]) == ({"shop-web", "two"}, {"word": "hi"})
    assert created["associatedTopology"] == {**topology, entry("once"): None}

    assert (
        server.execute("kubernetes", asked("Create", word="again"))["associatedTopology"]
        == created["associatedTopology"]
    )
    clash = server.execute("kubernetes", asked("Create", "another"))["failureDetails"]
    assert (clash["failureCode"], "is not this resource's" in clash["description"]) == ("INTERNAL_ERROR", True)
    assert server.execute("kubernetes", asked("Delete", "another"))["status"] == "COMPLETE"

    for step, user in (("AddUser", "ann"), ("AddUser", "bob"), ("RemoveUser", "ann")):
        result = server.execute("kubernetes", asked(step, requestProperties={"user": user}))
    assert result["associatedTopology"] == {entry("user-ann"): None}
    for name in ("earlier", "bystander"):
        bed.create("ConfigMap", name)
    left = objects(bed)
    assert set(left) == {"shop-web", "two", "user-bob", "earlier", "bystander"}
    assert left["shop-web"]["data"] == {"word": "again"}

    # What another driver made is known by its uid.
    known = {
        entry(name): {"id": left["earlier"]["metadata"]["uid"], "type": "v1:ConfigMap"}
        for name in ("earlier", "bystander")
    }
    deleted = server.execute("kubernetes", asked("Delete", associatedTopology=known))
    assert deleted["associatedTopology"] == dict.fromkeys(map(entry, left))
    assert set(objects(bed)) == {"bystander"}


def test_the_earlier_drivers_storage_network_and_pod(server, bed):
    config = kubeconfig()
    parts = {**config["clusters"][0]["cluster"], **config["users"][0]["user"], "namespace": bed.namespace}
    location, kinds = {f"k8s-{name}": value for name, value in parts.items()}, "pods,pvc,network-attachment-definitions"

    def execute(step, image=IMAGE):
        body = request(step, {"tosca.yaml": TOSCA}, location, bed.namespace, resourceProperties={"image": image})
        return server.execute("kubernetes", body)

    created = execute("Create")
    assert created["status"] == "COMPLETE", created
    assert execute("Create")["associatedTopology"] == created["associatedTopology"]
    made = {each["kind"]: each for each in objects(bed, kinds).values()}
    assert len(objects(bed, kinds)) == len(created["associatedTopology"]) == 3
    assert created["outputs"] == {"host": made["Pod"]["metadata"]["name"], "address": made["Pod"]["status"]["podIP"]}
    assert made["Pod"]["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == "/data"
    assert made["Pod"]["metadata"]["labels"]["infrastructure_id"] == bed.namespace
    assert json.loads(made["NetworkAttachmentDefinition"]["spec"]["config"])["ipam"]["rangeEnd"] == "10.0.10.9"
    assert execute("Delete")["associatedTopology"] == dict.fromkeys(created["associatedTopology"])
    assert not objects(bed, kinds)

    failed = execute("Create", "localhost/no-such-image:1")["failureDetails"]
    assert (failed["failureCode"], "cannot pull the image" in failed["description"]) == ("INFRASTRUCTURE_ERROR", True)
    assert execute("Delete")["status"] == "COMPLETE"


def test_what_is_not_supported_is_refused_at_once(server, location):
    plugin = kubeconfig()
    plugin["users"][0]["user"] = {"exec": {"command": "true"}}
    for text, change, said in (
        ("compose: [deploy: [helm: {chart: a}]]", {}, "needs a `chart` and a `name`"),
        ("compose: [{checkReady: {script: a.py}}]", {}, "no scripts/a.py"),
        ("compose: [deploy: [objects: {file: a.yaml}]]", {}, "no objects/a.yaml"),
        ("compose: {a: 1}", {}, "must be a list"),
        ("compose: !{{ ''.__class__.__mro__() }}!", {}, "unsafe"),
        ("compose: []", {"clientConfig": plugin}, "embed the credentials"),
        ("compose: []", {"clientConfig": {}}, "leads to no server"),
    ):
        assert said in server.refusal("kubernetes", request("Create", {"kegd.yaml": text}, {**location, **change}))
    assert "no `resourceId`" in server.refusal("kubernetes", request("Create", FILES, location, ""))
