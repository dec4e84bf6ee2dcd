"""What EC2 checks in RunInstances, and what it fills in."""

import base64
import re

from account import REGION, RefusalError
from moto.ec2.models.instance_types import INSTANCE_TYPES


def values(params, pattern):
    return [value for key, value in params.items() if re.fullmatch(pattern, key)]


def check(account, params):
    """Returns the subnet of the first interface."""
    ec2, size = account.ec2, params.get("InstanceType", "m1.small")
    if not (image := ec2.amis.get(params.get("ImageId"))):
        raise RefusalError("InvalidAMIID.NotFound", f"The image id '[{params.get('ImageId')}]' does not exist")
    if size not in INSTANCE_TYPES:
        raise RefusalError("InvalidParameterValue", f"Invalid value '{size}' for InstanceType.")
    if image.architecture not in INSTANCE_TYPES[size]["ProcessorInfo"]["SupportedArchitectures"]:
        raise RefusalError("InvalidParameterValue", "The architecture of the instance type does not match the AMI's.")
    if len(base64.b64decode(params.get("UserData", ""))) > 16384:
        raise RefusalError("InvalidParameterValue", "User data is limited to 16384 bytes")
    if name := params.get("KeyName"):
        if name not in ec2.key_pairs:
            raise RefusalError("InvalidKeyPair.NotFound", f"The key pair '{name}' does not exist")
        if image.platform == "windows" and ec2.key_pairs[name].public_key.startswith("ssh-ed25519"):
            raise RefusalError("Unsupported", "ED25519 key pairs are not supported with Windows AMIs.")
    _fill_disks(params, image)
    return _check_network(ec2, params)


def _check_network(ec2, params):
    interfaces = values(params, r"NetworkInterface\.\d+\.DeviceIndex")
    if interfaces and values(params, r"SecurityGroupId\.\d+"):
        raise RefusalError("InvalidParameterCombination", "Network interfaces exclude instance-level security groups")
    if len(interfaces) > 1 and "true" in values(params, r".*\.AssociatePublicIpAddress"):
        raise RefusalError("InvalidParameterCombination", "A public address needs a single network interface")
    if not (interfaces or "SubnetId" in params):
        zone = params.get("Placement.AvailabilityZone", f"{REGION}b")
        if zone not in ec2.get_default_subnets():
            raise RefusalError("MissingInput", f"No default subnet for availability zone: '{zone}'.")
        params["SubnetId"] = ec2.get_default_subnets()[zone].id
    known = {subnet.id: subnet for zone in ec2.subnets.values() for subnet in zone.values()}
    subnets = [ec2.enis[port].subnet for port in values(params, r".*\.NetworkInterfaceId") if port in ec2.enis]
    for name in values(params, r"(NetworkInterface\.\d+\.)?SubnetId"):
        if name not in known:
            raise RefusalError("InvalidSubnetID.NotFound", f"The subnet ID '{name}' does not exist")
        if int(known[name].available_ip_address_count) < 1:
            raise RefusalError("InsufficientFreeAddressesInSubnet", f"There are not enough free addresses in {name}")
        subnets.append(known[name])
    if len({(subnet.availability_zone, subnet.vpc_id) for subnet in subnets}) != 1:
        raise RefusalError("InvalidParameterValue", "All network interfaces must be in one zone of one VPC")
    for name in values(params, r"(NetworkInterface\.\d+\.)?SecurityGroupId\.\d+"):
        if not (group := ec2.get_security_group_from_id(name)):
            raise RefusalError("InvalidGroup.NotFound", f"The security group '{name}' does not exist")
        if group.vpc_id != subnets[0].vpc_id:
            message = f"Security group {name} and subnet {subnets[0].id} belong to different networks."
            raise RefusalError("InvalidParameter", message)
    return subnets[0]


def _fill_disks(params, image):
    """A mapping for any device but the image's root is one more disk, and leaves the root as the image has it."""
    devices, least = values(params, r"BlockDeviceMapping\.\d+\.DeviceName"), image.ebs_snapshot.volume.size
    if len(set(devices)) < len(devices):
        raise RefusalError("InvalidBlockDeviceMapping", "A device is used in more than one block-device mapping")
    root = f"BlockDeviceMapping.{[*devices, image.root_device_name].index(image.root_device_name) + 1}"
    params[f"{root}.DeviceName"] = image.root_device_name
    params.setdefault(f"{root}.Ebs.DeleteOnTermination", "true")
    if int(params.setdefault(f"{root}.Ebs.VolumeSize", str(least))) < least:
        raise RefusalError("InvalidBlockDeviceMapping", f"The root volume is smaller than its snapshot of {least}GB")


def shortage(account, params, zone):
    """The entry of `capacity` that has no room for this launch."""
    wanted = {"type": params.get("InstanceType"), "zone": zone, "spot": "InstanceMarketOptions.MarketType" in params}
    for limit in account.behaviour.capacity:
        terms = {key: limit[key] for key in wanted.keys() & limit.keys()}.items()
        if terms <= wanted.items() and sum(terms <= _terms(each).items() for each in account.alive()) >= limit["room"]:
            return limit
    return None


def _terms(instance):
    return {"type": instance.instance_type, "zone": instance.availability_zone, "spot": instance.lifecycle == "spot"}
