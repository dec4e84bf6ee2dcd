"""examples/across-clouds on four real beds. What exists is asked of each cloud's own client."""

import os
import shutil
from pathlib import Path

import openstack
import pytest
import yaml

from tests.real.aws.bed import DEBIAN
from tests.real.kubernetes.bed import Bed as Cluster
from tests.real.podman.bed import Bed as Podman
from tests.support import ROOT

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore:::openstack")]


@pytest.fixture
def example(project, name):
    """The example's settings, for a test to change and write."""
    shutil.copytree(ROOT / "examples" / "across-clouds", project.folder, dirs_exist_ok=True)
    file = yaml.safe_load((project.folder / "encamp.yaml").read_text())
    file["vars"] |= {
        "box_image": os.environ["TESTBED_SSHD_IMAGE"],
        "lab_image": "blank",
        "lab_size": "small",
        "burst_size": "unschedulable",
        "ec2_image": DEBIAN,
        "k8s_image": os.environ["TESTBED_K8S_SSHD_IMAGE"],
    }
    for provider in ("lab", "ec2"):  # no guest boots there, and what answers in its place takes one key
        file["providers"][provider]["defaults"]["ssh"] = {"key": os.environ["TESTBED_SSH_KEY"]}
    return {**file, "name": name}


@pytest.fixture
def existing(account, name, tmp_path):
    podman, cluster = Podman(os.environ["TESTBED_PODMAN_SOCKET"]), Cluster("default", str(tmp_path / "kubectl"))
    lab = openstack.connect("testbed")

    def look():
        in_lab = [*lab.compute.servers(name=name), *lab.compute.keypairs(), *lab.network.security_groups()]
        return {
            "box": podman.everything(name),
            "lab": sorted(type(each).__name__ for each in in_lab if name in each.name),
            "ec2": account.kinds(),
            "k8s": cluster.kubectl("get", "pods,services", "-l", f"encamp.env={name}", "-o", "name").split(),
        }

    return look


def test_four_providers_come_up_side_by_side_for_one_playbook_and_a_fallback_crosses_them(
    project, example, account, existing
):
    project.write(yaml.safe_dump(example))
    account.behave(lag=0.2, transition=0.5, capacity=[{"type": "m5.large", "room": 0}])
    status = project.json("up")
    places = {"burst": "box", "container": "box", "instance": "ec2", "pod": "k8s", "server": "lab"}
    assert status["outputs"]["answered"] == [f"{machine} on {provider}" for machine, provider in places.items()]
    assert yaml.safe_load(Path(status["files"]["ansible"]).read_text())["all"]["hosts"].keys() == places.keys()

    events = project.json("events")
    steps = [(event["resource"].removeprefix("machines."), event["status"]) for event in events]
    assert max(steps.index((each, "creating")) for each in ("container", "pod")) < steps.index(("instance", "ready"))
    assert steps.index(("instance", "creating")) < steps.index(("server", "ready"))
    moves = [event["message"] for event in events if "taking fallback" in event["message"]]
    assert "No valid host" in moves[0]
    assert "InsufficientInstanceCapacity" in moves[1]
    now = existing()
    assert (now["lab"].count("Server"), now["ec2"].count("i"), len(now["k8s"])) == (1, 1, 1)
    assert sum("-burst-" in each or "-container-" in each for each in now["box"]) == 2

    project.run("down")
    assert existing() == {provider: [] for provider in now}


def test_when_one_provider_fails_for_good_abort_clears_them_all(project, example, account, existing):
    del example["machines"]["burst"]
    # It is launched last, when there is something to clear everywhere.
    after = " ".join(f"${{machines.{machine}.address}}" for machine in example["machines"])
    example["machines"]["doomed"] = {"provider": "ec2", "user_data": after}
    project.write(yaml.safe_dump(example))
    account.behave(faults=[{"action": "RunInstances", "skip": 1, "code": "UnauthorizedOperation", "status": 403}])
    said = project.run("up", status=1).stderr
    assert all(f"machines.{machine} ready" in said for machine in ("container", "server", "instance", "pod")), said
    cause, left = said.splitlines()[-2:]
    assert "machines.doomed: UnauthorizedOperation" in cause
    assert left.startswith("Nothing is left.")
    assert not any(existing().values())
