import asyncio
import json
import os
import shutil

import pytest

from encamp.provider import PermanentError
from encamp.providers.kubernetes import KubernetesProvider
from tests.real.kubernetes.bed import kubeconfig

pytestmark = pytest.mark.real


def test_a_pod_that_will_never_be_ready_ends_with_the_clusters_reason(project, declare, bed):
    declare("""
        on_failure: keep
        networks: {backend: {cidr: 10.10.0.0/24}}
        machines:
          unpullable: {image: "localhost/absent:1"}
          misnamed: {image: "Not/An:Image:"}
          exits: {command: [sh, -c, "echo out of luck; exit 3"]}
          crashes: {command: [sh, -c, "echo again; exit 4"], kubernetes: {pod: {restartPolicy: Always}}}
          huge: {cpus: 1000}
          nobody: {connection: ssh, user: absent}
          unattached: {networks: [backend]}
    """)
    said = project.run("up", status=1).stderr
    assert "timed out" not in said
    for machine, reason in {
        "unpullable": "cannot pull the image localhost/absent:1: ",
        "misnamed": "InvalidImageName",
        "exits": "exited with 3: out of luck",
        "crashes": "keeps crashing (CrashLoopBackOff): it exited with 4: again",
        "huge": "Insufficient cpu",
        "nobody": "the image has no user absent",
        "unattached": "no Multus runs in this cluster",
    }.items():
        assert any(machine in line and reason in line for line in said.splitlines()), f"{machine}: {said}"


def test_no_room_is_status_3_or_takes_the_fallback(project, declare, bed):
    declare("machines: {box: {cpus: 1000}}")
    assert "Insufficient cpu" in project.run("up", status=3).stderr
    assert bed.names() == []

    bed.kubectl("create", "quota", "small", "--hard=pods=2,limits.memory=1Gi")
    declare("machines: {box: {count: 3, memory: 64MiB}}")
    assert "pods: 3 needed, and the quota small allows 2" in project.run("up", status=3).stderr
    assert bed.names() == []

    # The first is over the quota, which admission sees. The second fits no node, which only the scheduler knows.
    declare("machines: {box: {memory: 2GiB, fallback: [{memory: 64MiB, cpus: 1000}, {memory: 96MiB}]}}")
    project.run("up")
    assert [pod["spec"]["containers"][0]["resources"]["limits"] for pod in bed.get("pods")] == [{"memory": "96Mi"}]


def test_what_the_cluster_would_refuse_is_bad_input_before_anything_is_made(front, project, declare, bed):
    front.answers["/apis/k8s.cni.cncf.io"] = (404, "404 page not found")
    bed.kubectl("label", "namespace", bed.namespace, "pod-security.kubernetes.io/enforce=baseline")
    declare(
        """
        networks: {backend: {cidr: 10.10.0.0/24}}
        volumes: {classless: {}, misfiled: {kubernetes: {storage_class: absent}}}
        machines:
          typo: {kubernetes: {pod: {nodeSelecter: {disk: ssd}}}}
          rooted: {kubernetes: {container: {securityContext: {privileged: true}}}}
        """,
        server=front.url,
    )
    front.answers["/api/v1/persistentvolumes"] = (200, '{"metadata": {}, "items": []}')  # others' tests have some
    said = project.run("up", status=2).stderr
    for words in ("has no Multus", "no default storage class", "class 'absent'", "nodeSelecter", "PodSecurity"):
        assert words in said
    assert [path for method, path in front.calls if method != "GET" and "dryRun=All" not in path] == []
    assert project.json("gc", "--provider", "k8s")["errors"] == {}

    declare("machines: {box: {}}", namespace=f"{bed.namespace}-absent")
    assert "not found; create it" in project.run("check", status=2).stderr


def test_each_way_of_losing_the_cluster_is_one_line_and_keeps_the_state(project, declare, bed, tmp_path):
    file, config = tmp_path / "kubeconfig", kubeconfig()
    shutil.copy(os.environ["KUBECONFIG"], file)
    declare("machines: {box: {ready: none}}", kubeconfig=str(file))
    project.run("up")
    made = bed.names()

    def refusal(command, **options):
        done = project.run(command, status=None, **options)
        assert done.returncode in (1, 2)
        return done.stderr

    def assert_one_line(said, words):
        assert any(all(word in line for word in words) for line in said.splitlines()), said
        assert "sesame" not in said

    file.unlink()
    assert_one_line(refusal("down"), ["there is no kubeconfig", "set $KUBECONFIG"])
    file.write_text("users: [{token: sesame")
    assert_one_line(refusal("up"), ["is not a kubeconfig", "get a new one"])
    file.write_text(json.dumps({**config, "users": [{"name": "admin", "user": {"token": "sesame"}}]}))
    assert_one_line(refusal("down"), ["does not accept the credentials", "log in"])
    cluster = {**config["clusters"][0]["cluster"], "proxy-url": "http://127.0.0.1:1"}
    file.write_text(json.dumps({**config, "clusters": [{"name": "testbed", "cluster": cluster}]}))
    assert_one_line(refusal("down"), ["nothing answers at https://127.0.0.1", "start the cluster"])
    project.write("raise ModuleNotFoundError(name='lightkube')", "without/lightkube.py")
    assert_one_line(refusal("down", env={"PYTHONPATH": "without"}), ["pip install 'encamp[kubernetes]'"])
    assert bed.names() == made

    # Nor does another current context lead `down` astray.
    elsewhere = {"name": "other", "context": {"cluster": "absent", "user": "admin"}}
    file.write_text(json.dumps({**config, "contexts": [*config["contexts"], elsewhere], "current-context": "other"}))
    project.run("down")
    assert bed.names() == []


def test_a_running_provider_takes_up_a_kubeconfig_that_comes_or_changes(bed, tmp_path):
    file, config = tmp_path / "kubeconfig", kubeconfig()
    provider = KubernetesProvider(KubernetesProvider.Options(kubeconfig=str(file)), tmp_path)

    async def follow():
        with pytest.raises(PermanentError, match="there is no kubeconfig"):
            await provider.diagnose()
        file.write_text(json.dumps({**config, "users": [{"name": "admin", "user": {"token": "expired"}}]}))
        with pytest.raises(PermanentError, match="does not accept the credentials"):
            await provider.diagnose()
        file.write_text(json.dumps(config))
        assert (await provider.diagnose()).startswith("Kubernetes v1.")
        await provider.close()

    asyncio.run(follow())
