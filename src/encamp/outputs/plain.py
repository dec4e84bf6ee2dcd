"""OpenSSH's configuration and /etc/hosts."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence

from encamp.model import Host
from encamp.ssh import openssh


def ssh_config(hosts: Sequence[Host]) -> str:
    blocks = []
    for host in hosts:
        route = host.route
        if route and route.connection == "ssh":
            settings = {"HostName": route.address, **openssh.identity(route), **openssh.options(route)}
            lines = [f"Host {' '.join(_names(host))}", *(f"  {name} {value}" for name, value in settings.items())]
            blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def hosts_file(hosts: Sequence[Host]) -> str:
    return "".join(
        f"{host.route.address} {' '.join(reversed(_names(host)))}\n"
        for host in hosts
        if host.route and _is_ip_address(host.route.address)
    )


def _names(host: Host) -> list[str]:
    return list(dict.fromkeys([host.name, host.hostname]))


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
