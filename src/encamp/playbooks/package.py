"""Lays out and runs one step of a package, for an environment or for a resource-driver caller."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from encamp.model import Host
from encamp.playbooks.folders import write_private
from encamp.playbooks.properties import Properties, Topology, checked_topology
from encamp.playbooks.runner import Defaults, Files, Play, Runner, nearest_settings
from encamp.playbooks.transcript import TaskError
from encamp.spec.packages import Package
from encamp.ssh import openssh

_ON_THIS_MACHINE = """\
[run_hosts]
localhost ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"
"""
# A package's own inventory names machines that are as new as ours, and as impossible to vouch for.
_FOR_NEW_MACHINES = {
    "host_key_checking": ("ANSIBLE_HOST_KEY_CHECKING", "false"),
    "ssh_common_args": ("ANSIBLE_SSH_COMMON_ARGS", "-o UserKnownHostsFile=/dev/null"),
}


@dataclass(frozen=True)
class Targets:
    """An environment's machines, and those among them that a step is for."""

    hosts: Sequence[Host]
    chosen: Sequence[str]
    partial: bool = False  # some of the package's machines are left out, so a play may match none
    empty: Collection[str] = ()  # groups that have been scaled to nothing
    variables: Mapping[str, Any] = field(default_factory=dict)
    defaults: Defaults = field(default_factory=dict)


@dataclass(frozen=True)
class StepResult:
    outputs: dict[str, Any]
    topology: Topology


async def run_step(
    runner: Runner, files: Files, package: Package, step: str, properties: Properties, targets: Targets | None = None
) -> StepResult:
    """Runs one step of a package. Without `targets`, there are only the package's own hosts. Raises PlayError."""
    location_type = str(properties.location.get("type", ""))
    own_hosts = targets is None or package.names_own_hosts(location_type)
    targets = targets or Targets((), ())

    def lay_out(folder: Path, reached: Sequence[Host]) -> Play:
        top, numbers = files.unpack(folder), itertools.count(1)

        def private_file(text: str) -> str:
            return write_private(folder / "keys" / str(next(numbers)), text)

        variables = {**_with_kubeconfig(properties, private_file).context(private_file), **targets.variables}
        variables["encamp_machines"] = {host.name: _described(host) for host in reached if host.name in targets.chosen}
        config = top / package.config if package.config else None
        play = Play(
            top, nearest_settings(top, package.steps[step]), variables, config=config, defaults=targets.defaults
        )
        own = package.inventory(location_type)
        for name in ("host_vars", "group_vars"):
            if config and not own and (config / name).is_dir():
                (folder / name).symlink_to(config / name)  # Ansible looks for them beside the inventory
        if not own_hosts:
            # Ansible refuses a limit that leaves no host, and plays on localhost must run all the same.
            return dataclasses.replace(play, machines=reached if targets.chosen else ())
        inventory = top / own if own else Path(write_private(folder / "hosts", _ON_THIS_MACHINE))
        defaults = {"DEFAULT_FORKS": ("ANSIBLE_FORKS", "20"), **targets.defaults}
        connection = properties.location.get("properties", {}).get("connection_type")
        if connection:
            defaults["DEFAULT_TRANSPORT"] = ("ANSIBLE_TRANSPORT", str(connection))
        return dataclasses.replace(play, inventories=[inventory], defaults=defaults, ssh_defaults=_FOR_NEW_MACHINES)

    transcript = await runner.play(files, package.steps[step], targets.hosts, targets.chosen, lay_out)
    for pattern in transcript.unmatched:
        if (own_hosts or not targets.partial) and not set(re.findall(r"[\w.-]+", pattern)) & set(targets.empty):
            fix = "check it against the package's inventory" if own_hosts else "check it against the step's `hosts`"
            raise TaskError(f"the play for `hosts: {pattern}` matches no host; {fix}", transcript.outputs)
    try:
        topology = {} if transcript.topology is None else checked_topology(transcript.topology)
    except ValueError as error:
        raise TaskError(f"the fact associated_topology {error}", transcript.outputs) from None
    return StepResult(transcript.outputs, topology)


def _with_kubeconfig(properties: Properties, private_file: Callable[[str], str]) -> Properties:
    given = properties.location.get("properties", {})
    if given.get("connection_type") != "kubectl":
        return properties
    config = given.get("clientConfig") or given.get("client_config") or ""
    path = private_file(config if isinstance(config, str) else json.dumps(config))
    location = {**properties.location, "properties": {**given, "kubeconfig_path": path}}
    return dataclasses.replace(properties, location=location)


def _described(host: Host) -> dict[str, Any]:
    """What a package's own inventory needs to name one of the environment's machines."""
    described: dict[str, Any] = {"groups": list(host.groups), "addresses": dict(host.addresses)}
    if route := host.route:
        arguments = shlex.join(openssh.arguments(route, openssh.options(route)))
        described.update(
            address=route.address, port=route.port, user=route.user, key_path=route.key, ssh_args=arguments
        )
    return described
