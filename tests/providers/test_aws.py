"""The AWS provider with its real SDK, against written-down answers. tests/real/aws has whole environments."""

import base64
import dataclasses
import functools
from urllib.parse import parse_qsl

import pytest
from botocore import session as sdk_session
from botocore.loaders import Loader

from encamp.provider import NoCapacityError, Observed, PermanentError, Phase, Query, SettingError, TransientError
from encamp.providers.aws import AwsProvider, placement
from encamp.providers.aws.options import AwsOptions
from encamp.spec.blueprint import compile_manifest
from tests.providers.support import LABELS, TOKEN, Lookups, closed_port, request_for

HEAD = "providers: {ec2: {type: aws, region: eu-west-1}}\ndefaults: {provider: ec2, image: ami-1}\n"
IMAGE = {"id": "ami-1", "root_device": "/dev/xvda", "disks": ["/dev/xvda"], "sizes": {"/dev/xvda": 8}, "user": "admin"}
MACHINE = request_for("machine", {"password": False, "networks": []}, {"subnets": [], "image": IMAGE}, id="i-1")
LINK = request_for("attachment", {"volume": "vol-1", "machine": "i-1"})
_shared_loader = functools.cache(Loader)


@pytest.fixture
def connect(canned, monkeypatch, tmp_path, run):
    for variable in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "test")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(sdk_session, "create_loader", lambda _: _shared_loader())  # EC2's model is slow to read
    canned.answer("GetCallerIdentity", xml(GetCallerIdentityResult={"Account": "111"}))
    made = []

    def connect(**options):
        made.append(AwsProvider(AwsOptions(**{"region": "eu-west-1", "endpoint": canned.url, **options}), tmp_path))
        return made[-1]

    yield connect
    for provider in made:
        run(provider.close())


@pytest.fixture(autouse=True)
def _a_key_that_ec2_takes(folder):
    folder.compiled = lambda manifest: compile_manifest(manifest, folder.catalog, lambda path, rsa: "ssh-ed25519 AAAA")


@pytest.fixture
def kinds(connect):
    provider = connect()
    return {name: kind(provider) for name, kind in provider.kinds.items()}


def xml(**fields):
    def written(value):
        if isinstance(value, dict):
            return "".join(f"<{name}>{written(each)}</{name}>" for name, each in value.items())
        return "".join(written({"item": each}) for each in value) if isinstance(value, list) else str(value)

    return written({"Response": fields})


def refusal(code, message="It says why."):
    return xml(Errors={"Error": {"Code": code, "Message": message}})


def instances(state="running", reason=None, **more):
    instance = {
        "instanceId": "i-1",
        "instanceState": {"name": state},
        "clientToken": TOKEN,
        "tagSet": [{"key": key, "value": value} for key, value in LABELS.items()],
        "placement": {"availabilityZone": "eu-west-1a"},
        "instanceType": "t3.micro",
        "imageId": "ami-1",
        "privateIpAddress": "10.0.0.5",
        **({"stateReason": {"code": reason, "message": reason}} if reason else {}),
        **more,
    }
    return xml(reservationSet=[{"ownerId": "111", "instancesSet": [instance]}])


def sent(canned, action):
    return [dict(parse_qsl(call.body)) for call in canned.seen(f"Action={action}&")]


@pytest.mark.parametrize(
    ("status", "body", "kind", "refused", "words"),
    [
        (500, refusal("InsufficientInstanceCapacity"), NoCapacityError, None, "It says why"),
        (400, refusal("VcpuLimitExceeded"), NoCapacityError, None, "VcpuLimitExceeded"),
        (400, refusal("Unsupported", "Not in your Availability Zone."), NoCapacityError, None, "Availability Zone"),
        (400, refusal("Unsupported"), PermanentError, None, "Unsupported: It says why"),
        (503, refusal("RequestLimitExceeded"), TransientError, True, "RequestLimitExceeded"),
        (400, refusal("RequestExpired"), PermanentError, None, "have expired.*renew them"),
        (400, refusal("AuthFailure.ServiceLinkedRoleCreationNotPermitted"), NoCapacityError, None, "linked-role"),
        (500, refusal("InternalError"), TransientError, False, "InternalError"),
        (502, "<html><body>Bad gateway</body></html>", TransientError, False, "502"),
        (200, "<cut", TransientError, False, "no whole answer"),
        (None, "", TransientError, False, "no whole answer"),
        (401, refusal("AuthFailure"), PermanentError, None, "does not accept the credentials"),
        (403, refusal("UnauthorizedOperation"), PermanentError, None, "allow ec2:CreateVpc in the IAM policy"),
    ],
)
def test_an_error_is_classed_and_is_refused_only_if_nothing_happened(
    kinds, canned, run, status, body, kind, refused, words
):
    canned.answer("CreateVpc", body, status)
    with pytest.raises(kind, match=words) as caught:
        run(kinds["vpc"].create(request_for("vpc", {"cidr": "10.0.0.0/16"})))
    assert getattr(caught.value, "refused", None) == refused
    assert len(sent(canned, "CreateVpc")) == 1, "the SDK must not repeat a create by itself"


