"""The shipped Heat template on the real Heat. No guest boots there, so the Kubernetes API is a stand-in."""

import openstack
import pytest
import yaml

import encamp
from tests.clusters.control_plane import ControlPlane
from tests.support import ROOT, eventually

pytestmark = pytest.mark.real

NAMES = {"image": "blank", "flavor": "small", "external_network": "public", "ready": "none"}


def write(project, **changes):
    file = yaml.safe_load((ROOT / "examples/cluster-heat/encamp.yaml").read_text())
    file["vars"] = NAMES
    file["clusters"]["k8s"].update(changes)
    project.write(yaml.safe_dump(file))


@pytest.mark.timeout(900)
def test_a_cluster_on_heat_is_made_resized_through_failures_and_removed(project, monkeypatch):
    cloud, plane = openstack.connect(), ControlPlane(monkeypatch)

    def servers():
        return {each.name: each.id for each in cloud.compute.servers(name="^k8s-")}

    write(project)
    status = project.json("up")
    (cluster,) = status["clusters"]
    (stack,) = [each["id"] for each in status["resources"] if each["kind"] == "stack"]
    assert (cluster["status"], cluster["nodes"]) == ("ready", {"wanted": 2, "actual": 2})
    assert cluster["api_address"] == status["outputs"]["api"]
    assert cluster["api_address"] in project.run("output", "--format", "kubeconfig").stdout
    assert cloud.orchestration.get_stack(stack).parameters["ca_key"] == "******"
    first = servers()
    assert sorted(first) == ["k8s-master-1", "k8s-server-0", "k8s-server-1"]

    # Heat alone would take the newest server, and that is the busy one.
    for name, address in cluster["node_addresses"].items():
        plane.join(f"host-{name[-1]}", address)
    plane.run("web", "host-2")
    encamp.attach("heat-cluster", home=project.home).scale("k8s", 1)
    assert plane.log == [("mark", "host-1"), ("delete", "host-1")]
    assert servers() == {name: first[name] for name in ("k8s-master-1", "k8s-server-1")}

    write(project, nodes=3, timeout="1s")
    assert "timed out after 1s" in project.run("up", status=1).stderr
    assert project.json("status")["clusters"][0]["status"] == "failed"

    write(project, nodes=1, drain=False)
    assert project.json("up")["clusters"][0]["node_addresses"] == {
        "k8s-node-2": cluster["node_addresses"]["k8s-node-2"]
    }

    scaling = project.start("scale", "k8s=2")
    eventually(lambda: cloud.orchestration.get_stack(stack).status == "UPDATE_IN_PROGRESS", 240)
    scaling.kill()
    scaling.communicate()
    assert project.json("up")["clusters"][0]["nodes"] == {"wanted": 2, "actual": 2}
    assert sorted(servers()) == sorted(first)
    assert servers()["k8s-server-1"] == first["k8s-server-1"]

    cloud.delete_stack(stack, wait=True)
    assert project.json("status")["clusters"][0]["nodes"] == {"wanted": 2, "actual": 0}
    assert project.json("down")["resources"] == []
    assert not servers()
