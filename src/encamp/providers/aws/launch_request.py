"""From a machine's spec to the arguments of RunInstances."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from encamp.provider import Lookups, Request, SettingError, is_pending
from encamp.providers.aws import images, placement, reach, zones
from encamp.providers.aws.instance_spec import InstanceSpec
from encamp.providers.aws.options import MachineOptions

if TYPE_CHECKING:
    from encamp.providers.aws import AwsProvider

_MOST_USER_DATA = 16384  # bytes, before base64


async def resolve(provider: AwsProvider, request: Request[InstanceSpec], lookups: Lookups) -> dict[str, Any]:
    """Checks the machine against EC2, and finds its image and the subnets that each interface may be on."""
    spec = request.spec
    options = MachineOptions.model_construct(**spec["aws"])
    length = len((spec["user_data"] or "").encode())
    if length > _MOST_USER_DATA:
        raise SettingError("user_data", f"is {length} bytes, and EC2 takes {_MOST_USER_DATA}; move some to a playbook")
    reach.check(request, lookups, provider.options.login_from)
    image = None
    if not any(map(is_pending, (spec["image"], spec["size"], *options.image_owners))):
        image = await images.resolve(provider.api, lookups, spec["image"], spec["size"], options.image_owners)
        _check_image(image, spec)
    if options.zone:
        await zones.choose(provider.api, lookups, options.zone)
    if not spec["networks"]:
        await placement.default_vpc(provider, lookups)
    if options.zone and spec["near"] and not is_pending(spec["near"]) and options.zone != spec["near"]:
        raise SettingError("aws.zone", f"its volume is in {spec['near']}, and cannot leave it; use that zone")
    zone, subnets = options.zone or spec["near"], []
    for each in spec["networks"]:
        if "port" in each:
            await placement.locate(provider, lookups, {"port": each["port"]}, "zone")
        subnets.append(await placement.choices(provider, lookups, each["one_of"], zone) if "one_of" in each else [])
    return {"image": image, "subnets": subnets}


def _check_image(image: images.Image, spec: InstanceSpec) -> None:
    if spec["root_size"] and not image["root_device"]:
        raise SettingError("volumes", "this image does not boot from EBS, so its root disk has no size to set")
    if spec["root_size"] and spec["root_size"] < image["root_size"]:
        raise SettingError("volumes", f"this image needs a root disk of at least {image['root_size']}GiB")
    if spec["password"] and not image["windows"]:
        raise SettingError("password", "EC2 generates one only for a Windows image; change `image`")
    if image["windows"] and (spec["ssh"] or "").startswith("ssh-ed25519"):
        fix = "set `connection: winrm` and `password: generated`, or name an RSA key in `ssh.key`"
        raise SettingError("image", f"EC2 takes no Ed25519 key for Windows; {fix}")


def arguments(request: Request[InstanceSpec]) -> dict[str, Any]:
    spec = request.spec
    options = MachineOptions.model_construct(**spec["aws"])
    profile, zone = options.instance_profile, options.zone or spec["near"]
    given = {
        "ClientToken": request.token,
        "MinCount": 1,
        "MaxCount": 1,
        "ImageId": request.resolved["image"]["id"],
        "InstanceType": spec["size"],
        "KeyName": spec["key_name"],
        "UserData": spec["user_data"] or None,
        "BlockDeviceMappings": _disks(spec, request.resolved["image"], options) or None,
        "MetadataOptions": {"HttpTokens": "optional" if options.imdsv1 else "required"},
        "IamInstanceProfile": {"Arn" if profile.startswith("arn:") else "Name": profile} if profile else None,
    }
    if options.spot:
        # One-time: a persistent request would make a new instance after `down`.
        price = {"MaxPrice": f"{options.max_price:f}"} if options.max_price else {}
        terms = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate", **price}
        given["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": terms}
    if spec["networks"]:
        return {**given, "NetworkInterfaces": _interfaces(request, options)}
    groups = spec["security_groups"][0] or None
    return {**given, "SecurityGroupIds": groups, "Placement": zone and {"AvailabilityZone": zone}}


def _disks(spec: InstanceSpec, image: images.Image, options: MachineOptions) -> list[dict[str, Any]]:
    """The image's disks and the machine's own. Each goes with the machine, even where the image says otherwise."""
    disks: dict[str, dict[str, Any]] = {device: {} for device in image["disks"]}
    # EC2 would take the image's sizes by itself, but emulators insist on being told.
    disks.update((device, {"VolumeSize": size}) for device, size in image.get("sizes", {}).items())
    if spec["root_size"] and image["root_device"]:
        disks[image["root_device"]] = {"VolumeSize": spec["root_size"]}
    disks.update((disk["device"], {"VolumeSize": disk["size"], "VolumeType": "gp3"}) for disk in spec["volumes"])
    kept = image["root_device"] if options.keep_root_disk else None
    return [{"DeviceName": name, "Ebs": {**ebs, "DeleteOnTermination": name != kept}} for name, ebs in disks.items()]


def _interfaces(request: Request[InstanceSpec], options: MachineOptions) -> list[dict[str, Any]]:
    interfaces = []
    for index, each in enumerate(request.spec["networks"]):
        if "port" in each:
            interfaces.append({"DeviceIndex": index, "NetworkInterfaceId": each["port"]})
            continue
        given = {
            "DeviceIndex": index,
            "SubnetId": each.get("id") or request.resolved["subnets"][index][0]["id"],
            "Groups": request.spec["security_groups"][index] or None,
            "PrivateIpAddress": each["address"],
            "AssociatePublicIpAddress": options.auto_public_ip,
            "DeleteOnTermination": True,
        }
        interfaces.append({name: value for name, value in given.items() if value is not None})
    return interfaces
