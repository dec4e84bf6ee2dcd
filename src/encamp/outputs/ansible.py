"""The Ansible inventory."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from encamp.model import Host, Route
from encamp.outputs.dumping import dump
from encamp.ssh import openssh


def inventory(hosts: Sequence[Host]) -> str:
    groups: dict[str, list[str]] = {}
    for host in hosts:
        for group in host.groups:
            groups.setdefault(group, []).append(host.name)
    # The hosts' variables come first: once there is a group of a host's name, Ansible would give them to that.
    children: dict[str, Any] = {
        group: {"hosts": {name: {} for name in names}} for group, names in groups.items() if group != "all"
    }
    return dump(
        {"all": {"hosts": {host.name: variables(host) for host in hosts}, "children": children}}, for_ansible=True
    )


def variables(host: Host) -> dict[str, Any]:
    """The way to a host, what Encamp knows of it, and its own `vars`."""
    described = {
        **(_connection(host.route) if host.route else {}),
        "encamp_hostname": host.hostname,
        "encamp_provider": host.provider,
        "encamp_id": host.id,
        "encamp_role": host.role,
        "encamp_domain": host.domain,
        "encamp_os": host.os,
        "encamp_addresses": dict(host.addresses) or None,
    }
    return {**{name: value for name, value in described.items() if value is not None}, **host.variables}


def _connection(route: Route) -> dict[str, Any]:
    if route.connection == "winrm":
        login = {"host": route.address, "port": route.port, "user": route.user, "password": route.password}
        # A new machine's certificate is its own, so nobody can vouch for it.
        winrm = {"connection": "winrm", **login, "winrm_server_cert_validation": "ignore"}
        return {f"ansible_{name}": value for name, value in winrm.items()}
    if route.bridge_script:
        ssh = {"executable": route.bridge_script, "args": "", "transfer_method": "piped", "use_tty": False}
        return {"ansible_host": route.address, **{f"ansible_ssh_{name}": value for name, value in ssh.items()}}
    options = openssh.options(route)
    checking = next(value for name, value in options.items() if name.lower() == "stricthostkeychecking")
    return {
        "ansible_host": route.address,
        "ansible_port": route.port if "Port" in openssh.identity(route) else None,
        "ansible_user": route.user,
        "ansible_ssh_private_key_file": route.key and _for_identity_file(route.key),
        # With checking off, Ansible puts its own option first, where it beats the route's.
        "ansible_ssh_host_key_checking": None if checking == "no" else True,
        "ansible_ssh_common_args": shlex.join(openssh.arguments(route, options)),
    }


def _for_identity_file(path: str) -> str:
    """Ansible puts it in quotes, and ssh then expands `%`."""
    return path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
