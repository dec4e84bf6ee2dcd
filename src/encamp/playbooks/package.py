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
from encamp.outputs import ansible
from encamp.playbooks import tuning
from encamp.playbooks.folders import write_private
from encamp.playbooks.properties import Properties, Topology, checked_topology
from encamp.playbooks.runner import Files, Play, Runner
from encamp.playbooks.transcript import TaskError
from encamp.spec.packages import Package
from encamp.ssh import openssh

_ON_THIS_MACHINE = """\
[run_hosts]
localhost ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"
"""


@dataclass(frozen=True)
class Targets:
    """An environment's machines, and those among them that a step is for."""

    hosts: Sequence[Host]
    chosen: Sequence[str]
    partial: bool = False  # some of the package's machines are left out, so a play may match none
    empty: Collection[str] = ()  # groups that have been scaled to nothing
    variables: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class StepResult:
    outputs: dict[str, Any]
    topology: Topology


async def run_step(
    runner: Runner, files: Files, package: Package, step: str, properties: Properties, targets: Targets | None = None
) -> StepResult:
    """Without `targets`, there are only the package's own hosts. Raises PlayError."""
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
        if own := package.inventory(location_type):
            inventory = top / own
        else:
            # Ansible refuses a limit that leaves no host, and plays on localhost must run all the same.
            text = _ON_THIS_MACHINE if own_hosts else ansible.inventory(reached if targets.chosen else ())
            inventory = Path(write_private(folder / ("hosts" if own_hosts else "hosts.yaml"), text))
            for name in ("host_vars", "group_vars"):  # which Ansible looks for beside the inventory
                if config and (config / name).is_dir():
                    (folder / name).symlink_to(config / name)
        limit = None if own_hosts or not targets.chosen else targets.chosen
        settings = {**(tuning.FOR_OWN_INVENTORY if own_hosts else {}), **targets.settings}
        if own_hosts and (connection := properties.location.get("properties", {}).get("connection_type")):
            settings["transport"] = str(connection)
        return Play(top, inventory, variables, limit, config, settings)

    transcript = await runner.play(files, package.steps[step], targets.hosts, targets.chosen, lay_out)
    for pattern in transcript.unmatched if own_hosts or not targets.partial else ():
        if not set(re.findall(r"[\w.-]+", pattern)) & set(targets.empty):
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
