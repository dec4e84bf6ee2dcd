import socket

import pytest

from tests.real.podman.bed import on

pytestmark = pytest.mark.real


def test_rootless_machines_are_reached_on_loopback_and_find_each_other(project, declare, rootless, name):
    declare("""
        volumes: {data: {}}
        machines:
          gate: {volumes: [data], ports: [80]}
          inner: {volumes: [data], ssh: {jump: gate}}
    """)
    assert "rootless" in project.run("doctor").stdout
    machines = project.machines("up")
    assert machines["gate"]["address"] == "127.0.0.1"
    assert machines["inner"]["address"] == machines["inner"]["addresses"]["default"]
    found = on(project, "gate", "echo shared >/mnt/data/f; getent ahostsv4 inner")
    assert found.split()[0] == machines["inner"]["address"]

    project.run("stop")
    project.run("start")
    assert on(project, "inner", "cat /mnt/data/f") == "shared"
    assert project.json("plan")["changes"] == []

    project.run("down")
    assert rootless.everything(name) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", machines["gate"]["port"]))


def test_a_limit_that_podman_would_silently_drop_is_bad_input(project, declare, rootless):
    assert "memory" not in (rootless.get("info")["host"]["cgroupControllers"] or ())  # the bed delegates none
    declare("machines: {box: {memory: 256MiB}}")
    assert "encamp.yaml:3: machines.box.memory: this rootless Podman" in project.run("up", status=2).stderr
