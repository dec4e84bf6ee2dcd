"""A booking is an aggregate. One of whole hypervisors holds them, and only servers with its hint can reach it.

One of instances or addresses also stands for what is made for those, which has no safe place for labels of its own.
"""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict
from urllib.parse import quote

from encamp.provider import (
    Booking,
    Declared,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    SettingError,
    counted,
    digest,
)
from encamp.providers.openstack import booked_instances, labels
from encamp.providers.openstack.api import Item
from encamp.providers.openstack.base import Expected, OpenStackKind
from encamp.providers.openstack.booked_addresses import Addresses
from encamp.providers.openstack.booked_instances import Instances
from encamp.providers.openstack.hypervisors import BOOKED_BY, BOOKED_ZONE, Hosts, services
from encamp.providers.openstack.server import delete_server

_OWNER = "blazar:owner"  # the project whose servers the scheduler lets in
_TENANT = "filter_tenant_id"  # the same, for instances
_MAKER = "encamp:project"  # the project whose environment it belongs to
_FILLED = "encamp:filled"  # a digest of the instances or addresses that have all been made
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class BookingSpec(TypedDict):
    hosts: list[str]  # or a host for each instance, or the addresses
    size: NotRequired[str | dict[str, int]]  # a flavor's name, or its numbers
    floating_network: NotRequired[str]
    guest: NotRequired[str]  # the project that gets it, if that is not ours
    called: NotRequired[str]  # its name in the cloud, where a guest has been told one


