import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.driver.support import request, zipped
from tests.playbooks.test_packages import play
from tests.real.driver.peers import RESULTS, messages, send, serve
from tests.support import ROOT, eventually

pytestmark = pytest.mark.real


def test_ignitions_client_runs_a_step_over_ssh_and_hears_of_it_from_kafka(server, ignition):
    """Under `isolate`, every address leads to its own sshd."""
    facts = """set_fact:
      output__said: "{{ there.stdout }}"
      output__sees_state: "{{ state is exists }}"
      associated_topology: {vm: {id: "{{ system_properties.resourceId }}", type: Machine}}"""
    files = {
        "scripts/Install.yaml": play("{raw: 'printf {{ request_properties.word }}', register: there}", facts),
        "config/inventory.Lab": "box ansible_host={{ dl_properties.address }} ansible_user=root",
        "config/host_vars/box.yml": "ansible_ssh_private_key_file: {{ login_path }}",
    }
    key = Path(os.environ["TESTBED_SSH_KEY"]).read_text()
    state = {
        "deploymentLocation": {"name": "lab", "type": "Lab", "properties": {"address": "127.0.0.2"}},
        "systemProperties": {"resourceId": {"type": "string", "value": "r1"}},
        "resourceProperties": {
            "login": {"type": "key", "keyName": "bed", "privateKey": key},
            "state": {"type": "string", "value": str(server.log.parent.parent / "state" / "state.db")},
        },
    }
    accepted, result = ignition.execute("ansible", "Install", files, state, "--set", "word", "hi", "--txId", "tx-1")
    assert result == server.status("ansible", accepted["requestId"])
    assert (result["status"], result["outputs"]) == ("COMPLETE", {"said": "hi", "sees_state": False})
    assert result["associatedTopology"] == {"vm": {"id": "r1", "type": "Machine"}}
    log = server.log.read_text()
    assert any("task 1: raw" in line and '"tracectx.transactionid": "tx-1"' in line for line in log.splitlines())
    assert key.splitlines()[1] not in log


@pytest.fixture
def broker(tmp_path):
    """One of the test's own, which it can stop."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "kafka").mkdir()
    for installed in Path(os.environ.get("TESTBED_DIR", "/var/tmp/testbed"), "kafka").glob("[0-9]*"):
        (tmp_path / "kafka" / installed.name).symlink_to(installed)
    environ = {**os.environ, "TESTBED_DIR": str(tmp_path), "TESTBED_KAFKA_PORT": str(port)}

    def control(command):
        subprocess.run([ROOT / "testbed" / "kafka", command], env=environ, check=True, stdout=subprocess.DEVNULL)

    control.address = f"127.0.0.1:{port}"
    yield control
    control("stop")


def test_each_request_gets_one_result_across_a_kill_and_broker_outages(project, broker):
    with socket.create_server(("127.0.0.1", 0)) as free:
        gate = free.getsockname()[1]
    wait = f"raw: until echo >/dev/tcp/127.0.0.1/{gate}; do sleep 0.2; done executable=/bin/bash"
    files = {"scripts/Install.yaml": play(wait, "set_fact: {output__done: 1}", hosts="run_hosts")}
    login = {"login": {"type": "key", "privateKey": "the-private-half"}}

    def key_files():
        return list(project.home.glob("driver/run-*/job/run-*/keys/*"))

    with serve(project, broker.address) as first:
        name = first.submit("ansible", request(files=files, resourceProperties=login), tenantId="t1")["requestId"]
        eventually(lambda: "task 1: raw" in first.log.read_text(), 120)
        assert key_files()
        first.process.kill()
    eventually(lambda: not key_files())

    with (
        socket.create_server(("127.0.0.1", gate)),
        serve(project, broker.address, "--kafka-requests", "ansible") as second,
    ):
        result = second.result("ansible", name)
        assert (result["status"], result["outputs"]) == ("COMPLETE", {"done": 1})
        assert second.call("/management/health")[1]["unsent"] == 1
        broker("start")
        (message,) = messages(broker.address, RESULTS, 1)
        assert (json.loads(message.value), message.key, message.headers) == (result, None, (("tenantId", b"t1"),))

        queued = {
            "request_id": "q1",
            "lifecycle_name": "Start",
            "driver_files": zipped(files),
            "system_properties": {},
            "deployment_location": {"name": "edge", "type": "Any"},
        }
        topic, good = "ansible_lifecycle_request_queue", json.dumps(queued).encode()
        for compression, value in (("lz4", good), ("snappy", good), ("zstd", b"{not json")):
            send(broker.address, topic, value, compression=compression)
        assert [each.value for each in messages(broker.address, f"{topic}_failed", 1)] == [b"{not json"]
        results = [json.loads(each.value) for each in messages(broker.address, RESULTS, 3)[1:]]
        assert sorted((each["requestId"], each["failureDetails"]["description"][:24]) for each in results) == [
            ("key", "the request is not valid"),
            ("q1", "there is no playbook for"),
        ]

        broker("stop")  # under a producer that is connected, this time
        late = second.execute("ansible", request("Stop"))
        broker("start")
        assert {each.value for each in messages(broker.address, RESULTS, 1)} == {json.dumps(late).encode()}
