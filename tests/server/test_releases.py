"""A chart can do whatever its credentials can, and helm runs on the server. None of these gets as far as helm."""

import pytest

from encamp.errors import InputError
from encamp.server import bodies, uploads
from tests.server.rig import LAB, Server, bundle

pytest.importorskip("lightkube")
OWN = "clusters: {own: {template: kubernetes, provider: lab}}\n"


def test_each_thing_that_a_release_would_borrow_takes_its_own_allowance(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    providers = {**LAB, "k8s": {"type": "kubernetes", "kubeconfig": str(tmp_path / "none")}}

    def check(settings, head=""):
        file = f"{head}releases: {{web: {{{settings}}}}}"
        body = bodies.Upload(file=file, bundle=bundle(("web/Chart.yaml", b"name: web")))
        uploads.check(server.core, "alice", "x", body, uploads.source_of(server.core, body))

    with Server(tmp_path, providers, allow=["releases"]) as server:
        check("provider: k8s, chart: web")
        for settings, head, said in (
            ("provider: own, chart: web", OWN, "allow `releases.own_cluster`"),
            ("provider: k8s, chart: 'oci://registry.test/web'", "", "allow `releases.repository`"),
            ("provider: k8s, chart: web, repository: mine", "", "allow `releases.repository`"),
            ("provider: k8s, external: true", "", "allow `external.release`"),
            (f"provider: k8s, chart: {tmp_path}", "", "no path outside"),
            ("provider: k8s, chart: web, values_files: ../x", "", "no path outside"),
        ):
            with pytest.raises(InputError, match=said):
                check(settings, head)
    (tmp_path / "strict").mkdir()
    with Server(tmp_path / "strict", providers) as server, pytest.raises(InputError, match="allow `releases`"):
        check("provider: k8s, chart: web")
