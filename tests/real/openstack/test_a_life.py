"""The example, which uses every kind, from `up` to `down`. Its name sorts first, as it takes longest."""

import re
import shutil

import pytest
import yaml

from tests.support import ROOT

pytestmark = pytest.mark.real


def test_every_kind_goes_up_changes_stops_starts_and_leaves_nothing(lab):
    cloud = lab.cloud
    # Named as ours are, or with some of our labels.
    cloud.make("network", "/v2.0/networks", "network", name="shop-backend-abcdefghjk", description="encamp: shop")
    cloud.make("volumev3", "/volumes", "volume", name="shop-data-abcdefghjk", size=1, metadata={"encamp.env": "shop"})
    cloud.make("compute", "/os-keypairs", "keypair", name="shop-key-abcdefghjk")
    before = cloud.everything()

    shutil.copytree(ROOT / "examples/openstack", lab.folder, dirs_exist_ok=True)
    lab.configure()
    status = lab.json("up", "--var", "image=blank", "--var", "size=small")
    [web], [ip] = status["machines"], cloud.all("floatingips")
    [port] = cloud.ports(web["id"])
    [data] = [volume for volume in cloud.all("volumes") if volume["attachments"]]
    assert (web["address"], ip["port_id"], ip["fixed_ip_address"]) == (
        ip["floating_ip_address"],
        port["id"],
        "10.10.0.50",
    )
    assert re.fullmatch(f"/dev/disk/by-id/.*{data['id'][:20]}.*", status["outputs"]["disk"])
    assert status["outputs"]["notice"] == "Kept for the standby machines.\n"
    assert status["outputs"]["standby"][0].startswith("10.10.0.")
    assert len(port["security_groups"]) == 2  # `web` and the project's default
    assert lab.json("plan")["changes"] == []

    file = yaml.safe_load((lab.folder / "encamp.yaml").read_text())
    file["networks"]["second"] = {"cidr": "10.20.0.0/24", "openstack": {"ipv6_cidr": "fd00:20::/64"}}
    file["security_groups"]["web"]["allow"] = [
        22,
        {"port": 8000, "to": 8100, "from": "10.0.0.0/8"},
        {"protocol": "icmp"},
    ]
    file["volumes"]["data"]["size"] = "2GiB"
    machine = file["machines"]["web"]
    machine |= {"networks": [*machine["networks"], "second"], "volumes": [{"size": "1GiB"}], "public_ip": False}
    file["outputs"] = {name: f"${{machines.web.{name}}}" for name in ("addresses", "ipv6_addresses", "devices")}
    lab.write(yaml.safe_dump(file))
    status = lab.json("up")
    assert [(each["id"], each["address"]) for each in status["machines"]] == [(web["id"], "10.10.0.50")]
    [second] = [each for each in cloud.ports(web["id"]) if each["id"] != port["id"]]
    ipv4, ipv6 = sorted(fixed["ip_address"] for fixed in second["fixed_ips"])
    assert status["outputs"]["addresses"] == {"backend": "10.10.0.50", "second": ipv4}
    assert status["outputs"]["ipv6_addresses"] == {"second": ipv6}
    assert list(status["outputs"]["devices"]) == ["disk1"]
    assert sorted(second["security_groups"]) == sorted(port["security_groups"])
    rules = cloud.named("security_groups", "shop-web")["security_group_rules"]
    assert {(rule["protocol"], rule["port_range_max"]) for rule in rules if rule["direction"] == "ingress"} == {
        ("tcp", 22), ("tcp", 8100), ("icmp", None)
    }  # fmt: skip
    assert cloud.all("floatingips") == []
    assert [router["external_gateway_info"] for router in cloud.all("routers")] == [None]  # the one for IPv6
    assert [(each["size"], each["status"]) for each in cloud.all("volumes") if each["id"] == data["id"]] == [
        (2, "available")
    ]

    lab.run("stop")
    assert cloud.server(web["id"])["status"] == "SHUTOFF"
    lab.run("start")
    assert cloud.server(web["id"])["status"] == "ACTIVE"

    machine["networks"].pop()
    lab.write(yaml.safe_dump(file))
    assert lab.json("up")["outputs"]["addresses"] == {"backend": "10.10.0.50"}
    assert [each["id"] for each in cloud.ports(web["id"])] == [port["id"]]

    lab.run("down")
    assert cloud.everything() == before
