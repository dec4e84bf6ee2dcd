"""The last source of a run's inventory. It takes out every host that the file does not declare, and sets the limit."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.inventory import BaseInventoryPlugin
from ansible.plugins.loader import connection_loader

from ..plugin_utils.orders import ORDERS
from ..plugin_utils.reads import Notes

DOCUMENTATION = """
name: declared
short_description: Keeps the machines that Encamp's file declares
description: Takes every other host out of the inventory, and leaves its groups and variables.
"""


def _set_up() -> None:
    """Done on import, as inventory plug-ins are the first thing that Ansible loads."""
    # A task may run Ansible itself, which must not load Encamp's plug-ins.
    for name, value in ORDERS["restore"].items():
        os.environ.pop(name)
        os.environ.update({} if value is None else {name: value})
    connection_loader.get("ssh", class_only=True)  # which defines its settings
    for option, (variable, value) in ORDERS["ssh_defaults"].items():
        _, origin = constants.config.get_config_value_and_origin(option, plugin_type="connection", plugin_name="ssh")
        if origin == "default":
            os.environ[variable] = value
    if ORDERS["reads"]:
        Notes(ORDERS["reads"], ORDERS["connectors"]).start()


_set_up()


class InventoryModule(BaseInventoryPlugin):  # type: ignore[misc]
    NAME = "encamp.step.declared"

    def verify_file(self, path: str) -> bool:
        return bool(path == ORDERS["file"])

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        if ORDERS["inventory_dir"]:
            _remove_others(inventory)
        # Only now: Ansible gives what an inventory says of a host to the group of that name, if there is one.
        for name in ORDERS["own_groups"]:
            inventory.add_host(name, group=inventory.add_group(name))
        if ORDERS["limit"]:
            # Last, since Ansible would go on after a failure here, and will not without this file.
            Path(ORDERS["limit"]).write_text("\n".join(_limit(inventory)), "utf-8")


def _remove_others(inventory: Any) -> None:
    for name, host in list(inventory.hosts.items()):
        if name in ORDERS["machines"]:
            # Projects keep files beside their inventory, and find them by this.
            host.set_variable("inventory_dir", ORDERS["inventory_dir"])
            continue
        inventory.remove_host(host)
        if name not in constants.LOCALHOST:
            ORDERS.setdefault("removed", set()).add(name)
    inventory.localhost = None  # so that Ansible makes its implicit one


def _limit(inventory: Any) -> list[str]:
    """The patterns for `--limit`. They name who is left out, so that a host which a play adds is not."""
    patterns = ["all", "localhost"]
    for name in ORDERS["left_out"]:
        # Where a group has a host's name, the name alone would mean the group.
        members = [host.name for host in inventory.groups[name].get_hosts()] if name in inventory.groups else []
        patterns.append(f"!{name}[{members.index(name)}]" if name in members else f"!{name}")
    return patterns
