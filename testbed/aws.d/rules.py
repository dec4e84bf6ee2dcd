"""The calls that change something, as EC2 documents them. Each rule takes the account, the request and moto."""

import base64
from xml.etree.ElementTree import Element

import launching
from account import RefusalError
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from moto.ec2.models.instances import InstanceState, StateReason

RULES = {}
_NOT_FOUND = {
    "i": "InvalidInstanceID.NotFound",
    "vpc": "InvalidVpcID.NotFound",
    "subnet": "InvalidSubnetID.NotFound",
    "igw": "InvalidInternetGatewayID.NotFound",
    "sg": "InvalidGroup.NotFound",
    "vol": "InvalidVolume.NotFound",
    "snap": "InvalidSnapshot.NotFound",
    "ami": "InvalidAMIID.NotFound",
    "eipalloc": "InvalidAllocationID.NotFound",
}
# By call: where its answer names what it made, and the state in which that starts.
_MAKES = {
    "ImportKeyPair": ("keyName", None),
    "CreateVpc": ("vpc/vpcId", "pending"),
    "CreateSubnet": ("subnet/subnetId", "pending"),
    "CreateInternetGateway": ("internetGateway/internetGatewayId", None),
    "CreateSecurityGroup": ("groupId", None),
    "CreateVolume": ("volumeId", "creating"),
    "CreateSnapshot": ("snapshotId", "pending"),
    "AllocateAddress": ("allocationId", None),
}
_STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}


def rule(function):
    RULES[function.__name__.title().replace("_", "")] = function
    return function


def refuse_the_unknown(account, params):
    """EC2 is eventually consistent: a call may not know what the one before it made."""
    for key, value in params.items():
        if value in account.hidden and not key.startswith(("Filter.", "Tag")) and params["Action"] != "ImportKeyPair":
            code = "InvalidKeyPair.NotFound" if key.startswith("KeyName") else _NOT_FOUND[value.partition("-")[0]]
            raise RefusalError(code, f"The ID '{value}' does not exist")


def plain(account, params, moto):
    answer = moto(params)
    if params["Action"] in _MAKES:
        where, state = _MAKES[params["Action"]]
        account.hide(made := answer.findtext(where))
        if state:
            account.pass_through(made, state)
    return answer


def refuse_if(condition, code, message):
    if condition:
        raise RefusalError(code, message)


def _move(account, instance, through, finish):
    state = instance._state = InstanceState(through, _STATE_CODES[through])
    account.later(account.behaviour.transition, lambda: instance._state is state and finish())


def _end(account, instance, reason=None):
    ec2, interfaces = account.ec2, list(instance.nics.values())
    for address in ec2.addresses:
        if address.eni in interfaces:
            ec2.disassociate_address(association_id=address.association_id)
    instance.terminate()
    for interface in interfaces:
        interface.instance, interface.attachment_id, interface.status = None, None, "available"
    if reason:
        instance.state_reason = StateReason(f"{reason}: EC2 ended it.", reason)


def instances_in(account, params):
    known, wanted = {each.id: each for each in account.ec2.all_instances()}, launching.values(params, r"InstanceId.*")
    missing = ", ".join(name for name in wanted if name not in known)
    refuse_if(missing, "InvalidInstanceID.NotFound", f"The instance IDs '{missing}' do not exist")
    return [known[name] for name in wanted]


@rule
def run_instances(account, params, moto):
    zone = launching.check(account, params).availability_zone
    short = launching.shortage(account, params, zone)
    if short and not short.get("late"):
        message = f"We currently do not have sufficient {params['InstanceType']} capacity in {zone}."
        raise RefusalError("InsufficientInstanceCapacity", message, 500)
    answer = moto({**params, "MinCount": params["MaxCount"]})
    for name in answer.iterfind("instancesSet/item/instanceId"):
        instance = account.ec2.get_instance(name.text)
        account.hide(instance.id)
        if "NetworkInterface.1.DeviceIndex" not in params:
            instance.nics[0].delete_on_termination = True
        if short:
            reason = "Server.InsufficientInstanceCapacity"
            _move(account, instance, "pending", lambda doomed=instance, why=reason: _end(account, doomed, why))
        else:
            _move(account, instance, "pending", instance.reboot)
        account.states[instance.id] = "without a password"
        account.later(3 * account.behaviour.transition, lambda name=instance.id: account.states.pop(name))
    return answer


