"""Guests that Nova boots, on networks that carry packets. Each takes a minute or more, so a test asks much of them."""

import re

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.real, pytest.mark.cloud_guest, pytest.mark.timeout(2400)]

# Prints whether each ADDRESS:PORT takes a connection.
KNOCK = """python3 -c '
import socket, sys
for host, port in (place.split(":") for place in sys.argv[1:]):
    with socket.socket() as door:
        door.settimeout(5)
        print({0: "open", 111: "refused"}.get(door.connect_ex((host, int(port))), "silent"))
' """


def inside(lab, machine, line):
    return lab.run("exec", machine, "--", line).stdout.splitlines()


def test_the_manuals_first_example_comes_up_as_it_is_written(lab):
    network = lab.cloud.network("private", "10.7.0.0/24")
    [public] = lab.cloud("network", "GET", "/v2.0/networks?name=public")["networks"]
    router = lab.cloud.make("network", "/v2.0/routers", "router", external_gateway_info={"network_id": public["id"]})
    [subnet] = lab.cloud("network", "GET", f"/v2.0/subnets?network_id={network}")["subnets"]
    lab.cloud("network", "PUT", f"/v2.0/routers/{router['id']}/add_router_interface", subnet_id=subnet["id"])
    before = lab.cloud.everything()
    lab.write(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/providers/openstack.md").read_text(), re.DOTALL)[1])

    assert lab.machines("up")["server"]["address"].startswith("203.0.113.")

    assert inside(lab, "server", "whoami; hostname -f; sudo whoami") == ["debian", "server", "root"]
    lab.run("down")
    assert lab.cloud.everything() == before


def test_a_jump_host_leads_to_a_network_with_no_router_and_a_group_blocks_what_it_does_not_allow(lab):
    before = lab.cloud.everything()
    file = """
        providers: {openstack: {default_groups: []}}
        defaults: {image: tiny, size: m1.small, domain: lab.test}
        networks: {front: {cidr: 10.1.0.0/24}, back: {cidr: 10.2.0.0/24}}
        security_groups: {door: {allow: [22]}, inner: {allow: %s}}
        volumes: {data: {size: 1GiB}}
        machines:
          gate: {networks: [front, back], public_ip: true, security_groups: [door]}
          db:
            networks: [{network: back, address: 10.2.0.50}]
            security_groups: [inner]
            volumes: [{volume: data, mount: /srv}]
            ssh: {jump: gate}
        outputs: {disk: "${machines.db.devices.data}"}
    """
    lab.write(file % "[22]")

    status = lab.json("up")

    facts = f"hostname -f; readlink -f {status['outputs']['disk']}; findmnt -no SOURCE /srv"
    assert inside(lab, "db", facts) == ["db.lab.test", "/dev/vdb", "/dev/vdb"]
    assert [line.split()[2] for line in inside(lab, "gate", "ip route show default")] == ["10.1.0.1"]
    assert inside(lab, "gate", KNOCK + "db.lab.test:22 db.lab.test:5432") == ["open", "silent"]

    lab.write(file % "[22, 5432]")
    assert lab.json("up")["machines"] == status["machines"]
    assert inside(lab, "gate", "sleep 10; " + KNOCK + "db.lab.test:5432") == ["refused"]
    lab.run("down")
    assert lab.cloud.everything() == before


def test_cloud_init_reads_user_data_on_a_root_volume_and_all_of_it_outlasts_a_stop(lab):
    before = lab.cloud.everything()
    lab.write("""
        networks: {own: {cidr: 10.3.0.0/24}}
        volumes: {root: {size: 3GiB}, data: {size: 1GiB}}
        machines:
          db:
            provider: openstack
            image: debian-12
            size: m1.small
            domain: lab.test
            networks: [own]
            public_ip: true
            ready: cloud-init
            volumes: [{volume: root, boot: true}, {volume: data, mount: /srv}]
            user_data: "#cloud-config\\nruncmd: ['sleep 20', 'echo late >/etc/motto']\\n"
    """)

    lab.run("up")

    assert inside(lab, "db", "cat /etc/motto; echo kept | sudo tee /srv/file") == ["late", "kept"]
    lab.run("stop")
    lab.run("start")
    assert inside(lab, "db", "hostname -f; cat /srv/file") == ["db.lab.test", "kept"]
    lab.run("down")
    assert lab.cloud.everything() == before


def test_user_data_finds_declared_volumes_in_order_and_the_list_changes_on_the_running_machine(lab):
    before = lab.cloud.everything()
    file = """
        defaults: {provider: openstack}
        networks: {own: {cidr: 10.4.0.0/24}}
        volumes: {a: {size: 1GiB}, b: {size: 2GiB}, c: {size: 3GiB}}
        machines:
          db:
            image: debian-12
            size: m1.small
            networks: [own]
            public_ip: true
            volumes: %s
            user_data: "#cloud-config\\nbootcmd: ['lsblk -dno SIZE /dev/vd[b-z] >/run/seen']\\n"
    """
    lab.write(file % "[b, a]")
    machines = lab.json("up")["machines"]
    [line] = inside(lab, "db", "echo $(cat /run/seen)")
    assert line == "2G 1G"
    actions = lab.cloud("compute", "GET", f"/servers/{machines[0]['id']}/os-instance-actions")["instanceActions"]
    assert [each["action"] for each in actions] == ["create"]

    lab.write(file % "[b, c]")
    assert lab.json("up")["machines"] == machines
    assert sorted(each["size"] for each in lab.cloud.all("volumes") if each["attachments"]) == [2, 3]
    assert lab.json("plan")["changes"] == []
    lab.run("down")
    assert lab.cloud.everything() == before
