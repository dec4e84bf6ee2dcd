"""Security groups, a server's membership of one, and the empty group that carries a moved expiry."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

from encamp.provider import (
    Declared,
    Label,
    Lookups,
    Observed,
    PermanentError,
    Phase,
    Query,
    Request,
    Resource,
    Rule,
    SecurityGroup,
)
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.base import (
    LinkSpec,
    NeutronKind,
    ServerLink,
    if_match,
    labels_of,
    ports_of,
    without_none,
)
from encamp.providers.openstack.collection import ApiCollection

_Rule = tuple[str | None, int | None, int | None, str]  # protocol, first port, last port, source
_ANYWHERE = {"IPv4": "0.0.0.0/0", "IPv6": "::/0"}


async def default_groups(api: Api, lookups: Lookups, names: Iterable[str]) -> list[str]:
    return [group["id"] for group in await named(api, lookups, names)]


async def named(api: Api, lookups: Lookups, names: Iterable[str]) -> list[Item]:
    """Finds these groups in our project. An administrator also sees the `default` of every other."""
    scope = {"project_id": await api.project()}
    own = ApiCollection(api.neutron, "security group", "/security-groups", "security_groups", scope)
    return [await lookups.pin("group", name, lambda name: own.require(name, "security_groups")) for name in names]


def admits(rules: Iterable[_Rule], port: int) -> bool:
    """Whether a rule opens this TCP port to a range of addresses, and not just to the members of a group."""
    return any(
        protocol in (None, "tcp", "6") and (first or 1) <= port <= (last or 65535) and "/" in source
        for protocol, first, last, source in rules
    )


class GroupSpec(TypedDict):
    rules: NotRequired[list[list[Any]]]  # each a _Rule. A marker has none


class Group(NeutronKind):
    understands = frozenset({"allow"})
    updatable = frozenset({"rules"})
    noun, path = "security group", "/security-groups"

    def expand(self, declared: Declared[SecurityGroup]) -> Iterable[Resource]:
        rules = [list(_rule(rule)) for rule in declared.settings.allow]
        return [Resource(declared.key, "security_group", GroupSpec(rules=rules))]

    async def resolve(self, request: Request[GroupSpec], lookups: Lookups) -> Mapping[str, Any]:
        return {"needs": {"security groups": 1}}

    async def ours(self, query: Query) -> list[Item]:
        return [item for item in await super().ours(query) if _is_marker(item) == isinstance(self, Marker)]

    def observed(self, item: Item, request: Request[GroupSpec] | None) -> Observed:
        whole = request is None or rules_in(item).keys() == _wanted(request)
        phase, message = (Phase.READY, "") if whole else (Phase.INCOMPLETE, "its rules differ from the file's")
        return Observed(item["id"], phase, labels_of(item), {"managed": True, "name": item["name"]}, message)

    async def create(self, request: Request[GroupSpec]) -> Observed:
        return self.observed(await self.make(request), request)

    async def update_settings(self, request: Request[GroupSpec], observed: Observed) -> Observed | None:
        group = await self.collection.by_id(observed.id)
        if group is None:
            return None
        present, wanted = rules_in(group), _wanted(request)
        new = [_body(rule, observed.id) for rule in wanted - present.keys()]
        if new:
            await self.api.neutron.call("POST", "/security-group-rules", {"security_group_rules": new})
        for rule in present.keys() - wanted:
            await self.api.neutron.try_call("DELETE", f"/security-group-rules/{present[rule]}")
        return self.observed(group, None)

    async def delete(self, observed: Observed) -> None:
        # With no records, only the tag tells that it was we who put it on an external machine.
        tag = _tag(observed.id)
        for port in await self.api.neutron.pages("/ports", "ports", {"tags": tag}):
            if tag in port.get("tags", ()):
                await _leave(self.api, port, observed.id)
        await super().delete(observed)


class Marker(Group):
    """An empty group that carries a moved expiry for stacks, whose tags change only with the whole stack."""

    relabels = False


class MembershipSpec(LinkSpec):
    group: str
    spared: list[str]  # ports


class Membership(ServerLink):
    """A group on each of a server's ports, but for those that the file names as existing already."""

    updatable = frozenset({"spared"})
    setting, missing = "security_groups", "the machine is not in the group {as}"

    async def links(self, requests: list[Request[MembershipSpec]]) -> list[Observed]:
        ports = await ports_of(self.api, {request.spec["server"] for request in requests})
        found = []
        for request in requests:
            inside = [request.spec["group"] in port["security_groups"] for port in _guarded(request, ports)]
            if any(inside):
                found.append(_observed(request, Phase.READY if all(inside) else Phase.INCOMPLETE))
        return found

    async def create(self, request: Request[MembershipSpec]) -> Observed:
        group = request.spec["group"]
        ports = _guarded(request, await ports_of(self.api, [request.spec["server"]]))
        if not ports:
            raise PermanentError(f"no port of the machine can take the group {request.spec['as']}; drop it")
        for port in ports:
            if group not in port["security_groups"]:
                await _set_groups(self.api, port, [*port["security_groups"], group])
            if not request.spec["managed"][0]:
                await self.api.neutron.call("PUT", f"/ports/{port['id']}/tags/{_tag(group)}")
        return _observed(request, Phase.READY)

    async def update(self, request: Request[MembershipSpec], observed: Observed) -> Observed:
        return await self.create(request)

    async def delete(self, observed: Observed) -> None:
        request: Request[MembershipSpec] = observed.raw
        for port in _guarded(request, await ports_of(self.api, [request.spec["server"]])):
            await _leave(self.api, port, request.spec["group"])