def test_a_refused_connection_did_nothing(connect, run):
    with pytest.raises(TransientError, match="cannot reach AWS") as caught:
        run(connect(endpoint=f"http://127.0.0.1:{closed_port()}").diagnose())
    assert caught.value.refused


def test_the_identity_is_the_account_and_region_and_no_endpoint_of_aws_itself(connect, canned, run):
    assert run(connect().cloud_identity()) == f"AWS account 111 in eu-west-1 at {canned.url}"
    fips = connect(region="us-east-1", endpoint="https://ec2-fips.us-east-1.amazonaws.com")
    fips.api.known_account = "111"  # so it makes no call
    assert run(fips.cloud_identity()) == "AWS account 111 in us-east-1"


def test_a_machine_is_launched_in_one_call_with_its_token_and_labels(folder, kinds, canned, run):
    settings = "user_data: hello, volumes: [{size: 1500MiB}], aws: {spot: true, default_security_group: true}"
    spec = {**folder.spec(HEAD + f"machines: {{a: {{{settings}}}}}"), "key_name": "pair"}
    canned.answer("RunInstances", xml(instancesSet=[{"instanceId": "i-1"}]))
    made = run(kinds["machine"].create(dataclasses.replace(MACHINE, spec=spec)))
    [call] = sent(canned, "RunInstances")

    assert (made.id, made.phase) == ("i-1", Phase.PENDING)
    assert base64.b64decode(call["UserData"]) == b"hello"
    assert call.items() >= {
        ("ClientToken", TOKEN),
        ("InstanceType", "t3.micro"),
        ("MetadataOptions.HttpTokens", "required"),
        ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time"),
        ("BlockDeviceMapping.1.Ebs.DeleteOnTermination", "true"),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "8"),
        ("BlockDeviceMapping.2.Ebs.VolumeSize", "2"),
    }
    keys = [name for name in call if name.startswith("TagSpecification.1.") and name.endswith(".Key")]
    assert {call[key]: call[key.replace(".Key", ".Value")] for key in keys} == {**LABELS, "Name": MACHINE.name}


@pytest.mark.parametrize(
    ("state", "reason", "phase", "error"),
    [
        ("pending", None, Phase.PENDING, None),
        ("running", None, Phase.READY, None),
        ("stopped", "Client.UserInitiatedShutdown", Phase.STOPPED, None),
        ("shutting-down", None, Phase.DELETING, None),
        ("terminated", "Client.UserInitiatedShutdown", None, None),
        ("terminated", "Server.InternalError", Phase.FAILED, None),
        ("terminated", "Server.SpotInstanceTermination", Phase.FAILED, NoCapacityError),
    ],
)
def test_an_instance_reads_the_same_in_a_listing_and_by_id(kinds, canned, run, state, reason, phase, error):
    canned.answer("DescribeInstances", instances(state, reason))
    for found in (
        run(kinds["machine"].observe(Query(LABELS, [MACHINE]))),
        run(kinds["machine"].observe_many_by_id([MACHINE])),
    ):
        expected = [(phase, error, phase == Phase.FAILED)] if phase else []
        assert [(each.phase, each.error and type(each.error), each.lost) for each in found] == expected


def test_an_instance_whose_tags_were_stripped_still_answers_by_id(kinds, canned, run):
    canned.answer("DescribeInstances", instances(tagSet=[]))
    [found] = run(kinds["machine"].observe_many_by_id([MACHINE]))
    assert (found.id, found.labels, found.outputs["user"]) == ("i-1", {}, "admin")
    [call] = sent(canned, "DescribeInstances")
    assert (call["Filter.1.Name"], call["Filter.1.Value.1"], call.get("Filter.2.Name")) == ("instance-id", "i-1", None)


