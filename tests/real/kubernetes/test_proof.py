"""Nothing is taken for gone on the word of a listing."""

import pytest

pytestmark = pytest.mark.real


def test_what_has_lost_its_labels_is_neither_made_again_nor_forgotten(project, declare, bed):
    declare("""
        volumes: {data: {kubernetes: {host_path: /var/tmp/proof}}}
        machines: {box: {command: [sleep, infinity], volumes: [data], ports: [80], ready: none}}
    """)
    project.run("up")
    kinds = "pods,services,persistentvolumeclaims,persistentvolumes"
    made = bed.names(kinds)
    assert len(made) == 4
    bed.kubectl("label", *made, "encamp.id-", "encamp.store-", "encamp.token-")

    assert "no changes" in project.run("plan").stdout
    project.run("up")
    assert bed.names(kinds) == made
    project.run("down")
    assert bed.names(kinds) == []


def test_a_pod_that_was_ready_and_has_ended_is_replaced_only_when_named(project, declare, bed):
    declare("machines: {box: {command: [sh, -c, 'until [ -e /end ]; do sleep 0.1; done'], ready: none}}")
    pod = project.machines("up")["box"]["id"]
    bed.kubectl("exec", pod, "--", "sh", "-c", "(sleep 0.5; touch /end) >/dev/null 2>&1 &")
    bed.kubectl("wait", f"pod/{pod}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")

    assert "--replace box" in project.run("up", status=2).stderr
    assert bed.names("pods") == [f"Pod/{pod}"]
    assert project.machines("up", "--replace", "box")["box"]["id"] != pod
