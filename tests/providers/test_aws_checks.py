"""What `check` makes of an AWS file, the logins that people use, and what a guest is told."""
# ruff: noqa: F811 (fixtures of another file)

import base64
import dataclasses
import json

import pytest
from botocore.utils import generate_login_cache_key

from encamp.provider import Observed, PermanentError, Phase, Query, SettingError, TransientError
from encamp.providers.aws import reach, zones
from tests.providers.support import LABELS, Lookups, request_for
from tests.providers.test_aws import (  # noqa: F401
    HEAD,
    LINK,
    MACHINE,
    _a_key_that_ec2_takes,
    connect,
    instances,
    kinds,
    refusal,
    sent,
    xml,
)

REST = """
networks: {own: {cidr: 10.1.0.0/24}, near: {cidr: 10.1.1.0/24}, far: {cidr: 10.2.0.0/24}, theirs: {external: true}}
security_groups: {ssh: {allow: [22]}, web: {allow: [443]}, given: {external: true}}
machines:
  gate: {networks: own, public_ip: true, security_groups: ssh}
"""


@pytest.mark.parametrize(
    ("machine", "refusal_", "warning"),
    [
        ("networks: own", "nothing can reach its port 22", None),
        ("networks: [own, far], public_ip: true", "several VPCs", None),
        ("networks: far, public_ip: true, security_groups: ssh", "ssh is made in the VPC of the first", None),
        ("security_groups: ssh", "ssh is made in the VPC of the first", None),
        ("security_groups: web", "none of its security groups opens port 22", None),
        ("networks: own, ssh: {jump: gate}, security_groups: web", "none of its security groups opens port 22", None),
        ("networks: own, ssh: {jump: gate}", None, "`login_from` shuts out gate"),
        ("networks: near, ssh: {jump: gate}, security_groups: ssh", None, None),
        ("networks: own, aws: {auto_public_ip: true}", None, None),
        ("networks: own, ready: none", None, None),
        ("networks: theirs, security_groups: [web, given]", None, None),
        ("", None, None),
    ],
)
def test_a_machine_must_be_within_reach(folder, machine, refusal_, warning):
    graph = folder.graph(HEAD + REST + f"  a: {{{machine}}}")
    node, lookups = graph["machines.a"], Lookups(graph)
    request = request_for("machine", node.spec, notes=node.notes)
    if refusal_:
        with pytest.raises(SettingError, match=refusal_):
            reach.check(request, lookups, "0.0.0.0/0")
    else:
        reach.check(request, lookups, "100.1.2.3/32")
        assert [warning in each for each in lookups.warnings] == ([True] if warning else [])


@pytest.fixture
def files(connect, monkeypatch, tmp_path):
    """Takes the keys out of the environment, and gives a function that writes the profiles."""
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config.ini"))

    def write(key, role=""):
        (tmp_path / "keys").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n")
        role = f"role_arn=arn:aws:iam::111:role/ci\nsource_profile=default\n{role}"
        (tmp_path / "config.ini").write_text(f"[profile role]\n{role}")

    return write


def test_expired_keys_are_worth_another_try_only_if_the_file_has_new_ones(files, connect, canned, run):
    files("old")
    api = connect().api
    run(api.account())
    files("new")
    canned.answer("GetCallerIdentity", xml(Error={"Code": "ExpiredToken"}), 403)
    for error in (TransientError, PermanentError):
        with pytest.raises(error):
            run(api.call("get_caller_identity", service="sts"))


def test_the_session_that_aws_login_leaves_is_used(files, connect, canned, run, monkeypatch, tmp_path):
    monkeypatch.setenv("https_proxy", canned.url)  # should it try AWS itself, that ends here too
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))
    session = "arn:aws:iam::111:user/me"
    (tmp_path / "config.ini").write_text(f"[default]\nlogin_session={session}\n")
    keys = {"accessKeyId": "k", "secretAccessKey": "s", "sessionToken": "t", "accountId": "111"}
    token = {"accessToken": {**keys, "expiresAt": "2999-01-01T00:00:00Z"}}
    token |= {"refreshToken": "r", "dpopKey": "d", "clientId": "c"}
    (tmp_path / f"{generate_login_cache_key(session)}.json").write_text(json.dumps(token))
    assert "account 111" in run(connect().cloud_identity())


