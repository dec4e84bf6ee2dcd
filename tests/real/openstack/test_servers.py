"""What a server can be given at boot, and servers that are somebody else's."""

import base64
import json
import shutil

import pytest

from tests.real.openstack.bed import admin
from tests.support import eventually

pytestmark = pytest.mark.real


def test_servers_boot_with_all_that_the_file_gives_them(lab):
    cloud = lab.cloud
    networks = {name: cloud.network(name, f"10.{index}.0.0/24") for index, name in enumerate(("mgmt", "a", "b"))}
    port = cloud.make("network", "/v2.0/ports", "port", network_id=networks["mgmt"])
    group = cloud.make("compute", "/os-server-groups", "server_group", name="apart", policy="soft-anti-affinity")["id"]
    before = cloud.everything()
    lab.declare(
        f"""
        networks: {{six: {{cidr: "fd00:6::/64"}}}}
        volumes: {{root: {{size: 1GiB}}}}
        machines:
          linux:
            networks: [{{one_of: [a, b]}}, six]
            volumes: [{{volume: root, boot: true}}]
            user_data: "#cloud-config"
            openstack: {{config_drive: true, metadata: {{team: qa}}, scheduler_hints: {{group: {group}}}}}
          windows-controller:
            networks: [{{one_of: [a, b]}}, {{port: {port["id"]}}}]
            volumes: [{{size: 2GiB, boot: true}}]
            connection: winrm
            password: generated
            ssh: {{key: null}}
            ready: none
            openstack: {{availability_zone: nova, metadata: {{testbed_password: Posted-by-the-guest}}}}
        outputs: {{linux: "${{machines.linux.addresses}}", windows: "${{machines.windows-controller.addresses}}"}}
        """,
        management_network="mgmt",
    )
    done = lab.run("up", "--json")
    status = json.loads(done.stdout)
    linux, windows = status["machines"]
    assert "15 characters" in done.stderr
    assert lab.run("password", "windows-controller").stdout == "Posted-by-the-guest\n"
    assert "Posted-by-the-guest" not in done.stdout + done.stderr

    def order(machine):
        attached = cloud("compute", "GET", f"/servers/{machine['id']}/os-interface")["interfaceAttachments"]
        return {each["net_id"] for each in attached}, list(cloud.server(machine["id"])["addresses"])

    assert order(linux)[1][:2] == ["mgmt", "a"]
    assert order(windows) == ({networks["a"], networks["mgmt"]}, ["a", "mgmt"])  # its port is on `mgmt` already
    assert windows["address"] == port["fixed_ips"][0]["ip_address"]
    assert linux["address"] == status["outputs"]["linux"]["mgmt"]
    assert status["outputs"]["linux"].keys() == {"mgmt", "a", "six"}
    assert status["outputs"]["linux"]["six"].startswith("fd00:6::")
    assert status["outputs"]["windows"].keys() == {"a", port["id"]}

    server, root = admin().server(linux["id"]), cloud.named("volumes", "-root-")
    assert (server["image"], server["config_drive"], server["server_groups"]) == ("", "True", [group])
    assert base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"]) == b"#cloud-config"
    assert server["OS-EXT-SRV-ATTR:hostname"] == "linux"
    assert server["OS-EXT-AZ:availability_zone"] == root["availability_zone"]
    assert server["metadata"].items() >= {"team": "qa", "management_network_id": networks["mgmt"]}.items()
    assert (root["bootable"], root["attachments"][0]["server_id"]) == ("true", linux["id"])

    lab.run("down")
    eventually(lambda: not cloud.all("volumes"))  # Nova deletes the root disk that it made
    assert cloud.everything() == before


def test_external_resources_are_checked_and_only_our_links_are_taken_off(lab):
    cloud = lab.cloud
    theirs = cloud.boot("theirs", cloud.network("private", "198.51.100.0/25"))
    cloud.make("network", "/v2.0/networks", "network", name="elsewhere")
    cloud.make("network", "/v2.0/security-groups", "security_group", name="strict")
    eventually(lambda: cloud.server(theirs)["status"] == "ACTIVE", 600)
    before, [port] = cloud.everything(), cloud.ports(theirs)

    def refused(text):
        lab.declare(text)
        return lab.run("up", status=None).stderr

    machine = "\nmachines: {theirs: {external: true, user: root, %s}}"
    assert "is not on elsewhere" in refused("networks: {elsewhere: {external: true}}" + machine % "networks: elsewhere")
    said = refused("security_groups: {strict: {external: true}}" + machine % "security_groups: strict")
    assert "is not in the group strict" in said

    lab.declare("""
        networks: {private: {external: if-exists, openstack: {router: true}}, new: {external: if-exists}}
        security_groups: {default: {external: true}, ours: {allow: [22]}}
        volumes: {data: {external: if-exists, size: 1GiB}}
        machines:
          theirs: {external: if-exists, user: root, networks: private, security_groups: [default, ours], volumes: data}
    """)
    status = lab.json("up")
    assert [(each["id"], each["address"]) for each in status["machines"]] == [
        (theirs, port["fixed_ips"][0]["ip_address"])
    ]
    assert len(cloud.ports(theirs)[0]["security_groups"]) == 2
    assert [link["server_id"] for link in cloud.all("volumes")[0]["attachments"]] == [theirs]
    assert (len(cloud.all("networks")), cloud.all("routers")) == (3, [])
    lab.run("stop", status=None)

    shutil.rmtree(lab.home)
    lab.run("down", "--id", status["id"], "--provider", "lab")
    assert cloud.everything() == before
    assert cloud.server(theirs)["status"] == "ACTIVE"
    assert [(each["security_groups"], each["tags"]) for each in cloud.ports(theirs)] == [(port["security_groups"], [])]
