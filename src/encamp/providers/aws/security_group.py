"""Security groups. Their rules are kept as the file has them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from encamp.provider import Declared, Lookups, Observed, Phase, Request, Resource, Rule, SecurityGroup, TransientError
from encamp.providers.aws import placement
from encamp.providers.aws.api import Item
from encamp.providers.aws.base import TaggedKind, TaggedSpec, tags_of
from encamp.providers.aws.network import Vpc
from encamp.providers.aws.options import TagOptions

_Rule = tuple[str, int, int, str]  # protocol, first port, last port, source
_ITSELF = "itself"
AMONG_MEMBERS = ("-1", -1, -1, _ITSELF)


class GroupSpec(TaggedSpec):
    where: dict[str, str]  # by placement.locator
    rules: list[list[Any]]  # each a _Rule


class Ec2SecurityGroup(TaggedKind):
    understands = frozenset({"allow"})
    Options = TagOptions
    outputs = frozenset({"vpc"})
    updatable = frozenset({"tags", "rules"})
    idempotent = deletes_at_once = True
    resource_type = "security-group"
    listing = ("describe_security_groups", "SecurityGroups")
    id_filter = ("sg-", "group-id")
    name_filter = "group-name"
    not_found = "InvalidGroup.NotFound"

    def expand(self, declared: Declared[SecurityGroup]) -> Iterable[Resource]:
        interfaces = declared.first_user.settings.networks if declared.first_user else ()
        spec: GroupSpec = {
            "where": placement.locator(interfaces, "vpc"),
            "rules": [list(_rule(rule)) for rule in declared.settings.allow],
            "tags": declared.options.tags,
        }
        uses = tuple(f"networks.{first.network}" for first in interfaces[:1] if first.network)
        return [Resource(declared.key, "security_group", spec, uses)]

    async def resolve(self, request: Request[GroupSpec], lookups: Lookups) -> Mapping[str, Any]:
        return {"vpc": await placement.locate(self.provider, lookups, request.spec["where"], "vpc")}

    def observed(self, item: Item, request: Request[GroupSpec] | None) -> Observed:
        rules = _rules_in(item)
        phase = Phase.INCOMPLETE if request and rules != _wanted(request) else Phase.READY
        return Observed(item["GroupId"], phase, tags_of(item), {"vpc": item.get("VpcId")}, raw=rules)

    async def create(self, request: Request[GroupSpec]) -> Observed:
        made = await self.api.try_call(
            "create_security_group",
            ["InvalidGroup.Duplicate"],
            transient=[Vpc.not_found],
            GroupName=f"encamp-{request.name}",  # a name may not start with sg-
            Description="Made by Encamp",
            VpcId=request.resolved["vpc"],
            TagSpecifications=self.tag_specifications(request),
        )
        if made is None:
            raise TransientError("an earlier call has made it")
        outputs = {"vpc": request.resolved["vpc"]}
        return Observed(made["GroupId"], Phase.INCOMPLETE, request.labels, outputs, raw=set())

    async def update_settings(self, request: Request[GroupSpec], observed: Observed) -> Observed | None:
        wanted, certain = _wanted(request), True
        for action, rules in (("authorize", wanted - observed.raw), ("revoke", observed.raw - wanted)):
            if rules:
                answer = await self.api.try_call(
                    f"{action}_security_group_ingress",
                    ["InvalidPermission.Duplicate", "InvalidPermission.NotFound"],  # what we saw was out of date
                    transient=[self.not_found],
                    GroupId=observed.id,
                    IpPermissions=[_permission(rule, observed.id) for rule in sorted(rules)],
                )
                certain = certain and answer is not None
        return Observed(observed.id, Phase.READY, request.labels, observed.outputs, raw=wanted) if certain else None

    async def delete(self, observed: Observed) -> None:
        await self.remove("delete_security_group", GroupId=observed.id)


def _rule(rule: Rule) -> _Rule:
    if rule.protocol == "icmp":
        return ("icmpv6" if ":" in rule.source else "icmp", -1, -1, rule.source)
    return (rule.protocol, rule.port or 0, rule.to or rule.port or 65535, rule.source)


def _wanted(request: Request[GroupSpec]) -> set[_Rule]:
    return {tuple(rule) for rule in request.spec["rules"]}


def _rules_in(group: Item) -> set[_Rule]:
    rules: set[_Rule] = set()
    for entry in group.get("IpPermissions", ()):
        sources = [
            *(each["CidrIp"] for each in entry.get("IpRanges", ())),
            *(each["CidrIpv6"] for each in entry.get("Ipv6Ranges", ())),
            *(each["PrefixListId"] for each in entry.get("PrefixListIds", ())),
            *(each["GroupId"] for each in entry.get("UserIdGroupPairs", ())),
        ]
        ports = (entry["IpProtocol"], entry.get("FromPort", -1), entry.get("ToPort", -1))
        rules.update((*ports, _ITSELF if source == group["GroupId"] else source) for source in sources)
    return rules


def _permission(rule: _Rule, group: str) -> dict[str, Any]:
    protocol, first, last, source = rule
    entry = {"IpProtocol": protocol, **({} if protocol == "-1" else {"FromPort": first, "ToPort": last})}
    if source == _ITSELF or source.startswith("sg-"):
        return {**entry, "UserIdGroupPairs": [{"GroupId": group if source == _ITSELF else source}]}
    if source.startswith("pl-"):
        return {**entry, "PrefixListIds": [{"PrefixListId": source}]}
    if ":" in source:
        return {**entry, "Ipv6Ranges": [{"CidrIpv6": source}]}
    return {**entry, "IpRanges": [{"CidrIp": source}]}
