"""`kill -9` at points told by the command's own progress, and a CI runner that is thrown away."""

import shutil

import pytest

from tests.support import read_until

pytestmark = pytest.mark.real
STACK = "heat_template_version: 2018-08-31\nresources: {nothing: {type: OS::Heat::None}}\n"
EVERY_KIND = """
    ttl: 1h
    networks: {front: {}, back: {}}
    volumes: {data: {size: 1GiB}}
    stacks: {extra: {template: stack.yaml}}
    machines:
      box: {networks: [front, back], volumes: [data, {size: 1GiB}], public_ip: true}
"""


def kill_at(lab, command, line):
    process = lab.start(command)
    read_until(process, line)
    process.kill()
    process.communicate()


def test_kills_of_up_and_down_leave_no_twin_and_no_leak(lab):
    before = lab.cloud.everything()
    lab.write(STACK, "stack.yaml")
    lab.declare(EVERY_KIND)
    for line in ("volumes.data creating", "routers.front", "machines.box creating", "attachments.data@box creating"):
        kill_at(lab, "up", line)
    lab.run("up")
    made = {kind: len(ids) - len(before[kind]) for kind, ids in lab.cloud.everything().items()}
    assert made == {
        **dict.fromkeys(("servers", "keypairs", "routers", "security_groups", "floatingips", "stacks"), 1),
        "networks": 2,
        "subnets": 2,
        "volumes": 2,
        "ports": 3,
        "images": 0,
        "snapshots": 0,
    }
    assert len(lab.cloud.all("servers")[0]["os-extended-volumes:volumes_attached"]) == 2

    for line in (" deleting", "machines.box deleting", "networks.front deleting"):
        kill_at(lab, "down", line)
    lab.run("down")
    assert lab.cloud.everything() == before


def test_with_the_state_gone_every_kind_is_found_by_its_labels(lab):
    before = lab.cloud.everything()
    lab.write(STACK, "stack.yaml")
    lab.declare(EVERY_KIND)
    status = lab.json("up")
    lab.run("extend", "1h")  # which adds the stack's marker
    lab.declare("ttl: 1s\nsecurity_groups: {old: {}}\nstacks: {old: {template: stack.yaml}}")
    lab.run("up", "-e", "expired")
    shutil.rmtree(lab.home)
    (lab.folder / "encamp.yaml").unlink()

    collected = lab.json("gc", "--provider", "lab", "--grace", "0s", "--yes")["garbage"]
    assert [(each["name"], each["removed"]) for each in collected] == [("expired", True)]
    assert len(lab.cloud.all("stacks")) == len(lab.cloud.all("servers")) == 1
    lab.run("down", "--id", status["id"], "--provider", "lab")
    assert lab.cloud.everything() == before