def _observed(request: Request[MembershipSpec], phase: Phase) -> Observed:
    return Observed(f"{request.spec['group']}:{request.spec['server']}", phase, request.labels, raw=request)


def _guarded(request: Request[MembershipSpec], ports: Mapping[str, list[Item]]) -> list[Item]:
    spared = request.spec["spared"]
    return [
        port
        for port in ports[request.spec["server"]]
        if port.get("port_security_enabled", True) and port["id"] not in spared
    ]


async def _set_groups(api: Api, port: Item, wanted: list[str]) -> None:
    """Sets a port's groups. Neutron takes only the whole list, so two changes at once must not both pass."""
    body = {"port": {"security_groups": wanted}}
    await api.neutron.try_call("PUT", f"/ports/{port['id']}", body, headers=if_match(port))


async def _leave(api: Api, port: Item, group: str) -> None:
    if group in port["security_groups"]:
        await _set_groups(api, port, [other for other in port["security_groups"] if other != group])
    if _tag(group) in port.get("tags", ()):
        await api.neutron.try_call("DELETE", f"/ports/{port['id']}/tags/{_tag(group)}")


def _tag(group: str) -> str:
    return f"encamp-group-{group}"


def _is_marker(item: Item) -> bool:
    return labels_of(item)[Label.RESOURCE].startswith("markers.")


def _rule(rule: Rule) -> _Rule:
    if rule.protocol == "icmp":
        return ("ipv6-icmp" if ":" in rule.source else "icmp", None, None, rule.source)
    every_port = (rule.port, rule.to) == (1, 65535)  # which Neutron stores as no range at all
    return (rule.protocol, *((None, None) if every_port else (rule.port, rule.to or rule.port)), rule.source)


def _wanted(request: Request[GroupSpec]) -> set[_Rule]:
    return {tuple(rule) for rule in request.spec.get("rules", ())}


def rules_in(group: Item) -> dict[_Rule, str]:
    """The id of each rule for traffic in. Those for traffic out stay as the cloud made them."""
    return {
        (rule["protocol"], rule["port_range_min"], rule["port_range_max"], _source(rule)): rule["id"]
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress"
    }


def _source(rule: Item) -> str:
    return str(rule["remote_ip_prefix"] or rule["remote_group_id"] or _ANYWHERE[rule["ethertype"]])


def _body(rule: _Rule, group: str) -> dict[str, Any]:
    protocol, first, last, source = rule
    return {
        **without_none({"protocol": protocol, "port_range_min": first, "port_range_max": last}),
        "security_group_id": group,
        "direction": "ingress",
        "ethertype": "IPv6" if ":" in source else "IPv4",
        "remote_ip_prefix": source,
    }
