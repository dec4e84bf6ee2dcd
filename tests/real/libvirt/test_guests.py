"""Guests that really boot. Under emulation each takes many seconds, so a test asks much of them."""

import os
import shutil

import pytest

from tests.real.libvirt.bed import everything, inside
from tests.support import ROOT

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800)]


def test_the_example_has_a_playbook_a_mounted_volume_and_names_that_resolve(project, name):
    shutil.copytree(ROOT / "examples" / "libvirt", project.folder, dirs_exist_ok=True)
    file = (project.folder / "encamp.yaml").read_text().replace("libvirt-example", name)
    project.write(file.replace("client: {}", "client: {libvirt: {firmware: uefi}}"))

    disk = project.json("up", "--var", f"image={os.environ['TESTBED_TINY_IMAGE']}")["outputs"]["disk"]

    assert inside(project, "client", "hostname -f; cat page.txt; ls -d /sys/firmware/efi") == [
        "client.example.test",
        "Hello from server.example.test",
        "/sys/firmware/efi",
    ]
    device, mounted = inside(project, "server", f"readlink -f {disk}; findmnt -no SOURCE /srv")
    assert device == mounted
    assert project.json("plan")["changes"] == []
    project.run("down")
    assert everything(name) == []


@pytest.mark.cloud_guest
def test_cloud_init_takes_the_users_data_and_ours_and_all_of_it_outlasts_a_reboot(project, name):
    file = f"""
        name: {name}
        on_failure: keep
        networks:
          front: {{}}
          back: {{cidr: 192.168.62.0/24, libvirt: {{internal: true}}}}
        volumes: {{data: {{size: 64MiB}}, late: {{size: 64MiB, provider: libvirt}}}}
        machines:
          db:
            provider: libvirt
            image: {os.environ["TESTBED_CLOUD_IMAGE"]}
            memory: 512MiB
            domain: lab.test
            timeout: 25m
            ready: cloud-init
            networks: [front, {{network: back, address: 192.168.62.5}}]
            volumes: [{{volume: data, mount: /srv}}]
            user_data: "#cloud-config\\nusers: [{{name: alice}}]\\n"
    """
    project.write(file)
    project.run("up")
    inside(project, "db", "echo kept | sudo tee /srv/file")
    project.write(file.replace("[{volume: data,", "[{volume: late, mount: /opt}, {volume: data,"))
    project.run("up")
    project.run("stop")
    project.run("start")

    facts = "whoami; id -nu alice; hostname -f; cat /srv/file; findmnt -no FSTYPE /opt"
    assert inside(project, "db", facts) == ["encamp", "alice", "db.lab.test", "kept", "ext4"]
    assert "192.168.62.5" in inside(project, "db", "hostname -I")[0].split()
    project.run("down")
    assert everything(name) == []
