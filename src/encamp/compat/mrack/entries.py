"""From Encamp's machines to the entries of mrack's state file."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import Any

from encamp.compat.mrack.job import Host
from encamp.compat.mrack.state import ACTIVE, Entry
from encamp.model import Host as Machine

_FROM_THE_IMAGE = ("meta_compose_id", "meta_compose_url")


def new(host: Host, request: Mapping[str, Any], environment: Mapping[str, str]) -> Entry:
    """A host's entry. Unless it is static, `locate` adds its id and addresses."""
    entry = {
        "provider": host.provider,
        "name": host.name,
        "group": host.own["group"],
        "operating_system": host.os,
        "status": ACTIVE,
        "username": "root" if host.provider in ("beaker", "podman") else None,
        "rawdata": {"mrack_req": request, "encamp": dict(environment)},
        **dict.fromkeys(("password", "error", "meta_extra")),
    }
    if host.provider == "static":
        return {**entry, "host_id": host.name, "ip_addrs": [str(host.own["ip"])], "error": {}, "rawdata": host.own}
    return entry


def locate(entry: Entry, machine: Machine, facts: Mapping[str, Any]) -> None:
    entry |= {"host_id": machine.id, "ip_addrs": facts.get("all_addresses") or list(machine.addresses.values())}
    if entry["provider"] == "aws":
        entry["ip_addrs"] = list(filter(None, [machine.addresses.get("public"), facts.get("private_address")]))
    elif entry["provider"] == "openstack":
        request = entry["rawdata"]["mrack_req"]
        request["network"] = request["network"] or next(iter(machine.addresses), None)
        image = facts.get("image_properties") or {}
        entry["meta_extra"] = {name: image[name] for name in _FROM_THE_IMAGE if image.get(name)}
    elif entry["provider"] == "beaker" and machine.route:
        entry["ip_addrs"] = [_address_of(machine.route.address)]
        entry["rawdata"]["encamp"]["key"] = machine.route.key
    elif entry["provider"] == "virt" and machine.route:
        entry["username"] = machine.route.user
        entry["rawdata"]["encamp"]["key"] = machine.route.key
    elif machine.route:
        route = machine.route
        entry["meta_extra"] = {"ansible_host": machine.id}
        # What the outputs cannot learn from mrack's files alone.
        published = {} if route.address in entry["ip_addrs"] else {"address": route.address, "port": route.port}
        entry["rawdata"]["encamp"] |= {"key": route.key, **published}


def _address_of(name: str) -> str:
    try:
        return socket.gethostbyname(name)
    except (OSError, ValueError):  # a jump host may know it
        return name
