"""Real signals, to Encamp and to the API server, and what is left of the state afterwards."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from encamp.provider import Change
from encamp.providers.kubernetes import KubernetesProvider
from tests.real.kubernetes.bed import SCRIPT
from tests.support import eventually, read_until

pytestmark = pytest.mark.real
FILE = """
    networks: {backend: {cidr: 10.10.0.0/24}}
    volumes: {data: {kubernetes: {host_path: /srv/crashes}}}
    machines: {box: {count: 3, volumes: [data], ports: [80], ready: none}}
"""
WHOLE = ["NetworkAttachmentDefinition", "PersistentVolume", "PersistentVolumeClaim", *["Pod"] * 3, *["Service"] * 3]
GATE = {"readinessGates": [{"conditionType": "example.test/open"}]}


def kill_at(project, command, word, number):
    process = project.start(command, start_new_session=True)
    assert next(itertools.islice((line for line in process.stderr if word in line), number - 1, None), None)
    os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in process.communicate()[1]


def kinds(bed):
    return sorted(each["kind"] for each in bed.get() if each["kind"] != "EndpointSlice")


def open_gates(bed):
    opened = json.dumps({"status": {"conditions": [{"type": "example.test/open", "status": "True"}]}})
    for pod in bed.get("pods"):
        bed.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", opened)


def test_kills_in_up_and_in_down_leave_no_twin_and_no_leak(project, declare, bed):
    declare(FILE)
    for number in (1, 3, 4):  # about the first creates, the pods' and the Services'
        kill_at(project, "up", "creating", number if number < 4 else 1)
    machines = project.machines("up")
    assert kinds(bed) == WHOLE
    assert {each["id"] for each in machines.values()} == {pod["metadata"]["name"] for pod in bed.get("pods")}

    kill_at(project, "down", "deleting", 4)
    project.run("up")
    assert kinds(bed) == WHOLE
    kill_at(project, "down", "deleted", 1)
    project.run("down")
    assert bed.names() == []


@pytest.mark.parametrize("number", [2, 4, 7])
def test_down_after_a_killed_up_leaves_nothing(project, declare, bed, number):
    declare(FILE)
    kill_at(project, "up", "creating", number)
    project.run("down")
    assert bed.names() == []


def test_gc_and_down_by_id_need_no_state_and_spare_what_is_not_ours(project, declare, bed, tmp_path):
    declare(FILE.replace("count: 3", "count: 1"))
    stranger = {"ENCAMP_HOME": str(tmp_path / "stranger")}
    lasting = project.json("up", "-e", f"{bed.namespace}-lasting", "--ttl", "1h")
    project.run("up", "--ttl", "1h")
    # Somebody's copy has our labels, and ours have long expired.
    pod = bed.get("pods")[0]
    copy = {"name": "copy", "labels": {**pod["metadata"]["labels"], "encamp.expires": "1"}}
    bed.create("Service", "copy", metadata=copy, spec={"type": "ExternalName", "externalName": "example.test"})
    bed.kubectl(
        "label",
        "--overwrite",
        "pods,services,pvc,pv,net-attach-def",
        "-l",
        f"encamp.env={bed.namespace}",
        "encamp.expires=1",
    )

    garbage = project.json("gc", "--provider", "k8s", "--yes", env=stranger)["garbage"]
    assert [(each["name"], len(each["resources"])) for each in garbage] == [(bed.namespace, 4)]
    assert bed.names() == ["Service/copy"]

    def left():
        return bed.kubectl("get", "pods,services,pvc,pv,net-attach-def", "-l", f"encamp.id={lasting['id']}", "-oname")

    assert len(left().split()) == 5
    project.run("down", "--id", lasting["id"], "--provider", "k8s", env=stranger)
    assert left() == ""


def test_one_watch_serves_every_pod_and_resumes_after_a_break(front, project, declare, bed):
    declare(f"machines: {{box: {{count: 3, ready: none, kubernetes: {{pod: {json.dumps(GATE)}}}}}}}", server=front.url)

    def watches():
        return [parse_qs(urlsplit(path).query) for _, path in front.calls if "watch=true" in path]

    process = project.start("up")
    read_until(process, "readiness gates")
    assert len(watches()) == 1
    front.cut_watches()
    eventually(lambda: len(watches()) == 2)
    open_gates(bed)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    first, second = watches()
    assert first["labelSelector"][0].startswith("encamp.")
    assert int(second["resourceVersion"][0]) > int(first["resourceVersion"][0])
    assert not [path for method, path in front.calls if method == "GET" and "/pods/" in path]


def test_up_outlives_a_crash_of_the_api_server_whose_410_makes_it_list_again(project, declare, bed, tmp_path):
    declare(
        f"machines: {{box: {{count: 3, kubernetes: {{pod: {json.dumps(GATE)}}}}}, late: {{environment: "
        "{AFTER: '${machines.box-1.address}'}}}"
    )

    async def first_changes(cursor, most):
        provider = KubernetesProvider(KubernetesProvider.Options(namespace=bed.namespace), tmp_path)
        stream = provider.changes({}, cursor)
        try:
            return [change for _ in range(most) if (change := await anext(stream, None))]
        finally:
            await stream.aclose()
            await provider.close()

    [before] = asyncio.run(first_changes(None, 1))
    process = project.start("up")
    read_until(process, "creating")
    subprocess.run([SCRIPT, "restart-api"], check=True)
    assert process.poll() is None
    eventually(lambda: len(bed.get("pods")) == 3)
    open_gates(bed)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    assert kinds(bed) == ["Pod"] * 4
    assert asyncio.run(first_changes(before.cursor, 2)) == [Change("machine", None)]
