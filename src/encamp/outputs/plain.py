"""OpenSSH's configuration and /etc/hosts."""

from __future__ import annotations

import ipaddress
import shlex
import sys
from collections.abc import Sequence

from encamp.model import Host, Route
from encamp.ssh import openssh


def ssh_config(hosts: Sequence[Host]) -> str:
    blocks = []
    for host in hosts:
        route = host.route
        if route and (route.bridge or route.connection == "ssh"):
            settings = _through_a_gateway(route) if route.bridge else _direct(route)
            lines = [f"Host {' '.join(_names(host))}", *(f"  {name} {value}" for name, value in settings.items())]
            blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _direct(route: Route) -> dict[str, str]:
    return {"HostName": route.address, **openssh.identity(route), **openssh.options(route)}


def _through_a_gateway(route: Route) -> dict[str, str]:
    words = [sys.executable, "-P", "-W", "ignore", "-m", "encamp.ssh.gateway", *route.bridge]
    unchecked = {"StrictHostKeyChecking": "no", "UserKnownHostsFile": "/dev/null", "LogLevel": "ERROR"}
    return {"ProxyCommand": shlex.join(words).replace("%", "%%"), "ProxyUseFdpass": "yes", **unchecked}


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
