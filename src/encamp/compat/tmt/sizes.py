"""The sizes that a cloud offers."""

from __future__ import annotations

from contextlib import aclosing
from typing import Any

from encamp.compat.tmt.hardware import Size
from encamp.errors import InputError
from encamp.records import Origin
from encamp.service.service import Service
from encamp.spec.manifest import Manifest
from encamp.spec.sites import Sites
from encamp.spec.validation import Checker

# Ordinary families. Among all of EC2's types, the smallest that fits might be a Mac or carry a GPU.
_EC2_FAMILIES = ("t3", "c6i", "m6i", "r6i", "t4g", "c6g", "m6g", "r6g")


async def _flavors(api: Any) -> list[Size]:
    flavors = await api.nova.pages("/flavors/detail", "flavors", {})
    # One with no disk boots only from a volume.
    usable = [each for each in flavors if each["disk"]] or flavors
    return [Size(each["ram"], each["vcpus"], each["disk"], each["name"]) for each in usable]


async def _instance_types(api: Any) -> list[Size]:
    wanted = {"instance-type": [f"{family}.*" for family in _EC2_FAMILIES]}
    found = []
    for each in await api.describe("describe_instance_types", "InstanceTypes", wanted):
        arch = "aarch64" if "arm64" in each["ProcessorInfo"]["SupportedArchitectures"] else "x86_64"
        memory, cpus = each["MemoryInfo"]["SizeInMiB"], each["VCpuInfo"]["DefaultVCpus"]
        found.append(Size(memory, cpus, 0, each["InstanceType"], arch))
    return found


LISTINGS = {"openstack": _flavors, "aws": _instance_types}


async def offered(manifest: Manifest, provider: str) -> list[Size]:
    """The sizes of one of a manifest's providers, whose type is among `LISTINGS`."""
    async with aclosing(Service()) as service:
        checker = Checker(manifest.bundle.directory, manifest.problems)
        sites = Sites(manifest, service.clouds.catalog, checker)
        site_id = sites.id(provider, Origin(""))
        if site_id is None:
            raise InputError(checker.problems)
        site = sites.by_id[site_id]
        cloud: Any = service.clouds.at(site)
        sizes: list[Size] = await cloud.call(lambda: LISTINGS[site.type](cloud.provider.api))
        return sizes
