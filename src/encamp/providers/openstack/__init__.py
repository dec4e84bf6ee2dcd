"""Nova servers as machines, with their networks, firewalls, disks and addresses; Heat stacks; booked hypervisors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from encamp.provider import Hypervisor, Kind, Lookups, Provider, Request, Resource
from encamp.providers.openstack import placement, quota, snapshot
from encamp.providers.openstack.api import Api
from encamp.providers.openstack.booking import Aggregate
from encamp.providers.openstack.floating_ip import Association, FloatingIp
from encamp.providers.openstack.hypervisors import Hosts
from encamp.providers.openstack.key_pair import KeyPair
from encamp.providers.openstack.network import NeutronNetwork
from encamp.providers.openstack.options import OpenStackOptions
from encamp.providers.openstack.port import Interface, Port
from encamp.providers.openstack.router import Router
from encamp.providers.openstack.security_group import Group, Marker, Membership
from encamp.providers.openstack.server import Server
from encamp.providers.openstack.server_image import ServerImage
from encamp.providers.openstack.stack import HeatStack
from encamp.providers.openstack.volume import Attachment, CinderVolume, Disk


class OpenStackProvider(Provider):
    Options = OpenStackOptions
    kinds: ClassVar[dict[str, type[Kind[Any]]]] = {
        "marker": Marker,
        "key_pair": KeyPair,
        "network": NeutronNetwork,
        "router": Router,
        "security_group": Group,
        "port": Port,
        "volume": CinderVolume,
        "disk": Disk,
        "floating_ip": FloatingIp,
        "booking": Aggregate,
        "stack": HeatStack,
        # Before the machines, so that a sweep deletes them after: Ceph keeps an image that a server stands on.
        "image": ServerImage,
        "snapshot": snapshot.ServerSnapshot,
        "volume_snapshot": snapshot.VolumeSnapshot,
        "machine": Server,
        "interface": Interface,
        "membership": Membership,
        "attachment": Attachment,
        "association": Association,
    }
    connections = frozenset({"ssh", "winrm"})
    harmless_options = frozenset(
        {"ipv6_cidr", "ipv6_mode", "dns", "router", "type", "availability_zone", "image", "config_drive"}
        | {"metadata", "server_name", "ip_version", "public_to"}
    )
    pace = (0.5, 1.0)

    def __init__(self, options: OpenStackOptions, home: Path) -> None:
        super().__init__(options, home)
        self.api = Api(options, options.cloud)
        self.hosts = Hosts(Api(options, options.admin_cloud) if options.admin_cloud else self.api, options.free_pool)
        self.grace, self.call_timeout = options.listing_lag, options.call_timeout
        self.id_lag = options.listing_lag  # a service stores what it makes before it answers with the id

    @property
    def place(self) -> str:
        return f"{self.options.cloud} {self.options.region}"

    async def cloud_identity(self) -> str:
        # No URL: a project's id is unique, and one cloud has several addresses.
        login = await self.api.identity()
        return f"OpenStack project {login.project}" + (f" in {login.region}" if login.region else "")

    @classmethod
    def risks(cls, declaration: Any, options: Mapping[str, Any]) -> Iterator[str]:
        yield from super().risks(declaration, options)
        # `nova:host-1` forces a host, and so may a reference.
        if {":", "$"} & set(str(options.get("availability_zone"))):
            yield "availability_zone"

    async def diagnose(self) -> str:
        login, version = await self.api.identity(), await self.api.nova.microversion()
        region = f" in {login.region}" if login.region else ""
        return f"OpenStack at {login.url}{region}, project {login.project}, compute API 2.{version}"

    async def admit(self, requests: Sequence[Request], lookups: Lookups) -> Mapping[str, Mapping[str, Any]]:
        await quota.admit(self.api, requests, lookups)
        return placement.choose(requests, self.options.spread)

    def snapshot(self, own: Sequence[Request], kept: Sequence[Request]) -> Iterable[Resource]:
        return snapshot.parts(own)

    async def hypervisors(self) -> Sequence[Hypervisor]:
        return await self.hosts.described()

    async def enrol(self, names: Sequence[str]) -> None:
        await self.hosts.enrol(names)

    async def withdraw(self, names: Sequence[str]) -> None:
        await self.hosts.withdraw(names)

    async def close(self) -> None:
        self.api.close()
        self.hosts.api.close()
