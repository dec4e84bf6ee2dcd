"""`sign`, kubeconfigs and pods, through a server."""

import base64
import dataclasses
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from cryptography import x509

from encamp.client.folder import Folder
from encamp.server import views
from tests.clusters import conftest as clusters
from tests.clusters.test_certificates import body, request_for

plane = clusters.plane
CLUSTER = "defaults: {provider: lab}\nclusters: {k8s: {template: own}}\n"


@pytest.fixture
def lab(cli):
    """Where `plane` puts its template."""
    return SimpleNamespace(folder=cli.folder)


def test_a_clusters_login_and_certificates_are_its_owners_and_its_key_is_hidden(server, alice, cli, plane):
    cli.use(alice)
    cli.write(CLUSTER + "outputs: {key: '${clusters.k8s.authority.key}'}")
    assert cli.json("up")["clusters"][0]["status"] == "ready"
    cluster = yaml.safe_load(cli.run("output", "--format", "kubeconfig").stdout)["clusters"][0]["cluster"]
    signed = x509.load_pem_x509_certificate(cli.run("sign", cli.write(request_for("CN=ada"), "csr")).stdout.encode())
    signed.verify_directly_issued_by(
        x509.load_pem_x509_certificate(base64.b64decode(cluster["certificate-authority-data"]))
    )
    assert "openssl req" in cli.run("sign", cli.write("hello", "csr"), status=2).stderr
    assert body(plane.given[0]["cluster_ca_key"]) not in cli.run("output").stdout
    assert "certificate.sign" in {each["action"] for each in cli.json("audit")}

    cli.use(server.caller("bob"))
    cli.run("output", "--format", "kubeconfig", "-e", "project", status=2)
    cli.run("sign", cli.write(request_for("CN=bob"), "csr"), "-e", "project", status=2)


def test_only_a_pod_on_the_files_own_cluster_is_reached_directly(server, alice, cli, plane, monkeypatch):
    cli.use(alice)
    cli.write(CLUSTER + "machines: {own: {}, other: {}}")
    cli.run("up")
    service = server.core.service("alice")
    run = service.reading(service.stored("project"))
    run.environment.sites["k8s@x"] = {"made_by": "clusters.k8s"}
    for name, site in (("own", "k8s@x"), ("other", None)):
        record = run.records[f"machines.{name}"]
        run.records[record.key] = dataclasses.replace(
            record,
            site=site or record.site,
            profile={**record.profile, "connection": "exec"},
            facts={**record.facts, "exec": ["/the-servers/python", "-m", "exec", name, "/the-servers/kubeconfig"]},
        )
    logins = views.logins(run)
    assert "the-servers" not in logins.model_dump_json()

    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    routes = {host.name: host.route for host in Folder(cli.home / "remote/x", server.url).take(logins).hosts}
    *words, kubeconfig = routes["own"].bridge
    assert words == [sys.executable, "-m", "exec", "own"]
    assert Path(kubeconfig).read_text() == cli.run("output", "--format", "kubeconfig").stdout
    assert server.url in routes["other"].bridge
