"""Files that only a provider or a template knows of reach the server. This needs the OpenStack SDK, and no cloud."""

import shutil

import pytest

from encamp.client.link import Link
from encamp.client.sending import upload_of
from encamp.errors import InputError
from encamp.server import bodies, uploads
from encamp.service.options import Project, UpOptions
from encamp.spec.manifest import Source
from tests.server.rig import Server
from tests.support import ROOT

pytestmark = pytest.mark.real

HEAD = "heat_template_version: '2018-08-31'\nresources:\n"


def test_heat_and_cluster_templates(tmp_path, project, monkeypatch):
    def compiled():
        """The files that the server ends up with."""
        upload = bodies.Upload(**upload_of(Link(), "x", Project(Source(project.folder), UpOptions())))
        source = uploads.source_of(server.core, upload)
        return set(uploads.check(server.core, "alice", "x", upload, source).source.bundle.digests)

    def nested(script):
        text = f"  c: {{type: 'OS::Heat::SoftwareConfig', properties: {{config: {{get_file: '{script}'}}}}}}"
        project.write(HEAD + text, "heat/nested.yaml")

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    lab = {"type": "openstack", "cloud": "none", "clouds_file": "/dev/null", "defaults": {"image": "i", "size": "s"}}
    with Server(tmp_path / "server", {"lab": lab}) as server:
        monkeypatch.setenv("ENCAMP_URL", server.url)
        monkeypatch.setenv("ENCAMP_TOKEN", server.caller("alice").token)
        project.write("stacks: {db: {provider: lab, template: heat/top.yaml}}")
        project.write(HEAD + "  inner: {type: nested.yaml}", "heat/top.yaml")
        project.write("true", "heat/boot.sh")
        project.write("not named", "heat/notes.txt")
        nested("boot.sh")
        assert compiled() == {"heat/top.yaml", "heat/nested.yaml", "heat/boot.sh"}
        for outside in (tmp_path / "server" / "server.yaml", f"file://{tmp_path}/server/server.yaml"):
            nested(outside)
            with pytest.raises(InputError):
                compiled()

        project.write("clusters: {k: {template: kubernetes, provider: lab}}")
        built_in = {name.removeprefix(".encamp/templates/kubernetes/") for name in compiled()}
        shutil.copytree(ROOT / "src/encamp/clusters/templates/kubernetes", project.folder / "mine")
        project.write("clusters: {k: {template: ./mine, provider: lab}}")
        assert {name.removeprefix("mine/") for name in compiled()} == built_in != set()
