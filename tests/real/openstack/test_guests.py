"""What a guest is given, as far as the control plane shows it."""

import pytest
from keystoneauth1.exceptions import Forbidden

from tests.real.openstack.bed import admin

pytestmark = pytest.mark.real


def test_a_network_with_no_router_names_no_route_until_it_gets_one(lab):
    cloud = lab.cloud
    file = """
        networks: {first: {cidr: 10.1.0.0/24}, second: {cidr: 10.2.0.0/24, openstack: {router: %s}}}
        machines:
          both: {networks: [first, second], ready: none}
          one: {networks: [first], ready: none}
        outputs: {gateway: "${networks.second.gateway}"}
    """

    def gateways():
        return {subnet["cidr"]: subnet["gateway_ip"] for subnet in cloud.all("subnets")}

    lab.declare(file % "false")
    status = lab.json("up")
    assert (gateways(), status["outputs"]["gateway"]) == ({"10.1.0.0/24": "10.1.0.1", "10.2.0.0/24": None}, "10.2.0.1")
    assert all(cloud.server(each["id"])["config_drive"] for each in status["machines"])
    lab.declare(file % "true")
    assert lab.json("up")["machines"] == status["machines"]
    assert gateways()["10.2.0.0/24"] == "10.2.0.1"


def test_check_refuses_what_nova_or_its_groups_would_and_a_failed_login_quotes_the_console(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    flavor = admin().make("compute", "/flavors", "flavor", name=lab.name, vcpus=1, ram=512, disk=0)
    lab.undo.callback(admin(), "compute", "DELETE", f"/flavors/{flavor['id']}")
    with pytest.raises(Forbidden) as caught:
        lab.cloud.boot("theirs", None, flavorRef=flavor["id"])
    assert "Only volume-backed servers are allowed" in caught.value.response.text
    lab.declare(f"""
        networks: {{own: {{}}}}
        security_groups: {{web: {{allow: [443]}}}}
        machines:
          diskless: {{size: {lab.name}}}
          enclosed: {{networks: [own]}}
          shut: {{public_ip: true, security_groups: [web]}}
    """)
    said = lab.run("check", status=2).stderr
    for words in (
        "diskless.size: the flavor has no disk",
        "enclosed.networks: nothing can",
        "shut.security_groups: none",
    ):
        assert words in said

    lab.declare("machines: {box: {user: absent, timeout: 40s}}")
    said = lab.run("up", status=1).stderr
    assert "unless this computer is in one" in said
    assert "check `user`" in said
    assert "Its console ends with:\n  FAKE CONSOLE OUTPUT" in said
    assert said.count("machines.box creating\n") == 1
