"""Snapshots, images and root volume replacement, as EC2 documents them."""

import re
import secrets
from xml.etree.ElementTree import Element, SubElement

from rules import instances_in, refuse_if, rule


def _tags(params, kind):
    """Takes the tags for one type of resource out of a request."""
    stems = [
        key.removesuffix("ResourceType")
        for key, value in params.items()
        if (key[-12:], value) == ("ResourceType", kind)
    ]
    own = {key: params.pop(key) for key in list(params) if key.startswith(tuple(stems))}
    return {value: own[key.removesuffix("Key") + "Value"] for key, value in own.items() if re.search(r"\d\.Key$", key)}


@rule
def create_image(account, params, moto):
    ec2, [instance], name = account.ec2, instances_in(account, params), params["Name"]
    taken = any(image.name == name for image in ec2.amis.values())
    refuse_if(taken, "InvalidAMIName.Duplicate", f"AMI name {name} is already in use")
    tags = _tags(params, "snapshot")
    answer = moto(params)
    image = ec2.amis[answer.findtext("imageId")]
    image.root_device_type, image.root_device_name = "ebs", instance.root_device_name
    image.ebs_snapshot.add_tags(tags)
    account.hide(image.id)
    for name in (image.ebs_snapshot.id, image.id):  # far longer than a listing lags
        account.states[name] = "pending"
        account.later(10 * account.behaviour.lag, lambda name=name: account.states.pop(name))
    return answer


@rule
def deregister_image(account, params, moto):
    image = account.ec2.amis.get(params["ImageId"])
    answer = moto(params)
    if params.get("DeleteAssociatedSnapshots") == "true" and not account.behaviour.keeps_snapshots:
        account.ec2.delete_snapshot(image.ebs_snapshot.id)
    return answer


@rule
def create_replace_root_volume_task(account, params, moto):
    ec2, [instance] = account.ec2, instances_in(account, params)
    refuse_if(instance.state != "running", "IncorrectInstanceState", "The instance is not running.")
    device, snapshot = instance.root_device_name, ec2.get_snapshot(params["SnapshotId"])
    mapping = instance.block_device_mapping[device]
    old, roots = ec2.volumes[mapping.volume_id], account.roots.setdefault(instance.id, set())
    roots.update([old.id, old.snapshot_id])
    is_related = {snapshot.id, snapshot.volume.id} & roots
    refuse_if(not is_related, "InvalidParameterValue", "The snapshot is not of a root volume of this instance.")
    refuse_if(snapshot.id in account.states, "IncorrectState", "The snapshot is not completed.")
    busy = any(each["instanceId"] == instance.id and each["taskState"] == "pending" for each in account.tasks)
    refuse_if(busy, "InvalidParameterValue", "The instance has a replacement task already.")
    name = f"replacevol-{secrets.token_hex(8)}"
    task = {"replaceRootVolumeTaskId": name, "instanceId": instance.id, "taskState": "pending"}
    account.tasks.append(task)

    def finish():
        if account.behaviour.tasks_fail or instance.state != "running":
            task["taskState"] = "failed"
            return
        new = ec2.create_volume(old.size, old.zone.name, snapshot.id, volume_type=old.volume_type)
        ec2.detach_volume(old.id, instance.id, device)
        ec2.attach_volume(new.id, instance.id, device, mapping.delete_on_termination)
        if params.get("DeleteReplacedRootVolume") == "true":
            ec2.delete_volume(old.id)
        task["taskState"] = "succeeded"

    account.later(account.behaviour.transition, finish)
    answer = Element("CreateReplaceRootVolumeTaskResponse")
    answer.append(as_element("replaceRootVolumeTask", task))
    return answer


def as_element(tag, task):
    element = Element(tag)
    for name, value in task.items():
        SubElement(element, name).text = value
    return element
