"""The configuration files of the pytest-mh and pytest-multihost test frameworks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from encamp.model import Host, Route
from encamp.outputs.dumping import dump

_CONTAINER = "encamp_container"  # the host variable in which Podman names one that has no sshd


def pytest_mh(hosts: Sequence[Host]) -> str:
    def entry(host: Host, route: Route) -> dict[str, Any]:
        login = {"host": route.address, "port": route.port, "username": route.user, "private_key": route.key}
        if route.connection == "winrm":  # the frameworks reach Windows by SSH
            login = {"host": route.address, "username": route.user, "password": route.password}
        conn = {"type": "ssh", **_given(login)}
        if route.bridge:
            conn = _given({"type": "podman", "container": host.variables[_CONTAINER], "user": route.user})
        return {
            "hostname": host.hostname,
            "os": {"family": "windows" if _is_windows(host, route) else "linux"},
            "role": _role(host),
            "conn": conn,
        }

    reached = [host for host in hosts if _takes_ssh(host) or _CONTAINER in host.variables]
    return dump({"domains": [{"id": name, "hosts": entries} for name, entries in _by_domain(reached, entry).items()]})


def pytest_multihost(hosts: Sequence[Host]) -> str:
    def entry(host: Host, route: Route) -> dict[str, Any]:
        return _given(
            {
                "name": host.hostname,
                "role": _role(host),
                "ip": route.address,
                "external_hostname": route.address,
                "username": route.user,
                "password": route.password,
                "host_type": "windows" if _is_windows(host, route) else None,
            }
        )

    hosts = list(filter(_takes_ssh, hosts))
    key = next((host.route.key for host in hosts if host.route and host.route.key), None)
    domains = [{"name": name, "hosts": entries} for name, entries in _by_domain(hosts, entry).items()]
    return dump(_given({"ssh_key_filename": key, "domains": domains}))


def _by_domain(hosts: Sequence[Host], entry: Callable[[Host, Route], Any]) -> dict[str, list[Any]]:
    domains: dict[str, list[Any]] = {}
    for host in hosts:
        if host.route:
            domain = host.domain or host.hostname.partition(".")[2] or "default"
            domains.setdefault(domain, []).append(entry(host, host.route))
    return domains


def _takes_ssh(host: Host) -> bool:
    return host.route is not None and not host.route.bridge


def _role(host: Host) -> str:
    return host.role or host.groups[0]


def _is_windows(host: Host, route: Route) -> bool:
    return route.connection == "winrm" or (host.os or "").lower().startswith("win")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
