"""Images, networks and volumes, under machines that run no system."""

import functools
import hashlib
import lzma
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.compat.mrack.jobs import inventory, lay_out, metadata_of, stored
from tests.real.libvirt.bed import POOL, everything, virsh
from tests.support import Project

pytestmark = pytest.mark.real


@pytest.fixture
def web(tmp_path):
    """Serves a folder on loopback. `web.statuses` has what it has answered."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            server.statuses.append(int(code))

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path))
    server.statuses, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_an_image_is_fetched_once_checked_and_kept_under_its_digest(project, declare, name, stub, web, tmp_path):
    image = stub.read_bytes() + name.encode()  # so that the pool does not have it yet
    (tmp_path / "stub.qcow2.xz").write_bytes(lzma.compress(image))
    url, kept = (
        f"{web.url.replace('//', '//me:s3cret@')}/stub.qcow2.xz",
        f"image-{hashlib.sha256(image).hexdigest()}.qcow2",
    )

    declare(f"machines: {{a: {{image: '{url}', libvirt: {{checksum: 'sha256:{'0' * 64}'}}}}}}")
    assert "it has changed, or is damaged" in project.run("up", status=2).stderr
    assert kept not in virsh("vol-list", POOL)

    declare(f"machines: {{a: {{image: '{url}'}}}}")
    said = project.run("up")
    (machine,) = project.machines("up", "--replace", "a").values()
    assert "s3cret" not in f"{said} {machine} {virsh('dumpxml', machine['id'])}"
    assert web.statuses == [200, 200, 304]
    assert kept in virsh("dumpxml", machine["id"])
    project.run("down")
    assert everything(name) == []


def test_addresses_are_kept_and_a_borrowed_network_is_left_as_it_was(project, declare, name):
    before = virsh("net-dumpxml", "--inactive", "default")
    declare("""
        networks:
          own: {cidr: 192.168.61.0/29, libvirt: {internal: true}}
          shared: {external: true, name: default}
        machines:
          any: {networks: [own]}
          fixed: {networks: [{network: own, address: 192.168.61.4}, {network: shared, address: 192.168.122.9}]}
    """)
    wanted = {"any": {"own": "192.168.61.5"}, "fixed": {"own": "192.168.61.4", "shared": "192.168.122.9"}}

    assert {key: each["addresses"] for key, each in project.machines("up").items()} == wanted
    assert "ip='192.168.122.9'" in virsh("net-dumpxml", "default")
    assert "overlaps 192.168.61.0/29" in project.run("check", "-e", f"{name}-2", status=2).stderr
    project.run("down")
    assert (everything(name), virsh("net-dumpxml", "--inactive", "default")) == ([], before)


def test_an_address_or_a_size_that_cannot_be_had_is_refused_before_anything_is_made(project, declare):
    declare("""
        networks: {small: {cidr: 192.168.63.0/29}, any: {}}
        machines:
          a: {networks: [{network: small, address: 192.168.63.9}]}
          b: {networks: [{network: any, address: 192.168.63.2}]}
          c: {cpus: 999}
    """)
    said = project.run("check", status=2).stderr

    assert "choose one from 192.168.63.2 to 192.168.63.6" in said
    assert "needs a `cidr` on the network any" in said
    assert "a guest can have at most 255" in said
    declare("machines: {a: {memory: 999TiB}}")
    assert "lower `memory`" in project.run("check", status=3).stderr


def test_a_retained_volume_grows_and_is_found_and_removed_by_a_state_that_never_saw_it(
    project, declare, name, tmp_path
):
    file = "volumes: {data: {size: %s, retain: true}}\nmachines: {db: {volumes: [data]}}\n"
    file += "outputs: {path: '${volumes.data.path}'}"
    declare(file % "8MiB")
    path = project.json("up")["outputs"]["path"]
    text = declare(file % "16MiB").read_text()
    project.run("up")
    declare(file % "8MiB")
    assert "has 16MiB and cannot shrink" in project.run("plan", status=2).stderr
    assert "16777216 bytes" in virsh("vol-info", "--bytes", path)
    project.run("down")

    other = Project(tmp_path / "other")
    other.write(text)
    assert other.json("up")["outputs"]["path"] == path
    other.run("down", "--purge")
    assert everything(name) == []


def test_doctor_names_what_is_missing(project):
    project.write("""
        providers:
          bed: {type: libvirt}
          dead: {type: libvirt, uri: "qemu+unix:///system?socket=${env.ENCAMP_HOME}/none"}
          nowhere: {type: libvirt, pool: defualt}
        machines: {a: {provider: bed, image: a.qcow2}}
    """)
    said = {finding["name"]: finding["message"] for finding in project.json("doctor", status=1)}

    assert "offers no KVM" in said["bed"]
    assert "libvirt's daemon" in said["dead"]
    assert "did you mean 'default'?" in said["nowhere"]


def test_mracks_virt_hosts_come_and_go(project, stub):
    config = {"virt": {"images": {"debian-12": str(stub)}, "options": {"ram": 64, "vcpus": 1}, "groups": {}}}
    lay_out(project.folder, {**config, "post_provisioning_check": {"ssh": False}}, metadata_of("virt", "a"))

    project.run("mrack", "up")
    entry, variables = stored(project.folder)["a.lab.test"], inventory(project.folder)["hosts"]["a.lab.test"]
    assert "<memory unit='KiB'>65536<" in virsh("dumpxml", entry["host_id"])
    assert (variables["meta_ip"], variables["ansible_user"]) == (entry["ip_addrs"][0], "encamp")
    assert Path(variables["ansible_ssh_private_key_file"]).exists()
    project.run("mrack", "destroy")
    assert everything(entry["rawdata"]["encamp"]["environment"]) == []


def test_down_spares_the_users_copies_and_takes_a_snapshots_overlay(project, declare, name):
    declare("volumes: {data: {size: 8MiB}}\nmachines: {db: {volumes: [data]}}")
    (machine,) = project.machines("up").values()
    project.run("stop")
    disks = [each.split()[1] for each in everything(name) if each.startswith("file") and each.endswith(".qcow2")]
    for disk in disks:
        virsh("vol-clone", "--pool", POOL, disk, f"{disk}.bak")
    virsh("snapshot-create-as", machine["id"], "before", "--disk-only", "--diskspec", "vdc,snapshot=no")
    project.run("down")

    assert len(disks) == 2
    assert everything(name) == [f"file {disk}.bak" for disk in disks]
    for disk in disks:
        virsh("vol-delete", "--pool", POOL, f"{disk}.bak")


def test_an_image_deleted_from_the_pool_is_copied_again(project, declare, name, stub):
    image = stub.read_bytes() + name.encode()  # so that no other test uses it
    (project.folder / "my disk.qcow2").write_bytes(image)
    declare("machines: {a: {image: my disk.qcow2}}")
    project.run("up")
    project.run("down")
    virsh("vol-delete", "--pool", POOL, f"image-{hashlib.sha256(image).hexdigest()}.qcow2")

    project.run("up")
    project.run("down")


def test_the_networks_of_one_file_keep_clear_of_each_other(project, declare):
    file = "providers: {libvirt: {subnets: 192.168.64.0/23}}\nmachines: {}\nnetworks: {%s}"
    declare(file % "x: {cidr: 192.168.64.0/24}, y: {cidr: 192.168.64.128/25}")
    assert " of networks." in project.run("check", status=2).stderr

    declare(file % "any: {}, x: {cidr: 192.168.64.0/24}")
    project.run("up")
    declare(file % "any: {}, x: {cidr: 192.168.64.0/24}, y: {cidr: 192.168.65.128/25}")
    assert "overlaps 192.168.65.0/24" in project.run("check", status=2).stderr
    declare(file % "any: {}, x: {cidr: 192.168.64.0/25}")
    project.run("check")
    project.run("down")


def test_a_volume_under_a_snapshot_is_still_attached_and_goes_with_its_overlays(project, declare, name):
    file = "volumes: {data: {size: 8MiB}}\nmachines: {db: {volumes: [%s]}}"
    declare(file % "data")
    (machine,) = project.machines("up").values()
    for snapshot in ("before", "after the upgrade"):
        virsh("snapshot-create-as", machine["id"], snapshot, "--disk-only", "--diskspec", "vda,snapshot=no")
    assert project.json("plan")["changes"] == []

    project.run("stop")
    declare(file.replace("{size", "{provider: libvirt, size") % "")
    project.run("up")
    assert "vdc" not in virsh("domblklist", machine["id"])
    project.run("down")
    assert everything(name) == []