class Aggregate(OpenStackKind):
    understands = frozenset({"where", "size", "cpus", "memory", "disk", "affinity", "floating_network"})
    outputs = frozenset({"reservation", "hosts", "size", "addresses"})
    updatable = frozenset({"hosts"})
    booked = relabels = True

    @property
    def hosts(self) -> Hosts:
        return self.provider.hosts

    def expand(self, declared: Declared[Booking]) -> Iterable[Resource]:
        booking, spec = declared.settings, BookingSpec(hosts=sorted(declared.hosts))
        users, most = len({user.key for user in declared.users}), getattr(booking.count, "max", booking.count)
        if booking.size:
            spec["size"] = booking.size
        elif booking.cpus:
            ram, disk = math.ceil((booking.memory or 0) / 2**20), math.ceil((booking.disk or 0) / 2**30)
            spec["size"] = {"vcpus": booking.cpus, "ram": ram, "disk": disk}
        if "size" in spec and isinstance(most, int) and users > most:
            raise SettingError("count", f"is {most}, and {users} machines name this booking; book as many instances")
        if booking.floating_network:
            spec["floating_network"] = booking.floating_network
            if users:
                fix = f"give it `public_ip: ${{{declared.key}.addresses.0}}`"
                raise SettingError("floating_network", f"no machine can be placed on addresses; {fix}")
        if self.provider.options.guest_project:
            spec["guest"], spec["called"] = self.provider.options.guest_project, declared.name
        return [Resource(declared.key, "booking", spec)]

    async def resolve(self, request: Request[BookingSpec], lookups: Lookups) -> Mapping[str, Any]:
        try:
            listed = await lookups.once("hypervisors", self.hosts.listed)
        except PermanentError as error:
            raise SettingError("", str(error)) from error
        resolved = {"services": sorted(services(listed, request.spec["hosts"]))}
        if "size" not in request.spec:
            return resolved
        # One that grows has its own flavor already, and the one that it copied may be gone.
        size = request.spec["size"]
        held = (each for each in lookups.held if each.key == request.key and each.spec.get("size") == size)
        return {**resolved, "flavor": await self._flavor(next(held, request))}

    async def _flavor(self, request: Request[BookingSpec]) -> Item:
        size = request.resolved.get("flavor") or request.spec["size"]
        return await self.size_for(await self._project(request), size) if isinstance(size, str) else size

    async def _project(self, request: Request[BookingSpec]) -> str:
        return request.spec.get("guest") or await self.api.project()

    async def list_all(self, query: Query, expected: Expected[BookingSpec]) -> Iterable[Observed]:
        aggregates, project = await self.hosts.aggregates(), await self.api.project()
        pools = [each for each in aggregates if each["name"] == self.provider.options.free_pool]
        found, flavors = [], None
        if any("size" in request.spec for request in expected.values()):
            flavors = {each["id"] for each in await Instances(self.hosts).flavors()}
        for aggregate in aggregates:
            if aggregate["metadata"].get(_MAKER, aggregate["metadata"].get(_OWNER, project)) == project:
                request = expected.get(_labels_of(aggregate).get(Label.TOKEN, ""))
                found.append(_observed(aggregate, request, pools[0]["hosts"] if pools else (), flavors))
        return found

    async def observe_by_id(self, request: Request[BookingSpec]) -> Observed | None:
        answer = await self.hosts.api.nova.try_call("GET", f"/os-aggregates/{request.id}")
        return _observed(answer["aggregate"], request) if answer else None

    async def create(self, request: Request[BookingSpec]) -> Observed:
        zone = {"availability_zone": BOOKED_ZONE + request.token} if _is_whole(request.spec) else {}
        body = {"aggregate": {"name": labels.to_text(request.labels), **zone}}
        made = await self.hosts.api.nova.call("POST", "/os-aggregates", body)
        return Observed(str(made["aggregate"]["id"]), Phase.INCOMPLETE, request.labels)

    async def update(self, request: Request[BookingSpec], observed: Observed) -> None:
        spec, project, name = request.spec, await self._project(request), _name(request)
        metadata = {
            **request.labels,
            _MAKER: await self.api.project(),
            **({_OWNER: project} if _is_whole(spec) else {}),
        }
        aggregate = await self.hosts.note({"id": observed.id}, metadata)
        if request.changed == {"labels"}:
            return
        if aggregate["name"] != name:
            await self.hosts.api.nova.call("PUT", f"/os-aggregates/{observed.id}", {"aggregate": {"name": name}})
        if _is_whole(spec):
            await self._move_hosts(aggregate, request.resolved.get("services", aggregate["hosts"]))
            return
        # Noted before anything is made, so that `delete` finds it all by the aggregate alone.
        reservation = _reservation(request)
        own = {"reservation": reservation, _TENANT: project} if "size" in spec else {}
        aggregate = await self.hosts.note(aggregate, {**own, _FILLED: "no"})
        if "size" in spec:
            flavor = dict(await self._flavor(request))
            if "guest" not in spec:
                flavor["extra_specs"] = {**flavor.get("extra_specs", {}), BOOKED_BY: request.token}
            await Instances(self.hosts).fill(aggregate, reservation, project, flavor, spec["hosts"])
        else:
            await Addresses(self.hosts).fill(aggregate, reservation, project, spec["floating_network"], spec["hosts"])
        await self.hosts.note(aggregate, {_FILLED: digest(spec["hosts"])})

    async def _move_hosts(self, aggregate: Item, wanted: Collection[str]) -> None:
        pool = await self.hosts.free_pool()
        for host in wanted:
            await self.hosts.move(host, pool, aggregate)
        for host in sorted(set(aggregate["hosts"]).difference(wanted)):
            # A failed host is let go with what it runs, as nothing can be deleted or moved there.
            servers = await self._servers(aggregate, host) if await self.hosts.is_healthy(host) else []
            if servers:
                running = counted(len(servers), "server")
                raise PermanentError(f"{host} still runs {running}; remove those before its host")
            await self.hosts.move(host, aggregate, pool)

    async def delete(self, observed: Observed) -> None:
        """Gives back all that it holds, and then deletes the aggregate. What is left is asked for again."""
        nova, path = self.hosts.api.nova, f"/os-aggregates/{observed.id}"
        answer = await nova.try_call("GET", path)
        if answer is None:
            return
        aggregate, metadata = answer["aggregate"], answer["aggregate"]["metadata"]
        await Addresses(self.hosts).empty(aggregate)
        if metadata.keys() >= {"reservation", _TENANT, _FILLED}:
            is_empty = await Instances(self.hosts).empty(aggregate, metadata["reservation"], metadata[_TENANT])
        else:
            is_empty = await self._empty_hosts(aggregate)
        if is_empty:
            await nova.try_call("DELETE", path)

    async def _empty_hosts(self, aggregate: Item) -> bool:
        nova, busy = self.hosts.api.nova, False
        for host in aggregate["hosts"]:
            servers = await self._servers(aggregate, host)
            for server in servers:
                if server["OS-EXT-STS:task_state"] != "deleting":
                    await delete_server(nova, server["id"])
            if not servers:
                await self.hosts.move(host, aggregate, await self.hosts.free_pool())
            busy = busy or bool(servers)
        return not busy

    async def _servers(self, aggregate: Item, host: str) -> list[Item]:
        """The booking's servers on a host: its project's, made since it began. Nova may ignore the filter."""
        project = aggregate["metadata"].get(_OWNER)
        listed = await self.hosts.api.nova.pages("/servers/detail", "servers", {"all_tenants": 1, "host": host})
        return [
            server
            for server in listed
            if (server.get("OS-EXT-SRV-ATTR:host"), server["tenant_id"]) == (host, project)
            and server["created"][:19] >= aggregate["created_at"][:19]
        ]

    # What the pool asks before it books.

    async def sizes(self) -> Mapping[str, Sequence[int]]:
        flavors = [each for each in await Instances(self.hosts).flavors() if not booked_instances.uncounted(each)]
        return {each[key]: booked_instances.shape_of(each) for key in ("id", "name") for each in flavors}

    async def size_for(self, project: str, name: str) -> Item:
        return await Instances(self.hosts).source(project, name)

    async def subnet_of(self, network: str, address: str) -> str | None:
        return await Addresses(self.hosts).subnet_of(network, address)

    async def project_id(self, name: str) -> str:
        keystone = self.hosts.api.keystone
        if await keystone.try_call("GET", f"/projects/{quote(name, safe='')}"):
            return name
        found = (await keystone.call("GET", "/projects", query={"name": name}))["projects"]
        if len(found) != 1:
            raise SettingError("", f"there is {'more than one' if found else 'no'} project {name!r}; give its id")
        return str(found[0]["id"])


