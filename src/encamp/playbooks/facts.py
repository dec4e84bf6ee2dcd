"""An environment's own cache of facts, for projects that keep one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from encamp.model import Host
from encamp.playbooks.folders import write_private


def cache_for(scratch: Path, machines: Sequence[Host]) -> Path:
    """The cache's folder, rid of the facts of any machine that has been made anew under its old name."""
    folder, index = scratch / "facts", scratch / "facts.json"
    folder.mkdir(0o700, exist_ok=True)
    try:
        known = json.loads(index.read_bytes())
    except (OSError, ValueError):
        known = {}
    ids = {host.name: [host.id, host.route and host.route.address] for host in machines}
    stale = tuple(name for name in ids if known.get(name) != ids[name])
    for file in folder.iterdir():
        if file.name.endswith(stale) and not file.is_dir():  # Ansible puts a prefix before the name
            file.unlink()
    write_private(index, json.dumps(ids))
    return folder
