"""What `check` makes of an OpenStack file, and what that changes in the calls."""
# ruff: noqa: F811 (fixtures of another file)

import dataclasses

import pytest

from encamp.provider import NoCapacityError, Observed, PermanentError, Phase, SettingError
from encamp.providers.openstack import errors
from tests.providers.support import Lookups, request_for
from tests.providers.test_openstack import catalog, connect, kinds, pytestmark  # noqa: F401
from tests.support import ROOT

HEAD = """
defaults: {provider: openstack, image: linux, size: small}
networks: {own: {cidr: 10.1.0.0/24}, out: {openstack: {router: true}}, theirs: {external: true}}
security_groups: {ssh: {allow: [22]}, web: {allow: [443]}, given: {external: true}}
volumes: {root: {size: 1GiB}}
"""
AMONG_MEMBERS = {
    "direction": "ingress",
    **dict.fromkeys(["protocol", "port_range_min", "port_range_max", "remote_ip_prefix"]),
    "remote_group_id": "g1",
    "id": "r1",
}


@pytest.fixture
def check(folder, kinds, canned, run):
    """Checks one resource of a file with this machine. Gives its request, ready to be sent, and the warnings."""

    def check(machine, key="machines.a", image=(), flavor=(), rules=(AMONG_MEMBERS,), file=None, **spec):
        canned.answer("GET .*/images", {"images": [{"id": "i1", "name": "linux", "status": "active", **dict(image)}]})
        small = {"id": "f1", "name": "small", "vcpus": 1, "ram": 512, "disk": 10, **dict(flavor)}
        canned.answer("GET .*/flavors/detail", {"flavors": [small]})
        group = {"id": "g1", "name": "default", "security_group_rules": list(rules)}
        canned.answer("GET .*/security-groups", {"security_groups": [group]})
        graph = folder.graph(file or HEAD + f"machines: {{a: {{{machine}}}}}")
        node, lookups = graph[key], Lookups(graph)
        request = request_for(node.kind, {**node.spec, **spec}, notes=node.notes)
        return dataclasses.replace(request, resolved=run(kinds[node.kind].check(request, lookups))), lookups.warnings

    return check


@pytest.mark.parametrize(
    ("machine", "given", "words"),
    [
        ("networks: own", {}, "nothing can reach its port 22 on own"),
        ("networks: own, public_ip: true, security_groups: web", {}, "none of its security groups opens port 22"),
        ("networks: theirs", {"flavor": {"disk": 0}}, r"add `volumes: \[{size: 20GiB, boot: true}\]`"),
        ("networks: theirs", {"image": {"min_disk": 30}}, "its disk has 10GiB, and the image needs 30"),
        ("networks: theirs", {"image": {"min_ram": 1024}}, "the image needs 1024"),
        ("networks: theirs, volumes: [{size: 5GiB, boot: true}]", {"image": {"min_disk": 30}}, "at least 30GiB"),
    ],
)
def test_what_can_never_work_is_refused(check, machine, given, words):
    with pytest.raises(SettingError, match=words):
        check(machine, **given)


@pytest.mark.parametrize(
    ("machine", "given", "warning"),
    [
        ("networks: own, public_ip: true", {}, None),
        ("networks: own, ssh: {jump: me@bastion}", {}, None),
        ("networks: own, ssh: {options: {ProxyCommand: nc %h %p}}", {}, None),
        ("networks: own, ready: none", {}, None),
        ("networks: [own, theirs], security_groups: ssh", {}, None),
        ("networks: theirs, security_groups: given", {}, None),
        ("networks: theirs", {"rules": [{**AMONG_MEMBERS, "remote_ip_prefix": "10.0.0.0/8"}]}, None),
        ("networks: theirs, security_groups: ssh, volumes: [{size: 5G, boot: true}]", {"flavor": {"disk": 0}}, None),
        ("networks: theirs", {}, "unless this computer is in one"),
        ("networks: out, security_groups: ssh", {}, "few clouds route"),
    ],
)
def test_what_may_work_passes_or_gets_a_warning(check, machine, given, warning):
    assert [warning in each for each in check(machine, **given)[1]] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("jammy-server-cloudimg-amd64", "ubuntu"),
        ("openSUSE-Leap-15.6", "opensuse"),
        ("CentOS-7", "centos"),
        ("CentOS-Stream-9-aarch64", None),
        ("Fedora-CoreOS-40", "core"),
    ],
)
def test_the_user_is_that_of_the_image_in_the_boot_volume(check, canned, name, user):
    canned.answer("GET .*/volumes/v1", {"volume": {"volume_image_metadata": {"image_name": name}}})
    machine = "networks: theirs, volumes: [{volume: root, boot: true}]"
    assert check(machine, volumes={"id": "v1", "zone": ""})[0].resolved["image"]["user"] == user


@pytest.mark.parametrize(("networks", "drive"), [("own", True), ("[own, out]", None), ("[own, theirs]", None)])
def test_a_server_waits_for_its_routers_and_with_none_gets_a_config_drive(
    check, folder, kinds, canned, run, networks, drive
):
    machine = f"networks: {networks}, ready: none"
    canned.answer("POST .*/servers ", {"server": {"id": "s1"}}, 202)
    run(kinds["machine"].create(check(machine)[0]))
    assert canned.seen("POST .*/servers ")[0].json["server"].get("config_drive") == drive
    node = folder.graph(HEAD + f"machines: {{a: {{{machine}}}}}")["machines.a"]
    assert ("routers.out" in node.after, "routers.out" in node.uses) == ("out" in networks, False)


