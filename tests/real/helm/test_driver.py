"""The resource driver's `helm` items and scripts."""

import json
import signal

import pytest

from encamp.compat.driver import scripts
from tests.driver.support import Caller, listening, request
from tests.real.helm.support import CHART, everything, has_ended, helm, helms_under, statuses, values
from tests.real.helm.test_releases import long, on
from tests.real.kubernetes.bed import kubeconfig
from tests.support import eventually

pytestmark = pytest.mark.real

KEGD = """
compose:
  - name: Create
    deploy:
      - objects: {file: own.yaml}
      - helm:
          chart: sample-1.2.3.tgz
          name: "{{ release }}"
          values: [first.yaml, second.yaml]
          setfiles: {"tls.{{ part }}": key.txt}
          wait: true
    checkReady: {script: ready.py, intervalSeconds: 0}
    getOutputs: outputs.py
  - name: Upgrade
    deploy: [helm: {chart: sample-1.2.3.tgz, name: "{{ release }}", values: upgrade.yaml}]
"""
FILES = {
    "kegd.yaml": KEGD,
    "objects/own.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: own}, stringData: {word: hidden}}",
    "helm/first.yaml": "word: first\nextras: true",
    "helm/second.yaml": "word: '{{ word }}'\nstuck: {{ stuck or false }}",
    "helm/key.txt": "a,b\n{{ word }}",
    "helm/upgrade.yaml": "spare: upgraded",
    "scripts/ready.py": """
def checkReady(keg, props, resultBuilder, log, *args, **kwargs):
    found, release = keg.helm_releases.get("{{ release }}", props["namespace"])
    if not (found and release.objects.getByLabels(role="values", absent="too")):
        resultBuilder.notReady()
""",
    "scripts/outputs.py": """
def getOutputs(keg, props, resultBuilder, log, *args, **kwargs):
    found, secret = keg.objects.get("v1", "Secret", "own", namespace=props["namespace"])
    resultBuilder.setOutput("word", resultBuilder.decode(secret["data"]["word"]) + "{{ not_rendered }}")
    info = keg.helm_releases.get(props["release"], props["namespace"])[1].info
    resultBuilder.set_output("seen", [info["status"], info["computedValues"]["spare"], len(info["manifest"])])
""",
}


@pytest.fixture
def asked(bed, tmp_path):
    helm(bed, "package", CHART, "-d", tmp_path)
    chart = {"helm/sample-1.2.3.tgz": (tmp_path / "sample-1.2.3.tgz").read_bytes()}
    location = {"clientConfig": json.dumps(kubeconfig()), "defaultObjectNamespace": bed.namespace}

    def body(step, resource="r-1", topology=None, files=FILES, **properties):
        properties = {"release": "web", "word": "hi", "part": "key", "namespace": bed.namespace, **properties}
        more = {"resourceProperties": properties, "associatedTopology": topology or {}}
        return request(step, {**chart, **files}, location, resource, **more)

    return body


@pytest.fixture
def execute(tmp_path, asked):
    with listening(tmp_path / "server") as caller:
        yield lambda *arguments, **more: caller.execute("kubernetes", asked(*arguments, **more))


@on(3, 4)
def test_a_release_comes_and_goes_with_its_steps_and_scripts_see_it(execute, bed):
    created = execute("Create")
    assert created["outputs"] == {"word": "hidden{{ not_rendered }}", "seen": ["deployed", "default", 2]}, created
    name, topology = f"Helm:{bed.namespace}:web", created["associatedTopology"]
    assert topology[name] == {"id": name, "type": "Helm"}
    assert f"v1:ConfigMap:{bed.namespace}:web-values" in topology

    assert execute("Upgrade", topology=topology)["status"] == "COMPLETE"
    given = {"word": "hi", "extras": True, "stuck": False, "tls": {"key": "a,b\nhi"}, "spare": "upgraded"}
    assert values(bed, "web") == given

    clash = execute("Upgrade", "another")
    assert ("somebody else's" in clash["failureDetails"]["description"], clash["associatedTopology"]) == (True, {})
    assert execute("Delete", "another", topology={name: topology[name]})["status"] == "COMPLETE"
    assert statuses(bed, "web") == ["superseded", "deployed"]

    assert execute("Delete", topology=topology)["associatedTopology"] == dict.fromkeys(topology)
    assert everything(bed) == ["secret/web-precious"]


@long
@on(4, 3)
def test_a_release_of_the_earlier_driver_is_known_by_the_topology(execute, bed):
    for name in ("web", "idle", "bystander"):
        helm(bed, "install", name, CHART, "--set", "word=earlier")
    known = {each: {"id": each, "type": "Helm"} for each in (f"Helm:{bed.namespace}:{n}" for n in ("web", "idle"))}
    assert execute("Upgrade", topology=known)["status"] == "COMPLETE"
    assert (values(bed, "web")["word"], values(bed, "web")["spare"]) == ("earlier", "upgraded")
    assert execute("Delete", topology=known)["status"] == "COMPLETE"
    assert helm(bed, "list", "-q").split() == ["bystander"]
    assert all("bystander" in each for each in everything(bed))


@long
@on(4, 3)
def test_a_step_whose_server_is_killed_is_finished_by_the_next(project, asked, bed):
    def serve():
        process = project.start("serve", "--listen", "127.0.0.1:0", "--driver-listen", "127.0.0.1:0", stderr=-2)
        line = next(line for line in process.stdout if "resource driver is listening" in line)
        return process, Caller(int(json.loads(line)["url"].rpartition(":")[2]))

    process, caller = serve()
    try:
        name = caller.submit("kubernetes", asked("Create", stuck="true"))["requestId"]
        eventually(lambda: "persistentvolumeclaim/web-stuck" in everything(bed))
        [running] = helms_under(process.pid)
    finally:
        process.send_signal(signal.SIGKILL)
        process.communicate()
    eventually(lambda: has_ended(running))
    assert statuses(bed, "web") == ["pending-install"]
    bed.create("ConfigMap", "unstuck")
    process, caller = serve()
    try:
        assert caller.result("kubernetes", name)["status"] == "COMPLETE"
    finally:
        process.terminate()
        process.communicate()
    assert statuses(bed, "web") == ["deployed"]


def test_a_script_is_held_to_its_limits_and_its_failure_is_the_steps(execute, bed, tmp_path, monkeypatch):
    (private := tmp_path / "private").write_text("the server's own")
    kegd = """
compose:
  - deploy: [{objects: {file: own.yaml}, immediateCleanupOn: Failure}]
    checkReady: {script: ready.py, maxAttempts: 2, intervalSeconds: 0}
"""

    def failure(line):
        script = f"def checkReady(keg, props, resultBuilder, log):\n    {line}"
        return execute("Create", files={**FILES, "kegd.yaml": kegd, "scripts/ready.py": script})["failureDetails"]

    assert "not ready after 2 attempts" in failure("resultBuilder.notReady()")["description"]
    assert "line 2: FileNotFoundError" in failure(f"open('{private}')")["description"]
    assert "more than 512 MiB" in failure("'x' * 2**30")["description"]
    monkeypatch.setattr(scripts, "_SECONDS", 2.0)
    assert "more than the limit of 2s" in failure("while True: pass")["description"]
    assert everything(bed) == []
