"""Keeps each declared machine's tasks on that machine, whatever the project's variables say of where it is."""

from __future__ import annotations

import functools
import shutil
import subprocess
import threading
from typing import Any

from ansible import constants
from ansible.inventory.host import Host
from ansible.plugins.vars import BaseVarsPlugin
from ansible.utils.display import Display
from ansible.vars.plugins import get_vars_from_path

from ..plugin_utils.orders import ORDERS

DOCUMENTATION = """
name: routes
short_description: The way to each of Encamp's machines
description: Runs after every other variables plug-in, and overrules their connection variables.
options:
  stage:
    description: When it runs.
    default: task
"""

_REFUSED = {"ansible_connection": "encamp.step.refused"}
_TOLD = ("ansible_host", "ansible_ssh_host", "ansible_connection")

_asking = threading.local()
_routes: dict[str, Any] = {}
_own_ssh_args: dict[str, str] = {}


class VarsModule(BaseVarsPlugin):  # type: ignore[misc]
    is_stateless = True

    def get_vars(self, loader: Any, path: str, entities: Any, cache: bool = True) -> dict[str, Any]:
        host = entities[0] if isinstance(entities, list) and entities else entities
        if not isinstance(host, Host) or getattr(_asking, "others", False):
            return {}
        if host.name in ORDERS.get("removed", ()):
            # A host in no group is only delegated to. One that a play has added again is the play's own business.
            return {} if host.get_groups() else dict(_REFUSED)
        if host.name not in ORDERS["machines"]:
            is_here = host.vars.get("ansible_connection") == "local" and "ansible_python_interpreter" not in host.vars
            return {"ansible_interpreter_python_fallback": _pythons_here()} if is_here else {}
        if not _routes:
            _routes.update(loader.load_from_file(ORDERS["routes"]))
        return _overruled(host.name, _routes[host.name], _set_by_others(loader, path, host))


@functools.cache
def _pythons_here() -> list[str]:
    """Ansible's candidates, from the first that starts. pyenv puts a name on PATH for each Python it does not run."""
    candidates = constants.INTERPRETER_PYTHON_FALLBACK
    for position, name in enumerate(candidates):
        if shutil.which(name) and subprocess.run([name, "-c", ""], capture_output=True).returncode == 0:
            return list(candidates[position:])
    return list(candidates)


def _set_by_others(loader: Any, path: str, host: Any) -> dict[str, Any]:
    """The host's variables from the inventory and from the folder `path`, with its own over its groups'."""
    groups = sorted(host.get_groups(), key=lambda group: group.depth)
    found = {name: value for group in groups for name, value in group.vars.items()}
    _asking.others = True
    try:
        found.update(get_vars_from_path(loader, path, groups, "task"))
        found.update(host.vars)
        found.update(get_vars_from_path(loader, path, [host], "task"))
    finally:
        _asking.others = False
    return found


def _overruled(name: str, route: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    # Only what is set: a variable beats a play's own `connection` and `remote_user`, which must go on working.
    ours = {variable: value for variable, value in route["if_set"].items() if variable in theirs}
    for variable in _TOLD:
        if variable in ours and theirs[variable] not in (ours[variable], "ssh"):
            Display().warning(f"the project's {variable} for {name} is not used: its tasks run on the declared machine")
    ours.update(route["always"])
    if ORDERS["transport"] not in ("ssh", "smart") and route["if_set"]["ansible_connection"] is None:
        ours["ansible_connection"] = route["always"].get("ansible_connection", "ssh")
    if route["first_ssh_args"] is not None:
        # A socket of its own, as two machines may have one address behind different jump hosts.
        socket = f"{ORDERS['sockets']}/{ORDERS['machines'][name]}-%C"
        ours["ansible_ssh_args"] = f"-o ControlPath={socket} {route['first_ssh_args']} {_ssh_args(name, theirs)}"
    if route.get("for_ssh_alone"):
        ours["ansible_ssh_extra_args"] = f"{route['for_ssh_alone']} {_configured('ssh_extra_args')}"
    return ours


def _ssh_args(name: str, theirs: dict[str, Any]) -> str:
    """The project's. A template cannot be joined to other text, so the configuration's stands in for one."""
    written = theirs.get("ansible_ssh_args")
    if isinstance(written, str) and "{{" not in written:
        _own_ssh_args[name] = written
    return _own_ssh_args.get(name, _configured("ssh_args"))


def _configured(option: str) -> str:
    return constants.config.get_config_value(option, plugin_type="connection", plugin_name="ssh") or ""
