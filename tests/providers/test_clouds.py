"""What holds for AWS, OpenStack and Kubernetes alike."""

import json
from pathlib import Path

import pytest

from encamp.provider import Kind
from encamp.spec.blueprint import compile_manifest

RELEASED = Path(__file__).with_name("released")
CLOUDS = ("aws", "openstack", "kubernetes")
LINKS = {"attachment", "association", "interface", "membership"}  # found on their ends, which are asked for by id


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_file_gives_the_resources_that_the_release_made_of_it(folder, monkeypatch, cloud):
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EC2", "OS_REGION_NAME"):
        monkeypatch.delenv(variable, raising=False)
    manifest = folder.manifest("name: camp\n" + (RELEASED / f"{cloud}.yaml").read_text())
    graph = compile_manifest(manifest, folder.catalog, lambda path, rsa: "ssh-ed25519 AAAA").graph({})
    released = [json.loads(line) for line in (RELEASED / f"{cloud}.jsonl").read_text().splitlines()]

    assert set(graph) - {"names.machines"} == {each["key"] for each in released}
    for each in released:
        node = graph[each["key"]]
        assert (node.site, list(node.uses)) == (each["site"], each["uses"])
        assert {name: node.spec[name] for name in each["spec"]} == each["spec"], each["key"]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_only_machines_and_storage_hold_data_and_all_but_links_answer_by_id(folder, cloud):
    for name, kind in folder.catalog.provider_class(cloud).kinds.items():
        assert kind.holds_data == (name in ("machine", "volume", "disk", "stack", "release")), name
        assert name in LINKS or kind.id_batch > 1 or kind.observe_by_id is not Kind.observe_by_id, name
