import base64
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from encamp.errors import InputError, OperationError
from tests.real.aws.bed import ARM, DEBIAN, OLD_DEBIAN, STRANGERS, WINDOWS, ZONE_A, ZONE_B, ZONE_C, tags
from tests.ssh.winrm_server import winrm_server
from tests.support import ROOT

pytestmark = pytest.mark.real
WHOLE = """
    networks:
      front: {cidr: 10.10.0.0/24}
      back: {cidr: 10.10.1.0/24}
    volumes: {data: {size: 10GiB, retain: true, aws: {type: io2, iops: 3000}}}
    security_groups:
      web: {allow: [22, {port: 8000, to: 8100, from: 10.10.0.0/24}]}
      more: {allow: [{protocol: icmp}]}
    machines:
      server:
        size: m5.large
        networks: [front, {network: back, address: 10.10.1.9}]
        volumes: [data, {size: 30GiB, boot: true}, {size: 5GiB}]
        security_groups: [web]
        public_ip: true
        user_data: "#cloud-config\\nfqdn: é"
        aws: {instance_profile: runner, tags: {team: qa, old: "yes"}}
      plain: {aws: {imdsv1: true, keep_root_disk: true}}
"""


def disks(account, instance):
    volumes = account.volumes()
    return {each["DeviceName"]: volumes[each["Ebs"]["VolumeId"]]["Size"] for each in instance["BlockDeviceMappings"]}


def rules(account, instance):
    names = [group["GroupId"] for group in instance["NetworkInterfaces"][0]["Groups"]]
    groups = account.listed("describe_security_groups", "SecurityGroups", GroupIds=names)
    entries = [entry for group in groups for entry in group["IpPermissions"]]
    return {(e["IpProtocol"], e.get("FromPort"), e.get("ToPort"), s["CidrIp"]) for e in entries for s in e["IpRanges"]}


def test_every_setting_reaches_ec2_and_changes_in_place_and_only_what_was_to_stay_is_left(camp, account):
    account.client("iam").create_instance_profile(InstanceProfileName="runner")
    account.behave(lag=0.1, transition=0.1)
    ours = camp.up(WHOLE, tags={"cost": "ci"})
    launches = [call["params"] for call in account.calls() if call["action"] == "RunInstances" and not call["error"]]
    assert len(launches) == 2
    assert all({each["ClientToken"], "encamp.token"} <= set(each.values()) for each in launches)

    server, plain = (account.machines()[name] for name in ("server", "plain"))
    [address] = account.listed("describe_addresses", "Addresses")
    assert (ours["server"].address, ours["server"].user) == (address["PublicIp"], "admin")
    assert ours["server"].addresses == {
        "front": server["PrivateIpAddress"],
        "back": "10.10.1.9",
        "public": address["PublicIp"],
    }
    assert ours["plain"].address == plain["PublicIpAddress"]
    assert disks(account, server) == {"/dev/xvda": 30, "/dev/sdf": 5, "/dev/sdg": 10}
    assert rules(account, server) == {("tcp", 22, 22, "0.0.0.0/0"), ("tcp", 8000, 8100, "10.10.0.0/24")}
    assert rules(account, plain) == {("tcp", 22, 22, "0.0.0.0/0")}
    assert [each["MetadataOptions"]["HttpTokens"] for each in (server, plain)] == ["required", "optional"]
    assert (server["InstanceType"], server["IamInstanceProfile"]["Arn"][-7:]) == ("m5.large", "/runner")
    assert tags(server).items() >= {"team": "qa", "cost": "ci", "encamp.env": "camp"}.items()
    data = account.ec2.describe_instance_attribute(InstanceId=server["InstanceId"], Attribute="userData")
    assert base64.b64decode(data["UserData"]["Value"]).decode() == "#cloud-config\nfqdn: é"
    [pair] = account.listed("describe_key_pairs", "KeyPairs", IncludePublicKey=True)
    assert server["KeyName"] == pair["KeyName"]
    assert Path(f"{os.environ['TESTBED_SSH_KEY']}.pub").read_text().split()[1] in pair["PublicKey"]
    in_vpc = [{"Name": "vpc-id", "Values": [server["VpcId"]]}]
    [table] = account.listed("describe_route_tables", "RouteTables", Filters=in_vpc)
    assert {route["DestinationCidrBlock"]: route["GatewayId"][:3] for route in table["Routes"]}["0.0.0.0/0"] == "igw"

    account.ec2.create_tags(Resources=[server["InstanceId"]], Tags=[{"Key": "audited", "Value": "by another"}])
    changed = WHOLE.replace('qa, old: "yes"', "ops").replace("[22, {port", "[2222, {port")
    camp.up(changed.replace("[web]", "[web, more]").replace("[data, {size: 30", "[{size: 30"), tags={"cost": "ci"})
    now = account.machines()["server"]
    assert now["InstanceId"] == server["InstanceId"]
    assert [tags(now).get(key) for key in ("team", "old", "audited")] == ["ops", None, "by another"]
    assert {rule[:2] for rule in rules(account, now)} == {("tcp", 2222), ("tcp", 8000), ("icmp", -1)}
    assert "/dev/sdg" not in disks(account, now)

    camp.do("stop")
    assert {each["State"]["Name"] for each in account.instances()} == {"stopped"}
    started = {machine.name: machine.address for machine in camp.do("start").machines}
    assert started == {"server": address["PublicIp"], "plain": account.machines()["plain"]["PublicIpAddress"]}

    camp.do("down")
    assert account.kinds() == ["vol", "vol"]
    assert sorted((each["Size"], each["VolumeType"] == "io2") for each in account.volumes().values()) == [
        (10, True),
        (15, False),
    ]


