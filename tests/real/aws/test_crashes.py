"""`kill -9` at the worst moment: EC2 has done the work, and its answer is on the way."""

import os
import signal
import sys

import pytest

import tests.support
from tests.real.aws.bed import DEBIAN, QUICK_PACE, file_for, tags
from tests.support import eventually

pytestmark = pytest.mark.real
FILE = """
    networks: {backend: {cidr: 10.10.0.0/24}}
    volumes: {data: {size: 1GiB}}
    machines:
      box: {networks: [backend], volumes: [data], public_ip: true, ready: none}
"""
WHOLE = ["eipalloc", "eni", "i", "igw", "key", "sg", "subnet", "vol", "vol", "vpc"]


@pytest.fixture(autouse=True)
def quick_command(tmp_path, monkeypatch):
    """The command line, with the pace of `QuickAws`."""
    launcher = tmp_path / "encamp-quick"
    launcher.write_text(
        f"#!{sys.executable}\nfrom encamp.providers.aws import AwsProvider\nfrom encamp.cli import main\n"
        f"AwsProvider.pace = {QUICK_PACE}\nmain()\n"
    )
    launcher.chmod(0o755)
    monkeypatch.setattr(tests.support, "ENCAMP", str(launcher))


def kill_during(project, account, command, *actions):
    held = account.behave(faults=[{"action": action, "hold": True} for action in actions])["held"]
    process = project.start(*command.split(), start_new_session=True)
    eventually(lambda: process.poll() is not None or account.behave()["held"] == held + len(actions))
    assert process.poll() is None, process.communicate()[1]
    os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in process.communicate()[1]


def test_a_kill_in_every_create_leaves_no_twin_and_kills_in_down_leave_no_leak(project, account):
    project.write(file_for(FILE, listing_lag="3s"))
    account.behave(lag=2.0, transition=0.1)  # so the next command does not find them at first
    kill_during(project, account, "up", "CreateVpc", "AllocateAddress", "ImportKeyPair")
    account.behave(lag=0.1)
    kill_during(project, account, "up", "CreateInternetGateway")
    kill_during(project, account, "up", "CreateSubnet")
    kill_during(project, account, "up", "CreateSecurityGroup", "CreateVolume")
    account.behave(lag=2.0)
    kill_during(project, account, "up", "RunInstances")
    account.behave(lag=0.1)
    kill_during(project, account, "up", "AttachVolume", "AssociateAddress")
    box = project.machines("up")["box"]
    assert account.kinds() == WHOLE
    [instance] = account.instances()
    assert (box["id"], box["address"]) == (instance["InstanceId"], instance["PublicIpAddress"])

    kill_during(project, account, "down", "TerminateInstances")
    kill_during(project, account, "down", "DetachInternetGateway")
    project.run("down")
    assert account.everything() == []


def test_down_after_a_killed_up_waits_for_what_is_not_listed_yet(project, account):
    project.write(file_for("machines: {box: {aws: {key_pair: mine, default_security_group: true}}}", listing_lag="4s"))
    account.ec2.create_key_pair(KeyName="mine")
    account.behave(lag=3.0)
    kill_during(project, account, "up", "RunInstances")
    project.run("down")
    eventually(lambda: account.ec2.describe_instances()["Reservations"])
    assert account.kinds() == ["key"]


def test_gc_and_down_by_id_need_no_state_and_spare_what_is_not_ours(project, camp, account):
    project.write(file_for(FILE))
    camp.up("ttl: 1h\n" + FILE.replace("\n    ", "\n"))
    [ours] = account.instances()
    # The console's "launch more like this" copies the tags.
    copied = [{"ResourceType": "instance", "Tags": ours["Tags"]}]
    made = account.ec2.run_instances(ImageId=DEBIAN, MinCount=1, MaxCount=1, TagSpecifications=copied)
    copy = made["Instances"][0]["InstanceId"]
    before = account.everything()
    assert project.json("gc", "--provider", "ec2", "--yes")["garbage"] == []
    assert account.everything() == before

    labelled = account.listed("describe_tags", "Tags", Filters=[{"Name": "key", "Values": ["encamp.expires"]}])
    expired = [{"Key": "encamp.expires", "Value": "1"}]
    account.ec2.create_tags(Resources=[each["ResourceId"] for each in labelled], Tags=expired)
    account.behave(transition=0.1)
    [garbage] = project.json("gc", "--provider", "ec2", "--yes")["garbage"]
    assert (garbage["name"], len(garbage["resources"])) == ("camp", 8)
    assert (account.kinds(), account.instances()[0]["InstanceId"]) == (["eni", "i", "vol"], copy)

    camp.do("down")
    camp.up()
    assert tags(account.instances()[1])["encamp.id"] == camp.status.id
    project.run("down", "--id", camp.status.id, "--provider", "ec2")
    assert account.kinds() == ["eni", "i", "vol"]
