"""An environment's machines in the formats that other tools read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from encamp.model import Host
from encamp.outputs import ansible, frameworks, plain


@dataclass(frozen=True)
class Format:
    file: str  # in the environment's folder
    variable: str  # holds that file's path under `encamp run`
    render: Callable[[Sequence[Host]], str]


FORMATS = {
    "ansible": Format("inventory.yaml", "ENCAMP_INVENTORY", ansible.inventory),
    "ssh-config": Format("ssh_config", "ENCAMP_SSH_CONFIG", plain.ssh_config),
    "pytest-mh": Format("pytest-mh.yaml", "ENCAMP_PYTEST_MH", frameworks.pytest_mh),
    "pytest-multihost": Format("pytest-multihost.yaml", "ENCAMP_PYTEST_MULTIHOST", frameworks.pytest_multihost),
    "hosts": Format("hosts", "ENCAMP_HOSTS", plain.hosts_file),
}