@rule
def terminate_instances(account, params, moto):
    reason = account.behaviour.reason
    for instance in instances_in(account, params):
        if instance.state not in ("shutting-down", "terminated"):
            _move(account, instance, "shutting-down", lambda doomed=instance: _end(account, doomed, reason))
    return Element("TerminateInstancesResponse")


@rule
def stop_instances(account, params, moto):
    for instance in instances_in(account, params):
        refuse_if(instance.lifecycle == "spot", "UnsupportedOperation", "You can't stop a one-time Spot Instance.")
        refuse_if(instance.state not in ("running", "stopping", "stopped"), "IncorrectInstanceState", "Not running.")
        if instance.state == "running":
            _move(account, instance, "stopping", lambda each=instance: _keeping_address(account, each, each.stop))
    return Element("StopInstancesResponse")


@rule
def start_instances(account, params, moto):
    for instance in instances_in(account, params):
        refuse_if(instance.state not in ("stopped", "pending", "running"), "IncorrectInstanceState", "Not stopped.")
        if instance.state == "stopped":
            _move(account, instance, "pending", lambda each=instance: _keeping_address(account, each, each.start))
    return Element("StartInstancesResponse")


def _keeping_address(account, instance, change):
    change()
    for address in account.ec2.addresses:
        if address.eni and address.eni.instance is instance:
            address.eni.public_ip = address.public_ip


@rule
def get_password_data(account, params, moto):
    answer, [instance] = moto(params), instances_in(account, params)
    data = answer.find("passwordData")
    data.text = ""
    if instance.platform == "windows" and instance.key_name and instance.id not in account.states:
        key = load_ssh_public_key(account.ec2.key_pairs[instance.key_name].material_public)
        data.text = f"\r\n{base64.b64encode(key.encrypt(f'Pw-{instance.id}'.encode(), PKCS1v15())).decode()}\r\n"
    return answer


@rule
def modify_network_interface_attribute(account, params, moto):
    answer = moto(params)
    if groups := launching.values(params, r"SecurityGroupId\.\d+"):
        interface = account.ec2.enis[params["NetworkInterfaceId"]]
        interface._group_set = [account.ec2.get_security_group_from_id(group) for group in groups]
        if interface.instance and interface.device_index == 0:
            interface.instance.security_groups = list(interface._group_set)
    return answer


@rule
def delete_security_group(account, params, moto):
    name = params.get("GroupId")
    used = any(group.id == name for interface in account.ec2.enis.values() for group in interface.group_set)
    refuse_if(used, "DependencyViolation", f"resource {name} has a dependent object")
    return moto(params)


@rule
def delete_key_pair(account, params, moto):
    """moto takes only a name."""
    names = [name for name, pair in account.ec2.key_pairs.items() if pair.id == params.get("KeyPairId")]
    refuse_if(not (names or "KeyName" in params), "InvalidKeyPair.NotFound", "The key pair does not exist")
    return moto({**params, "KeyName": names[0]} if names else params)


@rule
def delete_subnet(account, params, moto):
    name = params["SubnetId"]
    used = any(interface.subnet.id == name for interface in account.ec2.enis.values())
    refuse_if(used, "DependencyViolation", f"The subnet '{name}' has dependencies and cannot be deleted.")
    return moto(params)


@rule
def delete_vpc(account, params, moto):
    ec2, name = account.ec2, params["VpcId"]
    subnets = [subnet for zone in ec2.subnets.values() for subnet in zone.values() if subnet.vpc_id == name]
    groups = [group for group in ec2.groups.get(name, {}).values() if group.name != "default"]
    used = subnets or groups or _has_gateway(account, name)
    refuse_if(used, "DependencyViolation", f"The vpc '{name}' has dependencies and cannot be deleted.")
    return moto(params)


