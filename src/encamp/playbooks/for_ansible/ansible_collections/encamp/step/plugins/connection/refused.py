"""The connection of a host that no task may reach."""

from __future__ import annotations

from typing import Any, NoReturn

from ansible.errors import AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: refused
short_description: Reaches no host
description: Fails each task that needs its host.
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "encamp.step.refused"

    def _connect(self, *_: Any, **__: Any) -> NoReturn:
        raise AnsibleError(
            "the task is delegated to a host that is no running machine of this environment; "
            "declare it under `machines`, and name it in the step's `after`"
        )

    exec_command = put_file = fetch_file = _connect

    def close(self) -> None:
        pass
