import json
import sys

import pytest

import tests.support
from tests.providers.beaker_hub import Hub
from tests.real.mrack import peer

_QUICK = """
from encamp.cli import main
from encamp.providers.beaker import BeakerProvider
BeakerProvider.pace, BeakerProvider.call_timeout = (0.01, 0.1), 5.0
BeakerProvider.Options.model_fields["listing_lag"].default = 0.2
main()
"""
_VALIDATE = """
import json, sys
from importlib.resources import files
from lxml import etree
schema = etree.RelaxNG(etree.fromstring(files("bkr.common").joinpath("schema/beaker-job.rng").read_bytes()))
for xml in json.load(open(sys.argv[1])):
    schema.assertValid(etree.fromstring(xml))
"""


@pytest.fixture
def hub(project, tmp_path, monkeypatch):
    """Afterwards, each job that Encamp has sent it is checked against the schema in the installed client."""
    launcher = tmp_path / "encamp-quick"
    launcher.write_text(f"#!{sys.executable}{_QUICK}")
    launcher.chmod(0o755)
    monkeypatch.setattr(tests.support, "ENCAMP", str(launcher))
    project.clean_up = lambda: None  # its machines go with the hub
    hub = Hub()
    config = str(project.write(hub.config(), "client.conf"))
    project.environ |= {"BEAKER_CLIENT_CONF": config, "BEAKER_CONF": config}
    peer.add_key(project)
    yield hub
    hub.close()
    if hub.jobs:
        jobs = project.write(json.dumps([job.xml for job in hub.jobs if "encamp." in job.xml]), "jobs.json")
        peer.run(project, peer.program("python"), "-c", _VALIDATE, jobs)
