"""mrack's files on OpenStack, beside the real mrack."""

import os
import secrets

import openstack
import pytest

from tests.compat.mrack.jobs import inventory, lay_out, metadata_of, stored
from tests.real.mrack import peer

pytestmark = pytest.mark.real

CLOUD = "testbed-admin"  # mrack needs an administrator


@pytest.fixture
def administrator(project):
    peer.program("mrack")
    assert os.environ.get("OS_CLOUD") == "testbed", "these tests use no cloud but the bed's"
    del project.environ["OS_CLOUD"]  # or it would beat `profile`
    with openstack.connect(cloud=CLOUD) as connection:
        yield connection


@pytest.fixture
def unique(project, administrator):
    """The name of an image, of a network, of mrack's key pair and of the host."""
    name = f"mrack-{secrets.token_hex(4)}"
    form = {"disk_format": "raw", "container_format": "bare"}
    image = administrator.image.create_image(name, data=bytes(512), meta_compose_id="Compose-7", **form)
    network = administrator.network.create_network(name=name)
    administrator.network.create_subnet(network_id=network.id, cidr="10.77.0.0/24", ip_version=4)
    yield name
    project.run("mrack", "-d", "theirs.json", "destroy")
    project.run("mrack", "destroy")
    administrator.network.delete_network(network)
    administrator.compute.delete_keypair(name)
    administrator.image.delete_image(image)


def described(server):
    metadata = {key: value for key, value in server.metadata.items() if not key.startswith("encamp.")}
    settings = (server.name, server.image.id, server.flavor.original_name, server.has_config_drive)
    return *settings, list(server.addresses), server.security_groups, metadata


def test_servers_and_files_are_mracks_and_either_set_can_be_destroyed(project, administrator, unique):
    peer.add_key(project)
    section = {
        "profile": CLOUD,
        "images": {"debian-12": unique},
        "flavors": {"web": "small", "default": "large"},
        "networks": {"inside": [unique]},
        "default_network": "inside",
        "keypair": unique,
        "pubkey": "key.pub",
        "enable_config_drive": True,
    }
    config = {"ssh_key_filename": "key", "resolve_host": False, "users": {"default": "debian"}, "openstack": section}
    lay_out(project.folder, {**config, "python": {"default": "python3"}}, metadata_of("openstack", unique))
    project.environ["MRACK_VM_OWNER"] = "ci"
    name = f"{unique}.lab.test"

    def servers():
        return {server.id: server for server in administrator.compute.servers(name=name)}

    theirs, ours = peer.theirs_and_ours(project)
    assert ours == theirs
    assert inventory(project.folder)["hosts"][name]["meta_compose_id"] == "Compose-7"
    mracks, encamps = stored(project.folder, "theirs.json")[name]["host_id"], stored(project.folder)[name]["host_id"]
    both = servers()
    assert described(both[encamps]) == described(both[mracks])

    project.run("mrack", "-d", "theirs.json", "destroy")
    assert list(servers()) == [encamps]
    project.run("mrack", "destroy")
    assert not servers()
