"""examples/cluster through its whole life, as real kubectl and Podman see it."""

import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.real.podman.bed import Bed
from tests.support import ROOT, eventually, read_until

pytestmark = pytest.mark.real
KUBELET_WANTS = ("kernel/panic", "kernel/panic_on_oops", "vm/overcommit_memory", "vm/panic_on_oom")
NOTE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\ndata:\n  word: {{ .Values.word }}\n"
WEB = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector: {matchLabels: {app: web}}
      containers:
        - name: web
          image: localhost/testbed/busybox:1
          command: [sh, -c, "hostname >/tmp/index.html && exec httpd -f -h /tmp"]
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
"""


class Cluster:
    def __init__(self, project):
        self.project = project
        self.config = project.run("output", "--format", "kubeconfig").stdout
        project.write(self.config, "admin.conf")

    def kubectl(self, *arguments, config="admin.conf", stdin=None, status=0):
        command = [os.environ["TESTBED_KUBECTL"], "--kubeconfig", config, "--cache-dir", "cache", *arguments]
        done = subprocess.run(command, cwd=self.project.folder, input=stdin, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout or done.stderr

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def nodes(self):
        """What kubectl says of each: Ready, NotReady, or Ready,SchedulingDisabled."""
        return dict(line.split()[:2] for line in self.kubectl("get", "nodes", "--no-headers").splitlines())

    def serving(self):
        """Each replica's node, once `app` has reached them all by their own addresses, and one by the Service's."""
        self.kubectl("rollout", "status", "deployment/web", "--timeout=5m")
        pods = {each["metadata"]["name"]: each for each in self.get("pods", "-l", "app=web")["items"]}
        addresses = [*(pod["status"]["podIP"] for pod in pods.values()), self.get("service/web")["spec"]["clusterIP"]]
        fetch = "; ".join(f"timeout 5 wget -qO- {address}" for address in addresses)

        def all_answer():
            *direct, balanced = self.project.run("ssh", "app", "--", fetch, status=None).stdout.split() or [None]
            return direct == list(pods) and balanced in pods

        eventually(all_answer, 120)
        return {name: pod["spec"]["nodeName"] for name, pod in pods.items()}


def host_settings():
    return [Path("/proc/sys", name).read_text() for name in KUBELET_WANTS]


def ready(*nodes):
    return dict.fromkeys(["k8s-master-1", *nodes], "Ready")


def check_that_a_signed_request_logs_in(project, cluster):
    request = "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout user.key -out user.csr -subj"
    subprocess.run(["openssl", *request.split(), "/O=qa/CN=tester"], cwd=project.folder, check=True)
    project.write(project.run("sign", "user.csr").stdout, "user.crt")
    config = yaml.safe_load(cluster.config)
    config["users"][0]["user"] = {"client-certificate": "user.crt", "client-key": "user.key"}
    project.write(json.dumps(config), "user.conf")
    user = json.loads(cluster.kubectl("auth", "whoami", "-o", "json", config="user.conf"))["status"]["userInfo"]
    assert (user["username"], user["groups"]) == ("tester", ["qa", "system:authenticated"])
    assert "Forbidden" in cluster.kubectl("get", "nodes", config="user.conf", status=1)


@pytest.mark.timeout(1500)
def test_a_deployment_survives_scaling_and_a_kill_and_down_leaves_nothing(project):
    assert os.environ.get("TESTBED_NETNS"), "run this under testbed/isolate"
    assert os.environ.get("TESTBED_KUBEADM_IMAGE"), "run this with `BEDS=clusters make test-real`"
    podman, name, settings = Bed(os.environ["TESTBED_PODMAN_SOCKET"]), f"t{secrets.token_hex(4)}", host_settings()
    assert os.environ["CONTAINER_HOST"] == f"unix://{podman.socket}", "this test uses no Podman but the bed's"
    example = (ROOT / "examples/cluster/encamp.yaml").read_text().replace("cluster-example", name)
    project.write(example + "releases: {note: {chart: ./note, values: {word: hello}}}\n")
    project.write("{apiVersion: v2, name: note, version: 1.0.0}", "note/Chart.yaml")
    project.write(NOTE, "note/templates/note.yaml")
    project.environ["PATH"] = os.pathsep.join([os.environ["TESTBED_HELM3"], project.environ["PATH"]])

    report = project.json("up")
    cluster = Cluster(project)
    assert cluster.nodes() == ready("k8s-node-1", "k8s-node-2")
    assert report["outputs"]["api"] == yaml.safe_load(cluster.config)["clusters"][0]["cluster"]["server"]
    assert cluster.get("configmap", "note")["data"] == {"word": "hello"}
    [app] = cluster.get("pods", "-l", "encamp.resource=machines.app")["items"]
    cluster.kubectl("create", "--validate=false", "-f", "-", stdin=WEB)
    check_that_a_signed_request_logs_in(project, cluster)
    replicas = cluster.serving()
    assert sorted(replicas.values()) == ["k8s-node-1", "k8s-node-2"]

    growing = project.start("scale", "k8s=3", start_new_session=True)
    read_until(growing, "Install ran on k8s-node-3")
    [new] = [each["Id"] for each in podman.containers(name) if "k8s-node-3" in each["Names"][0]]
    eventually(lambda: "kubeadm join" in podman.podman("top", new, "args") or "k8s-node-3" in cluster.nodes())
    os.killpg(growing.pid, signal.SIGKILL)
    growing.communicate()
    [status] = project.json("up")["clusters"]
    assert (status["status"], status["nodes"]) == ("ready", {"wanted": 3, "actual": 3})
    assert cluster.nodes() == ready("k8s-node-1", "k8s-node-2", "k8s-node-3")
    assert cluster.serving() == replicas
    volumes = [
        mount["Name"]
        for each in podman.containers(name)
        for mount in podman.get(f"containers/{each['Id']}/json")["Mounts"]
        if mount["Type"] == "volume"
    ]
    assert len(volumes) == 4 * 2

    # The empty node goes, and then the one that has a replica alone.
    project.run("scale", "k8s=1")
    busiest = app["spec"]["nodeName"]
    assert cluster.nodes() == ready(busiest)
    assert list(cluster.serving().values()) == [busiest, busiest]
    assert len(podman.containers(name)) == 2
    assert "PRIVATE KEY" not in project.run("events").stdout + project.run("status", "--json").stdout

    said = project.run("down").stderr
    assert "Uninstall ran" in said
    assert "failed" not in said
    assert podman.everything(name) == []
    assert not set(volumes) & {each["Name"] for each in podman.get("volumes/json")}
    assert not list(project.home.rglob("kubeconfig*"))
    assert host_settings() == settings
