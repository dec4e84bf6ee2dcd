"""Describe calls: only the documented filters, nothing that is too new, and a page at a time."""

import functools
import re
import secrets
from xml.etree.ElementTree import Element, SubElement

import capturing
from account import RefusalError
from botocore.session import Session

_MODEL = Session().get_service_model("ec2")
# By call: where an item has its id, and its state.
_ITEMS = {
    "DescribeInstances": ("instancesSet/item/instanceId", None),
    "DescribeKeyPairs": ("keyName", None),
    "DescribeVpcs": ("vpcId", "state"),
    "DescribeSubnets": ("subnetId", "state"),
    "DescribeRouteTables": ("vpcId", None),
    "DescribeInternetGateways": ("internetGatewayId", None),
    "DescribeSecurityGroups": ("groupId", None),
    "DescribeVolumes": ("volumeId", "status"),
    "DescribeSnapshots": ("snapshotId", "status"),
    "DescribeImages": ("imageId", "imageState"),
    "DescribeAddresses": ("allocationId", None),
}


@functools.cache
def _documented_filters(action):
    """Read from AWS's own API reference, which botocore carries."""
    reference = _MODEL.operation_model(action).input_shape.members["Filters"].documentation
    return {name.partition(":")[0] for name in re.findall(r"<li> <p> <code>([^<]+)</code>", reference)}


def is_one(action):
    return action.startswith("Describe") and "Filters" in _MODEL.operation_model(action).input_shape.members


def describe(account, params, moto):
    action = params["Action"]
    members = _MODEL.operation_model(action).input_shape.members
    for name in (value for key, value in params.items() if re.fullmatch(r"Filter\.\d+\.Name", key)):
        if name.partition(":")[0] not in _documented_filters(action):
            raise RefusalError("InvalidParameterValue", f"The filter '{name}' is invalid")
    if sum(".Value." in key for key in params) > 200:
        raise RefusalError("FilterLimitExceeded", "The maximum number of filter values specified is 200")
    most = int(params.pop("MaxResults", 0))
    if most and not 5 <= most <= members["MaxResults"].metadata.get("max", 1000):
        raise RefusalError("InvalidParameterValue", f"Value ({most}) for parameter maxResults is invalid.")
    if token := params.get("NextToken"):
        if token not in account.pages:
            raise RefusalError("InvalidPaginationToken", "The pagination token is not valid.")
        holder, items = account.pages[token]
    else:
        holder, items = _listed(account, params, moto)
    size = min(most or len(items), account.behaviour.page) if "NextToken" in members else len(items)
    page = Element(f"{action}Response")
    SubElement(page, holder).extend(items[:size])
    if items[size:]:
        token = SubElement(page, "nextToken").text = secrets.token_hex()
        account.pages[token] = (holder, items[size:])
    return page


def _listed(account, params, moto):
    action = params["Action"]
    if action == "DescribeReplaceRootVolumeTasks":  # which moto lacks. Its one filter is the instance
        tasks = [each for each in account.tasks if params.get("Filter.1.Value.1") in (None, each["instanceId"])]
        return "replaceRootVolumeTaskSet", [capturing.as_element("item", each) for each in tasks]
    if action == "DescribeInstances" and "InstanceId.1" not in params:
        params["MaxResults"] = "1000000"
    holder = next(child for child in moto(params) if child.tag not in ("requestId", "nextToken"))
    if action not in _ITEMS:
        return holder.tag, list(holder)
    where, state = _ITEMS[action]
    items = [item for item in holder if item.findtext(where) not in account.hidden]
    if any(value.startswith("tag") for key, value in params.items() if key.endswith(".Name")):
        items = [item for item in items if not item.findtext(where).startswith(tuple(account.behaviour.unlisted))]
    for item in items:
        if state and (passing := account.states.get(item.findtext(where))):
            item.find(state).text = passing
    return holder.tag, items
