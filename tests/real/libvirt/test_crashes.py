"""`kill -9` as a call to libvirt is sent. That call goes on without its caller. CRASH_POINTS=all tries every one."""

import os
from collections import Counter

import pytest

from tests.real.libvirt.bed import everything, killed, virsh
from tests.support import Project

pytestmark = pytest.mark.real

FILE = "volumes: {data: {size: 8MiB}}\nmachines: {db: {volumes: [data]}}"

# Each call that changes something, with the number of times that the command makes it.
UP = {"net-define": 1, "net-autostart": 1, "net-start": 1, "secret-define": 2, "define": 1, "vol-create": 4}
UP |= {"vol-upload": 1, "net-update": 1, "start": 1, "metadata": 2}
DOWN = {"destroy": 1, "vol-delete": 4, "undefine": 1, "secret-undefine": 1, "net-destroy": 1, "net-undefine": 1}

# The command, the call and which one of those, and the command that follows.
POINTS = [
    ("up", "vol-create", 2, "down"),
    ("up", "start", 1, "up"),
    ("down", "vol-delete", 2, "up"),
    ("down", "net-destroy", 1, "down"),
]
if os.environ.get("CRASH_POINTS") == "all":
    POINTS = [
        (command, call, number, following)
        for command, calls in (("up", UP), ("down", DOWN))
        for call, times in calls.items()
        for number in range(1, times + 1)
        for following in ("up", "down")
    ]


@pytest.fixture(scope="module", autouse=True)
def shelved(tmp_path_factory, stub):
    """The image is in the pool beforehand, so that its calls are not counted."""
    project = Project(tmp_path_factory.mktemp("shelving"))
    project.write(f"name: shelving\nmachines: {{a: {{provider: libvirt, image: {stub}, memory: 64MiB, ready: none}}}}")
    project.run("run", "--", "true")


@pytest.mark.parametrize("point", POINTS, ids=lambda point: "-".join(map(str, point)))
def test_a_kill_leaves_no_leak_and_no_twin(project, declare, name, point):
    command, call, number, following = point
    declare(FILE)
    if command == "down":
        project.run("up")
    killed(project, command, call, number)

    if following == "up":
        (machine,) = project.machines("up").values()
        kinds = Counter("disk" if each.endswith(".qcow2") else each.split()[0] for each in everything(name))
        assert [kinds[kind] for kind in ("domain", "network", "secret", "disk")] == [1, 1, 1, 2]
        assert virsh("domstate", machine["id"]).strip() == "running"
        assert len(virsh("domblklist", machine["id"]).splitlines()) == 3
    project.run("down")
    assert everything(name) == []