def test_images_go_by_id_name_tag_or_parameter_and_never_to_a_strangers_namesake(camp, account):
    account.ec2.create_tags(Resources=[STRANGERS], Tags=[{"Key": "shared", "Value": "with us"}])
    camp.up(f"""
        machines:
          by-id: {{image: {OLD_DEBIAN}, ready: none}}
          by-name: {{image: debian-12-*, ready: none}}
          by-tag: {{image: "tag:os=debian-12", ready: none}}
          by-parameter: {{image: "ssm:/testbed/debian-12", ready: none}}
          for-arm: {{image: debian-12-*, size: t4g.small, ready: none}}
          by-owner: {{image: debian-12-*, aws: {{image_owners: "999999999999"}}, ready: none}}
          shared: {{image: "tag:shared=with us", ready: none}}
    """)
    assert {name: each["ImageId"] for name, each in account.machines().items()} == {
        **dict.fromkeys(["by-name", "by-tag", "by-parameter"], DEBIAN),
        **dict.fromkeys(["by-owner", "shared"], STRANGERS),
        "by-id": OLD_DEBIAN,
        "for-arm": ARM,
    }


def test_the_windows_password_is_waited_for_and_decrypted_and_kept_out_of_events(camp, account):
    account.behave(transition=0.2)
    camp.write(f"""
        machines:
          ad: {{image: {WINDOWS}, connection: winrm, password: generated, ssh: null,
                volumes: [{{size: 60GiB, boot: true}}]}}
    """)
    # Every address is this host, so this stands in for the machine's WinRM.
    with winrm_server(lambda login: login.startswith("Administrator:Pw-i-"), ("0.0.0.0", 5986)) as (_, actions):
        machine = camp.up()["ad"]
    assert actions == ["Create", "Delete"]
    instance = account.machines()["ad"]
    assert (machine.user, machine.port, disks(account, instance)) == ("Administrator", 5986, {"/dev/sda1": 60})
    assert ("tcp", 5986, 5986, "0.0.0.0/0") in rules(account, instance)
    assert f"ansible_password: Pw-{machine.id}" in Path(camp.status.files["ansible"]).read_text()
    assert "Pw-" not in repr([camp.events, camp.status])


def test_external_resources_are_used_and_only_our_links_to_them_are_undone(camp, account):
    ec2, subnet = account.ec2, account.subnet("lab", "172.31.200.0/24", ZONE_B)
    key = Path(f"{os.environ['TESTBED_SSH_KEY']}.pub").read_bytes()
    ec2.import_key_pair(KeyName="mine", PublicKeyMaterial=key)
    group = ec2.create_security_group(GroupName="shared", Description="theirs")["GroupId"]
    volume = ec2.create_volume(AvailabilityZone=ZONE_B, Size=1)["VolumeId"]
    held = ec2.allocate_address()["PublicIp"]
    port = ec2.create_network_interface(SubnetId=subnet)["NetworkInterface"]
    theirs = ec2.run_instances(ImageId=DEBIAN, MinCount=1, MaxCount=1, Placement={"AvailabilityZone": ZONE_C})
    theirs = theirs["Instances"][0]["InstanceId"]
    before = account.everything()

    ours = camp.up(f"""
        networks: {{lab: {{external: true}}}}
        security_groups: {{shared: {{external: true}}}}
        volumes: {{old: {{external: true, name: {volume}}}, new: {{size: 2GiB}}}}
        machines:
          guest: {{networks: [lab], security_groups: [shared], volumes: [old], public_ip: {held},
                   aws: {{key_pair: mine}}}}
          plugged: {{networks: [{{port: {port["NetworkInterfaceId"]}}}], aws: {{key_pair: mine}}}}
          bare: {{aws: {{key_pair: mine, default_security_group: true}}}}
          theirs: {{external: true, name: {theirs}, user: admin, volumes: [new], public_ip: true}}
    """)
    machines = account.machines()
    guest = machines["guest"]
    assert (guest["SubnetId"], guest["KeyName"], ours["guest"].address) == (subnet, "mine", held)
    assert [each["GroupId"] for each in guest["NetworkInterfaces"][0]["Groups"]] == [group]
    assert [each["GroupName"] for each in machines["bare"]["NetworkInterfaces"][0]["Groups"]] == ["default"]
    assert account.volumes()[volume]["Attachments"][0]["InstanceId"] == guest["InstanceId"]
    assert ours["plugged"].address == port["PrivateIpAddress"]
    assert (disks(account, machines[""])["/dev/sdf"], machines[""]["PublicIpAddress"]) == (2, ours["theirs"].address)

    camp.do("down")
    assert account.everything() == before
    [address] = account.listed("describe_addresses", "Addresses")
    assert not address.get("AssociationId")
    assert account.volumes()[volume]["State"] == "available"

    ec2.associate_address(AllocationId=address["AllocationId"], InstanceId=theirs)
    with pytest.raises(OperationError, match=f"has the Elastic IP {held} already"):
        camp.up(f"machines: {{theirs: {{external: true, name: {theirs}, user: admin, public_ip: true}}}}")
    assert (account.everything(), account.instances()[0]["PublicIpAddress"]) == (before, held)


