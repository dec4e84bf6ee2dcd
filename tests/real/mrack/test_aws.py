import base64
import os
import secrets

import boto3
import pytest

from tests.compat.mrack.jobs import STATE, lay_out, metadata_of, stored
from tests.real.mrack.peer import theirs_and_ours
from tests.real.podman.bed import SSHD

pytestmark = pytest.mark.real


@pytest.fixture
def ec2(project):
    """In an account of its own."""
    assert os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"), "these tests use only the bed"
    account = project.environ["AWS_ACCESS_KEY_ID"] = str(10**11 + secrets.randbelow(8 * 10**11))
    client = boto3.client("ec2", aws_access_key_id=account, aws_secret_access_key="unused")
    client.import_key_pair(KeyName="team", PublicKeyMaterial=(project.folder / "key.pub").read_bytes())
    return client


def described(ec2, entry):
    (instance,) = ec2.describe_instances(InstanceIds=[entry["host_id"]])["Reservations"][0]["Instances"]
    tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"] if not tag["Key"].startswith("encamp.")}
    root = instance["BlockDeviceMappings"][0]["Ebs"]
    user_data = ec2.describe_instance_attribute(InstanceId=entry["host_id"], Attribute="userData")
    return {
        **{key: instance.get(key) for key in ("ImageId", "InstanceType", "KeyName", "SubnetId", "InstanceLifecycle")},
        "groups": sorted(group["GroupId"] for group in instance["NetworkInterfaces"][0]["Groups"]),
        "tags": {**tags, "Hostname": tags["Hostname"][:-6]},
        "root": (ec2.describe_volumes(VolumeIds=[root["VolumeId"]])["Volumes"][0]["Size"], root["DeleteOnTermination"]),
        "user_data": base64.b64decode(user_data.get("UserData", {}).get("Value", "")),
    }


def running(ec2):
    found = ec2.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["pending", "running"]}])
    return {instance["InstanceId"] for each in found["Reservations"] for instance in each["Instances"]}


def test_instances_and_files_are_mracks_and_either_set_can_be_destroyed(project, ec2):
    groups = [ec2.create_security_group(GroupName=name, Description=name)["GroupId"] for name in ("one", "two")]
    subnet = ec2.describe_subnets()["Subnets"][1]["SubnetId"]
    aws = {
        "images": {
            "debian-12": "ami-03cf127a",
            "tagged": {"tag": {"name": "os", "value": "debian-12"}},
            "latest": {"ssm": "/testbed/debian-12"},
        },
        "keypair": "team",
        "security_groups": groups[:1],
        "security_group": groups[1],
        "subnet_id": subnet,
        "credentials_file": "unread",
        "profile": "unread",
        "instance_tags": {"suite": "nightly"},
        "options": {"flavor": "t3.micro", "disksize": 16},
        "groups": {"web": {"flavor": "t3.small"}, "large": {"flavor": "t3.large", "disksize": 40}},
        "users": {"default": "admin"},
        "user_data": {"tagged": "#!/bin/sh\necho ${HOME}\n"},
        "resolve_host": False,
    }
    metadata = metadata_of(
        "aws",
        {"name": "a", "group": "other", "delete_volume_on_termination": False},
        {"name": "b", "os": "tagged", "spot": True},
        {"name": "c", "os": "latest", "size": "large"},
    )
    lay_out(project.folder, {"ssh_key_filename": "key", "python": {"default": "python3"}, "aws": aws}, metadata)
    project.environ |= {"MRACK_VM_OWNER": "ci", "MRACK_VM_LIFETIME": "3"}

    theirs, ours = theirs_and_ours(project)
    assert ours == theirs
    mracks, encamps = stored(project.folder, "theirs.json"), stored(project.folder)
    for name in mracks:
        assert described(ec2, encamps[name]) == described(ec2, mracks[name])

    both = running(ec2)
    assert len(both) == 6
    project.run("mrack", "up")
    assert project.run("mrack", "-d", "theirs.json", "up").stderr.count("is up already") == 3
    assert running(ec2) == both
    project.run("mrack", "-d", "theirs.json", "destroy")
    assert running(ec2) == {entry["host_id"] for entry in encamps.values()}
    project.run("mrack", "destroy")
    assert running(ec2) == set()
    assert [pair["KeyName"] for pair in ec2.describe_key_pairs()["KeyPairs"]] == ["team"]


def test_a_job_on_several_providers_is_all_or_nothing_and_so_is_its_conversion(project, ec2):
    subnets = [subnet["SubnetId"] for subnet in ec2.describe_subnets()["Subnets"][:2]]
    aws = {"images": {"default": "ami-03cf127a"}, "keypair": "team", "subnet_ids": subnets, "username": "admin"}
    podman = {"images": {"default": SSHD}, "extra_commands": ["exit 1"], "podman_options": {"-v": "/data", "-p": "80"}}
    others = ({"name": "c", "provider": "podman"}, {"name": "d", "provider": "static", "ip": "192.0.2.4"})
    config = {"ssh_key_filename": "key", "aws": aws, "podman": podman, "static": {}}
    lay_out(project.folder, config, metadata_of("aws", "a", "b", *others))
    assert "Nothing is left" in project.run("mrack", "up", status=1).stderr
    assert running(ec2) == set()
    assert not (project.folder / STATE).exists()

    del podman["extra_commands"]
    lay_out(project.folder, config, metadata_of("aws", "a", "b", *others))
    project.run("mrack", "convert")
    machines = project.machines("up").values()
    assert [machine["status"] for machine in machines] == ["ready"] * 4
    made = [described(ec2, {"host_id": machine["id"]}) for machine in machines if machine["provider"] == "aws"]
    assert made[0]["SubnetId"] == made[1]["SubnetId"] in subnets
    assert [group["GroupName"] for group in ec2.describe_security_groups()["SecurityGroups"]] == ["default"]
