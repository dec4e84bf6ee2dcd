"""Says, in Ansible's variables, where each declared machine is. The plug-in `vars/routes.py` holds tasks to that."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from encamp.model import Host
from encamp.outputs import ansible
from encamp.ssh import openssh

# Each line is one setting: Encamp's name for it, then the others that Ansible takes.
_PLACE = (
    ("ansible_host", "ansible_ssh_host", "ansible_winrm_host"),
    ("ansible_connection",),
    ("ansible_port", "ansible_ssh_port", "ansible_winrm_port"),
    ("ansible_ssh_common_args",),
    ("ansible_ssh_extra_args",),
    ("ansible_ssh_executable",),
    ("ansible_ssh_host_key_checking", "ansible_host_key_checking"),
)
# Where Encamp has no user or key for a machine, the project's apply.
_LOGIN = (
    ("ansible_user", "ansible_ssh_user", "ansible_winrm_user"),
    ("ansible_ssh_private_key_file", "ansible_private_key_file"),
    ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password", "ansible_winrm_pass", "ansible_winrm_password"),
)
_PASSWORD = _LOGIN[2]


def routes(hosts: Sequence[Host]) -> dict[str, dict[str, Any]]:
    """Returns each host's variables to set `always`, those to overrule `if_set`, and its `first_ssh_args`."""
    return {host.name: _route(host) for host in hosts}


def _route(host: Host) -> dict[str, Any]:
    variables, route = ansible.variables(host), host.route
    overruled: dict[str, Any] = {}
    for names in (*_PLACE, *_LOGIN):
        # The last name wins, as in Ansible. None is as good as unset there.
        value = next((variables[name] for name in reversed(names) if name in variables), None)
        if value is not None or names in _PLACE or (names == _PASSWORD and route and route.key):
            overruled.update(dict.fromkeys(names, value))
    if route is None and overruled["ansible_host"] is None and overruled["ansible_connection"] is None:
        return {"always": {"ansible_connection": "encamp.step.refused"}, "if_set": overruled, "first_ssh_args": None}
    # This name beats `ansible_host` wherever that is set, also in a play's `vars_files`.
    always = {"ansible_ssh_host": overruled["ansible_host"]} if overruled["ansible_host"] else {}
    if route is None or route.connection != "ssh":
        overruled["ansible_ssh_args"] = variables.get("ansible_ssh_args")
        return {"always": always, "if_set": overruled, "first_ssh_args": None}
    if overruled["ansible_host_key_checking"] is None:
        # The route checks none. Mitogen would, unless it is told so in Ansible's own words.
        always["ansible_ssh_host_key_checking"] = False
    # OpenSSH keeps the first value of an option, and these go before the project's.
    proxy = {name: value for name, value in openssh.options(route).items() if name.lower().startswith("proxy")}
    first = proxy or ({} if route.personal else {"ProxyCommand": "none"})
    words = [word for name, value in first.items() for word in ("-o", f"{name}={value}")]
    alone = shlex.join(openssh.FOR_SSH_ALONE) if route.personal and "ansible_ssh_extra_args" not in variables else None
    return {"always": always, "if_set": overruled, "first_ssh_args": shlex.join(words), "for_ssh_alone": alone}
