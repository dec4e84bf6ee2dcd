"""`releases`, as the real helm and kubectl see them."""

import functools
import os
import signal
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.real.helm.support import CHART, everything, has_ended, helm, helms_under, statuses, values
from tests.real.kubernetes.bed import IMAGE, Bed
from tests.support import eventually

pytestmark = pytest.mark.real
long = pytest.mark.cloud_guest
SECRET = {"PASSWORD": "a,b=c ${x} \\ \u0085\U0001f511"}


def on(*majors):
    """CI takes the first alone."""
    marked = [majors[0], *(pytest.param(major, marks=long) for major in majors[1:])]
    return pytest.mark.parametrize("major", marked, indirect=True)


def kill_when(project, command, condition, **options):
    """Kills Encamp alone, and returns the command lines of the helm that it was running."""
    process = project.start(command, **options)
    eventually(lambda: process.poll() is not None or condition())
    assert process.poll() is None, process.communicate()[1]
    [running] = helms_under(process.pid)
    seen = " ".join(running.cmdline())
    assert list(project.home.glob("kubernetes/helm-*/kubeconfig"))
    os.kill(process.pid, signal.SIGKILL)
    process.communicate()
    eventually(lambda: has_ended(running) and not list(project.home.glob("kubernetes/helm-*")))
    return seen


@on(3, 4)
def test_what_a_kill_left_pending_is_recovered_by_the_next_command(project, declare, bed):
    def is_stuck():
        return "persistentvolumeclaim/shop-web-stuck" in everything(bed)

    declare("{web: {chart: chart, values: {stuck: true, word: '${secret.PASSWORD}'}}}")
    assert "a,b=c" not in kill_when(project, "up", is_stuck, env=SECRET)
    assert statuses(bed, "shop-web") == ["pending-install"]
    bed.create("ConfigMap", "unstuck")
    project.run("up", env=SECRET)
    assert (statuses(bed, "shop-web"), values(bed, "shop-web")["word"]) == (["deployed"], SECRET["PASSWORD"])
    assert "configmap/shop-web-installed" in everything(bed)
    assert not is_stuck()

    bed.kubectl("delete", "configmap", "unstuck")
    declare("{web: {chart: chart, values: {stuck: true, held: true}}}")
    kill_when(project, "up", is_stuck)
    assert statuses(bed, "shop-web") == ["deployed", "pending-upgrade"]
    declare("{web: {chart: chart, values: {held: true, word: third}}}")
    bed.kubectl("patch", "configmap", "shop-web-held", "-p", '{"metadata": {"finalizers": null}}')
    project.run("up")
    assert (statuses(bed, "shop-web")[-1], values(bed, "shop-web")["word"]) == ("deployed", "third")
    assert not is_stuck()

    kill_when(project, "down", lambda: "configmap/shop-web-values" not in everything(bed))
    assert statuses(bed, "shop-web")[-1] == "uninstalling"
    bed.kubectl("patch", "configmap", "shop-web-held", "-p", '{"metadata": {"finalizers": null}}')
    project.run("down")
    assert everything(bed) == []


@on(4, 3)
def test_somebody_elses_release_is_never_taken_over(project, declare, bed):
    helm(bed, "install", "shop-web", CHART, "--set", "word=theirs")
    theirs = everything(bed)
    declare("{web: {chart: chart}}")
    assert "shop-web that is somebody else's" in project.run("up", status=1).stderr
    declare("{other: {chart: chart, name: shop-web}}")
    assert "encamp.yaml:3" in project.run("up", status=2).stderr
    assert (everything(bed), statuses(bed, "shop-web")) == (theirs, ["deployed"])

    # Nor one that has taken the place of ours.
    declare("{other: {chart: chart, name: mine}}")
    project.run("up")
    helm(bed, "uninstall", "mine")
    helm(bed, "install", "mine", CHART, "--set", "word=theirs")
    project.run("down")
    assert (values(bed, "mine")["word"], statuses(bed, "mine")) == ("theirs", ["deployed"])
    assert "configmap/mine-installed" in everything(bed)


