"""How to reach an environment's machines, read from its inventory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """Takes what is marked `!unsafe` for Ansible as plain text."""


_Loader.add_constructor("!unsafe", lambda _, node: node.value)


def host_variables(inventory: Path) -> dict[str, dict[str, Any]]:
    """Each machine's Ansible variables, by its name."""
    hosts: dict[str, dict[str, Any]] = yaml.load(inventory.read_bytes(), _Loader)["all"]["hosts"]
    return hosts