def _has_gateway(account, vpc):
    attached = (gateway.vpc.id for gateway in account.ec2.internet_gateways.values() if gateway.vpc)
    return vpc in attached or getattr(account.ec2.get_default_vpc(), "id", None) == vpc


@rule
def detach_internet_gateway(account, params, moto):
    name = params["VpcId"]
    mapped = any(each.subnet.vpc_id == name and each.public_ip for each in account.ec2.enis.values())
    refuse_if(mapped, "DependencyViolation", f"Network {name} has some mapped public address(es).")
    return moto(params)


@rule
def allocate_address(account, params, moto):
    full = len(account.ec2.addresses) >= account.behaviour.addresses
    refuse_if(full, "AddressLimitExceeded", "The maximum number of addresses has been reached.")
    return plain(account, params, moto)


@rule
def associate_address(account, params, moto):
    if interface := account.ec2.enis.get(params.get("NetworkInterfaceId")):
        vpc, state = interface.subnet.vpc_id, getattr(interface.instance, "state", "running")
        refuse_if(state not in ("running", "stopped"), "IncorrectInstanceState", f"The instance is {state}.")
        refuse_if(not _has_gateway(account, vpc), "Gateway.NotAttached", f"Network {vpc} has no internet gateway")
    return moto(params)


@rule
def release_address(account, params, moto):
    used = any(each.allocation_id == params.get("AllocationId") and each.eni for each in account.ec2.addresses)
    refuse_if(used, "InvalidIPAddress.InUse", "The address is in use.")
    return moto(params)


def _volume(account, params):
    name = params["VolumeId"]
    refuse_if(name not in account.ec2.volumes, "InvalidVolume.NotFound", f"The volume '{name}' does not exist.")
    return account.ec2.volumes[name]


@rule
def attach_volume(account, params, moto):
    volume, [instance], device = _volume(account, params), instances_in(account, params), params["Device"]
    unready = volume.id in account.states or instance.state not in ("running", "stopped")
    refuse_if(unready, "IncorrectState", "The volume is not 'available', or the instance is not 'running'.")
    refuse_if(volume.attachment, "VolumeInUse", f"{volume.id} is already attached to an instance")
    refuse_if(volume.zone.name != instance.availability_zone, "InvalidVolume.ZoneMismatch", "The zones differ.")
    taken = device in instance.block_device_mapping
    refuse_if(taken, "InvalidParameterValue", f"Attachment point {device} is already in use")
    answer, link = moto(params), volume.attachment
    link.status = "attaching"
    account.later(
        account.behaviour.transition, lambda: link.status == "attaching" and setattr(link, "status", "attached")
    )
    return answer


@rule
def detach_volume(account, params, moto):
    volume = _volume(account, params)
    link = volume.attachment
    is_root = link and link.device == link.instance.root_device_name and link.instance.state != "stopped"
    refuse_if(is_root, "IncorrectState", f"Unable to detach root volume '{volume.id}' from a running instance.")
    refuse_if(not link, "IncorrectState", f"Volume '{volume.id}' is in the 'available' state.")
    elsewhere = params.get("InstanceId", link.instance.id) != link.instance.id
    refuse_if(elsewhere, "InvalidAttachment.NotFound", f"The volume {volume.id} is not attached to that instance")
    if account.behaviour.mounted and link.instance.state == "running" and params.get("Force") != "true":
        link.status = "busy"
        return Element("DetachVolumeResponse")
    link.status = "detaching"
    account.later(
        account.behaviour.transition,
        lambda: volume.attachment is link and account.ec2.detach_volume(volume.id, link.instance.id, link.device),
    )
    return Element("DetachVolumeResponse")


@rule
def delete_volume(account, params, moto):
    volume = _volume(account, params)
    refuse_if(volume.attachment, "VolumeInUse", f"Volume {volume.id} is currently attached")
    refuse_if(volume.id in account.states, "IncorrectState", f"The volume is '{account.states.get(volume.id)}'.")
    account.pass_through(volume.id, "deleting")
    account.later(account.behaviour.transition, lambda: account.ec2.delete_volume(volume.id))
    return Element("DeleteVolumeResponse")