def test_a_role_is_assumed_at_the_endpoint_and_its_troubles_are_named(files, connect, canned, run, monkeypatch):
    monkeypatch.setenv("https_proxy", canned.url)  # should it try AWS itself, that ends here too
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files("base")
    canned.answer("AssumeRole", xml(Error={"Code": "AccessDenied"}), 403)
    with pytest.raises(PermanentError, match="allow sts:AssumeRole"):
        run(connect(profile="role").cloud_identity())
    keys = {"AccessKeyId": "k", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": "2999-01-01T00:00:00Z"}
    canned.answer("AssumeRole", xml(AssumeRoleResult={"Credentials": keys}))
    assert "account 111" in run(connect(profile="role").cloud_identity())
    files("base", "mfa_serial=arn:aws:iam::111:mfa/me")
    with pytest.raises(PermanentError, match="export-credentials"):
        run(connect(profile="role").cloud_identity())


@pytest.mark.parametrize(
    ("size", "path"), [("t3.micro", "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol1"), ("t2.micro", "/dev/xvdf")]
)
def test_a_disk_has_the_path_that_the_guest_keeps(kinds, canned, run, size, path):
    disks = [{"deviceName": "/dev/sdf", "ebs": {"volumeId": "vol-1"}}]
    canned.answer("DescribeInstances", instances(instanceType=size, blockDeviceMapping=disks))
    links = [{"instanceId": "i-1", "status": "attached", "device": "/dev/sdf"}]
    canned.answer("DescribeVolumes", xml(volumeSet=[{"volumeId": "vol-1", "attachmentSet": links}]))
    own = dataclasses.replace(MACHINE, spec={**MACHINE.spec, "volumes": [{"device": "/dev/sdf"}]})
    [machine] = run(kinds["machine"].observe(Query(LABELS, [own])))
    [link] = run(kinds["attachment"].observe(Query({}, [dataclasses.replace(LINK, key="attachments.my.data@a")])))
    assert (machine.outputs["devices"], link.outputs["devices"]) == ({"disk1": path}, {"my.data": path})


def test_the_console_comes_as_text_also_where_the_latest_is_not_offered(kinds, canned, run):
    canned.answer("GetConsoleOutput", xml(output=base64.b64encode(b"login:").decode()))
    canned.answer("GetConsoleOutput.*Latest", refusal("UnsupportedOperation"), 400)
    assert run(kinds["machine"].console(MACHINE)) == "login:"


@pytest.mark.parametrize(
    ("subnets", "action"), [(["s-1"], "DeleteVpcEndpoints"), (["s-1", "s-2"], "ModifyVpcEndpoint")]
)
def test_guard_duty_leaves_only_the_subnet_that_is_going(kinds, canned, run, subnets, action):
    canned.answer("Action=", xml())
    canned.answer("DeleteSubnet", refusal("DependencyViolation"), 400)
    holder = {"networkInterfaceId": "eni-1", "vpcId": "vpc-1", "interfaceType": "vpc_endpoint", "description": "its"}
    canned.answer("DescribeNetworkInterfaces", xml(networkInterfaceSet=[holder]))
    endpoint = {"vpcEndpointId": "vpce-1", "subnetIdSet": subnets}
    canned.answer("DescribeVpcEndpoints.*GuardDutyManaged", xml(vpcEndpointSet=[endpoint]))
    with pytest.raises(TransientError, match=r"it holds eni-1 \(its\)"):
        run(kinds["network"].delete(Observed("s-1", Phase.READY)))
    assert len(sent(canned, action)) == len(canned.seen("Action=(Delete|Modify)VpcEndpoint")) == 1


def test_the_default_zone_is_an_ordinary_one(connect, canned, run):
    types = {"us-east-1-wl1-bos-wlz-1": "wavelength-zone", "us-east-1a": "availability-zone"}
    listing = [{"zoneName": name, "zoneType": kind} for name, kind in types.items()]
    canned.answer("DescribeAvailabilityZones", xml(availabilityZoneInfo=listing))
    assert run(zones.choose(connect().api, Lookups(), None)) == "us-east-1a"


@pytest.mark.parametrize(
    ("machine", "held", "zone"),
    [("networks: own", None, "b"), ("volumes: v", None, "b"), ("", None, "a"), ("networks: own", "c", "c")],
)
def test_what_names_no_zone_shares_one_that_offers_its_machines_type(folder, connect, canned, run, machine, held, zone):
    canned.answer("DescribeAvailabilityZones", xml(availabilityZoneInfo=[{"zoneName": name} for name in "abc"]))
    canned.answer("Offerings.*p5.large", xml(instanceTypeOfferingSet=[{"location": name} for name in "cb"]))
    rest = "networks: {own: {}, fixed: {aws: {zone: c}}}\nvolumes: {v: {size: 1GiB}}\n"
    graph, lookups = folder.graph(HEAD + rest + f"machines: {{a: {{size: p5.large, {machine}}}}}"), Lookups()
    lookups.held = [request_for("network", {"zone": None}, {"zone": held})] if held else []
    requests = [
        dataclasses.replace(request_for(node.kind, node.spec, notes=node.notes), key=key) for key, node in graph.items()
    ]
    assert run(connect().admit(requests, lookups)) == {"networks.own": {"zone": zone}, "volumes.v": {"zone": zone}}


@pytest.mark.parametrize(("kind", "words"), [("io2", "needs `iops`"), ("st1", "at least 125GiB")])
def test_a_volume_that_ec2_would_refuse_is_refused_first(folder, kinds, run, kind, words):
    spec = folder.spec(HEAD + f"volumes: {{v: {{size: 10GiB, aws: {{type: {kind}}}}}}}", "volumes.v")
    with pytest.raises(SettingError, match=words):
        run(kinds["volume"].check(request_for("volume", spec), Lookups()))
