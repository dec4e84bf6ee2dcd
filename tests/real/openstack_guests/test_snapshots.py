"""What a built image and a restore leave in a guest that really boots."""

import pytest

from tests.real.openstack_guests.test_machines import inside

pytestmark = [pytest.mark.real, pytest.mark.cloud_guest, pytest.mark.timeout(2400)]
KEY = "cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub"


def test_a_guest_of_a_built_image_goes_back_to_its_snapshot_with_its_volume_and_host_key(lab):
    before = lab.cloud.everything()
    lab.write(f"""
        defaults: {{provider: openstack, size: m1.small, networks: [own], public_ip: true}}
        networks: {{own: {{}}}}
        images:
          base: {{from: tiny, configure: [{{shell: "{KEY} | sudo tee /etc/builders-key"}}]}}
        volumes: {{data: {{size: 1GiB}}}}
        machines:
          db: {{image: "${{images.base.id}}", volumes: [{{volume: data, mount: /srv}}]}}
    """)
    machines = lab.json("up")["machines"]
    builders, key = inside(lab, "db", f"cat /etc/builders-key; {KEY}; echo saved | sudo tee /etc/a /srv/a >/dev/null")
    assert builders != key

    lab.run("snapshot", "save")
    inside(lab, "db", "echo spoilt | sudo tee /etc/a /srv/a; sync")
    lab.run("snapshot", "restore")

    assert inside(lab, "db", f"cat /etc/a /srv/a; findmnt -no SOURCE /srv; {KEY}") == [
        "saved",
        "saved",
        "/dev/vdb",
        key,
    ]
    assert lab.json("status")["machines"] == machines
    lab.run("down")
    lab.run("image", "delete", "base")
    assert lab.cloud.everything() == before