def _labels_of(aggregate: Item) -> dict[str, str]:
    # The create call takes only a name, which holds the labels until the first update moves them.
    return labels.among(aggregate["metadata"]) or labels.from_text(aggregate["name"])


def _is_whole(spec: BookingSpec) -> bool:
    return "size" not in spec and "floating_network" not in spec


def _name(request: Request[BookingSpec]) -> str:
    return request.spec.get("called", request.name)


def _reservation(request: Request[BookingSpec]) -> str:
    """The id of its flavor, and in its addresses' tags."""
    given = _UUID.match(_name(request))
    return given[0] if given else str(uuid.uuid5(uuid.NAMESPACE_OID, request.token))


def _observed(
    aggregate: Item,
    request: Request[BookingSpec] | None,
    free_hosts: Iterable[str] = (),
    flavors: Collection[str] | None = None,
) -> Observed:
    if request is None:
        return Observed(str(aggregate["id"]), Phase.READY, _labels_of(aggregate))
    spec, held = request.spec, set(aggregate["hosts"])
    is_complete = aggregate["name"] == _name(request) and held == set(request.resolved.get("services", held))
    if _is_whole(spec):
        outputs = {"reservation": aggregate["name"], "hosts": spec["hosts"]}
        is_complete &= held.isdisjoint(free_hosts)
    else:
        reservation = aggregate["metadata"].get("reservation") or _reservation(request)
        outputs = {"reservation": reservation, "addresses": spec["hosts"]}
        is_complete &= aggregate["metadata"].get(_FILLED) == digest(spec["hosts"])
        if "size" in spec:
            outputs = {"reservation": reservation, "size": reservation, "hosts": sorted(set(spec["hosts"]))}
            is_complete &= flavors is None or reservation in flavors
    phase = Phase.READY if is_complete else Phase.INCOMPLETE
    return Observed(str(aggregate["id"]), phase, _labels_of(aggregate), outputs)