@pytest.mark.parametrize(("networks", "has_gateway"), [("own", True), ("[theirs, own]", False)])
def test_a_second_network_with_no_router_names_no_default_route(check, kinds, canned, run, networks, has_gateway):
    canned.answer("GET .*/subnets", {"subnets": []})
    canned.answer(
        "POST .*/subnets", {"subnet": {"id": "s", "cidr": "10.1.0.0/24", "ip_version": 4, "gateway_ip": None}}
    )
    network = Observed("n1", Phase.INCOMPLETE, raw={"id": "n1", "name": "own"})
    run(kinds["network"].update(check(f"networks: {networks}", "networks.own")[0], network))
    body = canned.seen("POST .*/subnets")[0].json["subnet"]
    pools = None if has_gateway else [{"start": "10.1.0.2", "end": "10.1.0.254"}]
    assert ("gateway_ip" not in body, body.get("allocation_pools")) == (has_gateway, pools)


@pytest.mark.parametrize(
    ("distro", "key", "warnings"),
    [
        ("cirros-0.5.2", "ssh-ed25519", 1),
        ("rhel9-FIPS", "ssh-ed25519", 1),
        ("rhel9-fips", "ssh-rsa", 0),
        ("cirros-0.6.2", "ssh-ed25519", 0),
    ],
)
def test_an_image_that_takes_no_ed25519_key_gets_a_warning(check, distro, key, warnings):
    assert len(check("networks: own, public_ip: true", image={"os_distro": distro}, ssh=f"{key} AAAA")[1]) == warnings


def test_a_server_boots_with_those_of_its_volumes_that_are_free(check, kinds, canned, run):
    canned.answer("GET .*/volumes/", {"volume": {"status": "available"}})
    canned.answer("GET .*/volumes/taken", {"volume": {"status": "in-use"}})
    canned.answer("POST .*/servers ", {"server": {"id": "s1"}}, 202)
    run(kinds["machine"].create(check("networks: own, public_ip: true", data_volumes=["v2", "taken", "v1"])[0]))
    disks = canned.seen("POST .*/servers ")[0].json["server"]["block_device_mapping_v2"]
    assert [(each["uuid"], each["delete_on_termination"]) for each in disks] == [
        ("i1", True),
        ("v2", False),
        ("v1", False),
    ]


def test_a_server_that_stands_takes_a_volume_with_no_look_at_its_image(kinds, run):
    lookups = Lookups()
    lookups.held = [request_for("machine", {"image": "deleted"}, {"flavor": "f1"})]
    request = request_for("machine", {"image": "deleted", "data_volumes": ["v1"]})
    assert run(kinds["machine"].check(request, lookups))["flavor"] == "f1"


@pytest.mark.parametrize(("own", "words"), [([], "2 class:VGPU, and the quota is 1"), ([3], "2 of the quota of 3 are")])
def test_a_unified_limit_is_checked_beforehand(check, connect, canned, run, own, words):
    request, _ = check("networks: own, public_ip: true", flavor={"extra_specs": {"resources:VGPU": "2"}})
    canned.answer("GET .*/nova/v2.1/limits", {"limits": {"absolute": {}}})
    canned.answer("GET .*/quotas/", {"quota": {}})
    vgpu = {"resource_name": "class:VGPU", "region_id": "One"}
    registered = [{**vgpu, "default_limit": 1}, {**vgpu, "region_id": "Two", "default_limit": 9}]
    canned.answer("GET .*/v3/registered_limits", {"registered_limits": registered})
    canned.answer("GET .*/v3/limits", {"limits": [{**vgpu, "resource_limit": limit} for limit in own]})
    canned.answer("GET .*/usages.project_id=p1", {"usages": {"VGPU": 2}})
    with pytest.raises(NoCapacityError, match=words):
        run(connect().admit([request], Lookups()))


def test_a_community_image_is_named_and_not_taken(kinds, canned, run):
    canned.answer("GET .*/images", {"images": []})
    canned.answer("GET .*/images.*community", {"images": [{"id": "i9", "name": "linux", "owner": "p9"}]})
    with pytest.raises(SettingError, match="i9 of the project p9; if you trust it"):
        run(kinds["volume"].check(request_for("volume", {"size": 1, "boot_image": "linux"}), Lookups()))


def test_a_restricted_application_credential_makes_no_stack(kinds, canned, run):
    catalog(canned, {"application_credential": {"id": "a1", "restricted": True}})
    with pytest.raises(SettingError, match="log in by password"):
        run(kinds["stack"].check(request_for("stack"), Lookups()))


def test_a_volume_over_the_size_limit_is_not_asked_for_again():
    said = '{"overLimit": {"message": "Requested volume size 9G is larger than maximum allowed limit 5G."}}'
    assert isinstance(errors.classify("Cinder", 413, said, "0"), PermanentError)


def test_the_manuals_cluster_is_within_reach_and_one_with_its_api_shut_is_refused(check):
    example = (ROOT / "docs/clusters.md").read_text().split("```")[1].removeprefix("yaml").partition("\nmachines:")[0]
    example = example.replace("provider: lab, image: debian-12-kubeadm, size: m1.medium", "networks: own")
    head = HEAD.partition("security_groups")[0]
    for name in ("master-1", "node-1"):
        assert check("", f"machines.k8s-{name}", file=head + example)[1] == []
    with pytest.raises(SettingError, match="opens port 6443"):
        check("", "machines.k8s-master-1", file=head + example.replace(", security_groups: [api]", ""))
