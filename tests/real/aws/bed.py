"""An account on the bed as the SDK sees it, so that no test takes Encamp's word for what exists."""

import asyncio
import functools
import json
import os
import secrets
import textwrap
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import boto3

from encamp.providers.aws import AwsProvider
from encamp.service.service import Service, UpOptions

DEBIAN, OLD_DEBIAN, ARM, STRANGERS, WINDOWS = (f"ami-{each:0>8}" for each in ("3cf127a", "d", "a", "e", "f"))
ZONE_A, ZONE_B, ZONE_C = (f"eu-west-1{letter}" for letter in "abc")
QUICK_PACE = (0.05, 0.2)
_session = functools.cache(boto3.Session)


class QuickAws(AwsProvider):
    """The bed does in a tenth of a second what takes EC2 half a minute."""

    pace = QUICK_PACE


def tags(item):
    return {tag["Key"]: tag["Value"] for tag in item.get("Tags", ())}


class Account:
    def __init__(self):
        assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
        assert os.environ.get("TESTBED_AWS_URL"), "run these with `BEDS=aws make test-real`"
        self.url = os.environ["TESTBED_AWS_URL"]
        assert os.environ.get("AWS_ENDPOINT_URL") == self.url, "these tests use no AWS but the bed"
        self.number = f"{secrets.randbelow(10**12):012}"
        self._seen = 0

    def client(self, service):
        keys = {"aws_access_key_id": self.number, "aws_secret_access_key": "testbed"}
        return _session().client(service, "eu-west-1", endpoint_url=self.url, **keys)

    @functools.cached_property
    def ec2(self):
        return self.client("ec2")

    def behave(self, **behaviour):
        url = f"{self.url}/_testbed/{self.number}"
        with build_opener(ProxyHandler({})).open(url, json.dumps(behaviour).encode()) as answer:
            return json.load(answer)

    def calls(self):
        """Those made since this was last asked."""
        calls, before = self.behave()["calls"], self._seen
        self._seen = len(calls)
        return calls[before:]

    def listed(self, action, key, **given):
        if self.ec2.can_paginate(action):
            return self.ec2.get_paginator(action).paginate(**given).build_full_result()[key]
        return getattr(self.ec2, action)(**given)[key]

    def instances(self):
        reservations = self.listed("describe_instances", "Reservations")
        return [each for one in reservations for each in one["Instances"] if each["State"]["Name"] != "terminated"]

    def machines(self):
        named = {tags(each).get("encamp.resource", "").removeprefix("machines."): each for each in self.instances()}
        assert len(named) == len(self.instances()), "there are twins"
        return named

    def volumes(self):
        return {each["VolumeId"]: each for each in self.listed("describe_volumes", "Volumes")}

    def images(self):
        return [each for each in self.listed("describe_images", "Images") if not each["Public"]]

    def snapshots(self):
        return [each for each in self.listed("describe_snapshots", "Snapshots") if tags(each)]

    def everything(self):
        """The ids of all that an empty account lacks, tagged or not."""
        groups = self.listed("describe_security_groups", "SecurityGroups")
        return sorted(
            [
                *self.volumes(),
                *(each["ImageId"] for each in self.images()),
                *(each["SnapshotId"] for each in self.snapshots()),
                *(each["InstanceId"] for each in self.instances()),
                *(each["GroupId"] for each in groups if each["GroupName"] != "default"),
                *(each["VpcId"] for each in self.listed("describe_vpcs", "Vpcs") if not each["IsDefault"]),
                *(each["SubnetId"] for each in self.listed("describe_subnets", "Subnets") if not each["DefaultForAz"]),
                *(each["InternetGatewayId"] for each in self.listed("describe_internet_gateways", "InternetGateways")),
                *(
                    each["NetworkInterfaceId"]
                    for each in self.listed("describe_network_interfaces", "NetworkInterfaces")
                ),
                *(each["KeyPairId"] for each in self.listed("describe_key_pairs", "KeyPairs")),
                *(each["AllocationId"] for each in self.listed("describe_addresses", "Addresses")),
            ]
        )

    def kinds(self):
        return [name.partition("-")[0] for name in self.everything()]

    def subnet(self, name, cidr, zone, vpc=None):
        vpc = vpc or self.listed("describe_vpcs", "Vpcs")[0]["VpcId"]
        named = [{"ResourceType": "subnet", "Tags": [{"Key": "Name", "Value": name}]}]
        made = self.ec2.create_subnet(VpcId=vpc, CidrBlock=cidr, AvailabilityZone=zone, TagSpecifications=named)
        return made["Subnet"]["SubnetId"]


def file_for(text, **options):
    """Three lines, then the given ones. Keywords are the provider's options."""
    provider = json.dumps({"type": "aws", "listing_lag": "1s", **options})
    defaults = json.dumps({"provider": "ec2", "image": DEBIAN, "ssh": {"key": os.environ["TESTBED_SSH_KEY"]}})
    return f"name: camp\nproviders: {{ec2: {provider}}}\ndefaults: {defaults}\n" + textwrap.dedent(text).lstrip("\n")


class Camp:
    """The service in this process, which saves a second for each command."""

    def __init__(self, folder: Path):
        self.folder, self.events = folder, []
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.service = Service(folder / "camp-state", self.events.append, {"aws": QuickAws})

    def write(self, text, **options):
        (self.folder / "encamp.yaml").write_text(file_for(text, **options))

    def up(self, text=None, variables=None, **options):
        if text:
            self.write(text, **options)
        self.status = self.run(self.service.up(self.folder, UpOptions(variables=variables or {})))
        return {machine.name: machine for machine in self.status.machines}

    def do(self, command, *arguments, **options):
        return self.run(getattr(self.service, command)("camp", *arguments, **options))

    def close(self):
        self.run(self.service.aclose())
        self._runner.close()