def test_somebody_elses_copy_of_the_tags_is_not_ours(kinds, canned, run):
    canned.answer("DescribeInstances", instances(clientToken="theirs"))
    assert [each.labels for each in run(kinds["machine"].observe(Query(LABELS)))] == [{}]


@pytest.mark.parametrize("name", [name for name in AwsProvider.kinds if name not in ("attachment", "association")])
def test_each_kind_is_deleted_by_its_id_alone_and_gone_is_a_success(kinds, canned, run, name):
    canned.answer("Action=", refusal(kinds[name].not_found), 400)
    canned.answer("Action=DescribeSnapshots", "<Response/>")  # an image's, which go with it
    run(kinds[name].delete(Observed("the-id", Phase.READY, LABELS)))
    assert len(canned.seen("Action=(Delete|Deregister|Release|Terminate).*=the-id")) == 1
    assert len(canned.calls) == (2 if name == "image" else 1)


def test_a_busy_volume_is_forced_only_when_the_engine_asks(kinds, canned, run):
    volume = {"volumeId": "vol-1", "attachmentSet": [{"instanceId": "i-1", "status": "busy"}]}
    canned.answer("DescribeVolumes", xml(volumeSet=[volume]))
    canned.answer("DetachVolume", xml())
    [link] = run(kinds["attachment"].observe(Query({}, [LINK])))
    assert (link.phase, "unmount it first" in link.message) == (Phase.READY, True)
    run(kinds["attachment"].delete(link))
    run(kinds["attachment"].force_detach(link))
    assert [call["Force"] for call in sent(canned, "DetachVolume")] == ["false", "true"]


def test_an_image_is_the_newest_of_trusted_owners_and_must_suit_the_size(folder, kinds, canned, run):
    def image(name, year, architecture="x86_64"):
        return {
            "imageId": name,
            "name": "debian-12",
            "creationDate": year,
            "architecture": architecture,
            "imageState": "available",
        }

    def check(name):
        spec = folder.spec(HEAD + f"machines: {{a: {{image: {name}}}}}")
        return run(kinds["machine"].check(request_for("machine", spec), Lookups()))

    size = {"processorInfo": {"supportedArchitectures": ["x86_64"]}}
    canned.answer("DescribeInstanceTypes", xml(instanceTypeSet=[size]))
    canned.answer("DescribeVpcs", xml(vpcSet=[{"vpcId": "vpc-1"}]))
    canned.answer("DescribeImages", xml(imagesSet=[image("ami-b", 2026), image("ami-a", 2025)]))
    found = check("debian-*")["image"]
    assert (found["id"], found["user"]) == ("ami-b", "admin")
    assert [sent(canned, "DescribeImages")[0][f"Owner.{number}"] for number in (1, 2)] == ["self", "amazon"]
    canned.answer("DescribeImages", xml(imagesSet=[image("ami-c", 2026, "arm64")]))
    with pytest.raises(SettingError, match="the image is for arm64"):
        check("ami-c")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("machines: {a: {volumes: [{size: 1G, mount: /srv}], external: true}}", "`mount` needs"),
        ("machines: {a: {aws: {key_pair: k}}}", "needs that pair's private key"),
        ("machines: {a: {aws: {auto_public_ip: true}}}", "needs exactly one network"),
        ("machines: {a: {aws: {tags: {encamp.id: x}}}}", "is reserved"),
        ("networks: {n: {cidr: 10.0.0.0/8}}", "from /16 to /28"),
        ("volumes: {v: {}}", "needs one, such as 10GiB"),
    ],
)
def test_an_impossible_setting_is_refused_from_the_file_alone(folder, entry, words):
    assert words in folder.problem(HEAD + entry).message


@pytest.mark.parametrize(
    ("free", "spread", "placed"),
    [((9, 9), "always", "abab"), ((4, 3), "if-needed", "aaaa"), ((2, 2), "if-needed", "abab"), ((3, 3), "never", None)],
)
def test_a_group_is_spread_over_its_subnets_as_asked(free, spread, placed):
    subnets = [[{"id": name, "name": name, "zone": name, "free": left} for name, left in zip("ab", free, strict=True)]]
    requests = [dataclasses.replace(MACHINE, key=str(n), id=None, resolved={"subnets": subnets}) for n in range(4)]
    if placed is None:
        with pytest.raises(NoCapacityError, match="too few free addresses in a, b"):
            placement.spread(requests, spread)
    else:
        assert "".join(each["subnets"][0][0]["id"] for each in placement.spread(requests, spread).values()) == placed
