import base64

import pytest

pytest.importorskip("lightkube")
HEAD = "providers: {k8s: {type: kubernetes, kubeconfig: none}, other: {type: local}}\nreleases:\n"


@pytest.fixture(autouse=True)
def chart(folder):
    folder.write("charts/web/Chart.yaml", "name: web")
    folder.write("charts/web/files/logo", b"\xff${\0")


def test_a_release_holds_its_chart_and_goes_to_the_one_cluster_after_what_it_needs(folder):
    graph = folder.graph(HEAD + "  db: {chart: 'oci://registry.test/db'}\n  web: {chart: ./charts/web/, needs: db}")
    web = graph["releases.web"]
    files = {name: base64.b64decode(content) for name, content in web.spec["chart"].items()}
    assert files == {"Chart.yaml": b"name: web", "files/logo": b"\xff${\0"}
    assert (web.site.partition("@")[0], web.uses) == ("k8s", ("releases.db",))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("", "a release needs one"),
        ("chart: bitnami/redis", "add `repository`"),
        ("chart: charts", "the folder that holds Chart.yaml"),
        ("chart: charts/web/Chart.yaml", "the folder that holds Chart.yaml"),
        ("chart: charts/web, version: 1.0.0", "has its own"),
        ("chart: charts/web, name: My_App", "cannot name a release"),
        ("chart: charts/web, namespace: a/b", "cannot be a namespace"),
        ("chart: charts/web, needs: [wbe]", "there is no release 'wbe'"),
        ("chart: charts/web, needs: [web]", "cycle"),
        ("chart: charts/web, values_files: absent.yaml", "cannot read"),
        ("chart: charts/web, values: values.yaml", "values_files"),
        ("chart: a, repository: 'https://me:word@charts.test'", "helm's command line"),
        ("chart: a, repository: ../charts", "must be an https://"),
        ("chart: charts/web, provider: other", "has no releases"),
    ],
)
def test_a_slip_is_named_at_its_line(folder, settings, said):
    problem = folder.problem(f"{HEAD}  web: {{{settings}}}")
    assert (problem.line, said in problem.message) == (3, True), problem