@pytest.mark.parametrize(
    ("spread", "count", "expected"),
    [("always", 4, {"a": 2, "b": 2}), ("if-needed", 4, {"a": 4}), ("if-needed", 12, {"a": 6, "b": 6})],
)
def test_one_of_chooses_by_free_addresses(camp, account, spread, count, expected):
    names = {account.subnet("a", "172.31.200.0/28", ZONE_A): "a", account.subnet("b", "172.31.201.0/28", ZONE_B): "b"}
    file = f"machines: {{box: {{count: {count}, networks: [{{one_of: [a, b]}}], ready: none}}}}"
    ours = camp.up(file, spread=spread)
    actual = {name: names[each["SubnetId"]] for name, each in account.machines().items()}
    assert Counter(actual.values()) == expected
    if spread == "always":  # an update chooses again, and must not mistake that for where the machine is
        ours = camp.up(file.replace("ready:", "aws: {tags: {a: b}}, ready:"), spread=spread)
    assert {name: "".join(machine.addresses) for name, machine in ours.items()} == actual


@pytest.mark.parametrize(
    "mistakes",
    [
        {
            "{image: ami-0123abcd}": "there is no image ami-0123abcd in this region",
            "{image: debian-12-2099*}": "name its owner in `aws.image_owners`",
            "{image: 'tag:os'}": "write tag:KEY=VALUE",
            "{image: 'ssm:/absent'}": "there is no SSM parameter '/absent'",
            "{size: t3.smal}": "there is no instance type 't3.smal'",
            "{size: t4g.small}": "t4g.small runs arm64",
            "{volumes: [{size: 1GiB, boot: true}]}": "a root disk of at least 15GiB",
            f"{{user_data: {'x' * 16385}}}": "is 16385 bytes",
            "{aws: {zone: eu-west-1x}}": "there is no zone 'eu-west-1x'",
            "{aws: {key_pair: absent}}": "there is no key_pair 'absent'",
            "{public_ip: 192.0.2.1}": "there is no address '192.0.2.1'",
            "{networks: [{one_of: [absent]}]}": "there is no subnet with the id or Name tag 'absent'",
            "{networks: [{port: eni-0abc}]}": "there is no network interface",
            f"{{image: {WINDOWS}}}": "EC2 takes no Ed25519 key for Windows",
            "{connection: winrm, password: generated, ssh: null}": "only for a Windows image",
        },
        {
            "{image: null}": "an AWS machine needs one",
            "{volumes: [{size: 1GiB, mount: srv}]}": "must be an absolute path",
            "{aws: {tags: {'aws:x': y}}}": "is reserved",
            "{aws: {auto_public_ip: true}}": "needs exactly one network",
            "{aws: {spott: true}}": "did you mean 'spot'",
        },
    ],
    ids=["found by asking", "found in the file"],
)
def test_what_cannot_work_is_refused_at_its_line_before_anything_is_made(camp, account, mistakes):
    with pytest.raises(InputError) as refusal:
        camp.up("machines:\n" + "".join(f"  m{number}: {each}\n" for number, each in enumerate(mistakes)))
    said = {problem.line: problem.message for problem in refusal.value.problems}
    for line, expected in enumerate(mistakes.values(), 5):
        assert expected in said.get(line, ""), refusal.value
    assert {call["action"][:3] for call in account.calls()} <= {"Des", "Get"}


def test_the_example_comes_up_behind_its_jump_host(camp, account):
    shutil.copytree(ROOT / "examples" / "aws", camp.folder, dirs_exist_ok=True)
    with (camp.folder / "encamp.yaml").open("a") as file:  # the bed lets no other key in
        file.write(f"defaults: {{ssh: {{key: {os.environ['TESTBED_SSH_KEY']}}}}}\n")
    ours = camp.up(variables={"image": DEBIAN})
    assert camp.status.outputs == {"url": f"https://{ours['server'].address}"}
    assert [each.get("InstanceLifecycle") for _, each in sorted(account.machines().items())] == [None, "spot", "spot"]
    camp.run(camp.service.down("aws-example"))
    assert account.everything() == []