@on(4, 3)
def test_values_are_layered_and_only_what_the_chart_keeps_outlives_down(project, declare, bed, request):
    other = Bed(f"{bed.namespace}-new", str(project.home.parent / "kubectl"))
    request.addfinalizer(lambda: bed.kubectl("delete", "namespace", other.namespace, "--wait=false"))
    project.write("word: from-a-file\nliteral: ${not.a.reference}\nspare: null", "values.yaml")
    declare(
        f"{{db: {{chart: chart, namespace: {other.namespace}, values: {{extras: True, word: 1.10}}}},"
        " web: {chart: chart, values_files: values.yaml, values: {word: '${releases.db.name}'}}}",
        "outputs: {version: '${releases.web.version}'}",
    )
    assert project.json("up")["outputs"] == {"version": "1.2.3"}
    assert values(other, "shop-db") == {"extras": True, "word": "1.10", "spare": "default", "stuck": False}
    assert values(bed, "shop-web") == {
        "word": "shop-db",
        "literal": "${not.a.reference}",
        "stuck": False,
        "extras": False,
    }
    assert f"Secret/shop-db-precious, Namespace/{other.namespace}" in project.run("down").stderr
    assert (everything(bed), everything(other)) == ([], ["secret/shop-db-precious"])


@long
@on(4, 3)
def test_gc_finds_a_release_in_another_namespace_with_no_state(project, declare, bed, tmp_path, request):
    other = Bed(f"{bed.namespace}-new", str(tmp_path / "kubectl"))
    request.addfinalizer(lambda: bed.kubectl("delete", "namespace", other.namespace, "--wait=false"))
    declare(f"{{web: {{chart: chart, namespace: {other.namespace}}}}}")
    project.run("up", "--ttl", "1h")
    bed.kubectl("label", "--overwrite", "configmaps", "-l", "encamp.env=shop", "encamp.expires=1")
    project.run("gc", "--provider", "k8s", "--yes", env={"ENCAMP_HOME": str(tmp_path / "stranger")})
    assert everything(bed) == everything(other) == []


@long
@on(4, 3)
def test_helms_own_chart_runs_from_a_repository_and_a_failed_upgrade_says_why_and_mends(project, declare, bed, request):
    shelf = project.folder / "shelf"
    helm(bed, "create", project.folder / "app")
    helm(bed, "package", project.folder / "app", "-d", shelf)
    helm(bed, "repo", "index", shelf)
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=shelf))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)

    def declare_app(tag, more=""):
        probe = "{httpGet: null, tcpSocket: {port: 22}, periodSeconds: 1}"
        image = f"{{repository: {IMAGE.partition(':')[0]}, tag: '{tag}'}}"
        chart = f"chart: app, version: 0.1.0, repository: 'http://127.0.0.1:{server.server_port}'"
        declare(
            f"{{web: {{{chart}, {more} values: {{image: {image}, readinessProbe: {probe}, livenessProbe: null}}}}}}"
        )

    declare_app("1")
    project.run("up")
    assert bed.kubectl("get", "deployment", "shop-web-app", "-ojsonpath={.status.readyReplicas}") == "1"
    declare_app("absent", "timeout: 12s,")
    assert "cannot pull the image" in project.run("up", status=1).stderr.splitlines()[-2]
    declare_app("1")
    project.run("up")
    assert statuses(bed, "shop-web") == ["superseded", "failed", "deployed"]
    project.run("down")
    assert everything(bed) == []


@long
@on(3, 4)
def test_a_chart_that_cannot_work_is_bad_input_and_no_secret_is_shown(project, declare, bed):
    project.write('{"properties": {"word": {"pattern": "^[a-z]+$"}}}', "chart/values.schema.json")
    declare("{web: {chart: chart, values: {word: '${secret.PASSWORD}'}}}")
    said = project.run("up", status=2, env={"PASSWORD": "hunter-2000"}).stderr
    assert ("encamp.yaml:3" in said, "match pattern" in said, "hunter" in said) == (True, True, False)
    assert everything(bed) == []
