import pytest

from encamp.errors import PermanentError
from encamp.playbooks.package_actor import PackageActor
from tests.clusters.control_plane import ControlPlane
from tests.engine.conftest import lab as lab

TEMPLATE = """
parameters: {flavor: {default: small}}
package: package
node: {size: "${parameters.flavor}"}
outputs: {api_address: api}
"""


@pytest.fixture
def plane(lab, monkeypatch):
    """The template `own` is in the lab's folder, and its package joins every machine to this control plane."""
    (lab.folder / "own/package").mkdir(parents=True)
    (lab.folder / "own/cluster.yaml").write_text(TEMPLATE)
    (lab.folder / "own/package/Install.yml").write_text("- hosts: all\n")
    made = ControlPlane(monkeypatch)
    made.given, made.failure, made.joins_ready = [], None, True

    async def install(actor):
        made.given.append(actor.record.spec["vars"])
        if made.failure:
            raise PermanentError(f"{made.failure} {actor.record.spec['vars']['cluster_ca_key']}")
        for name in set(actor.record.spec["hosts"]) - made.nodes.keys():
            made.join(name, ready=made.joins_ready)
        return {"outputs": {"api": "https://api.invalid:6443"}}

    async def nothing(*_):
        return True

    monkeypatch.setattr(PackageActor, "perform", install)
    monkeypatch.setattr(PackageActor, "pause", nothing)
    monkeypatch.setattr(PackageActor, "retire", nothing)
    return made
