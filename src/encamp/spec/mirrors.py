"""Adds the action that mirrors folders to each machine that has a `sync`."""

from __future__ import annotations

import dataclasses

from encamp.declarations import Machine
from encamp.records import Node, StoredMirror, hosts_in, profile_of
from encamp.spec import references
from encamp.spec.bundle import Bundle
from encamp.spec.guests import Options, steps_in


def of(machine: Machine, bundle: Bundle) -> list[StoredMirror]:
    """A machine's `sync`. Raises SettingError for a folder that cannot be read."""
    mirrors = [
        StoredMirror(source=bundle.relative(each.source), target=each.target, exclude=list(each.exclude))
        for each in machine.sync
    ]
    for mirror in mirrors:
        _digest(mirror, bundle)
    return mirrors


def _digest(mirror: StoredMirror, bundle: Bundle) -> str:
    return bundle.sources(references.literal(mirror["source"]), references.literal(mirror["exclude"]))


def add_actions(options: Options, bundle: Bundle) -> None:
    """Each comes after its machine's mounts, and before the steps on it."""
    machines = [node for key, choices in options.items() for node in choices[0] if node.key == key and node.profile]
    for machine in (each for each in machines if "sync" in profile_of(each)):
        name, profile = machine.key.partition(".")[2], profile_of(machine)
        spec = {"hosts": [name], "mirrors": [{**each, "digest": _digest(each, bundle)} for each in profile["sync"]]}
        mounts = [f"mounts.{disk}@{name}" for disk in (profile["guest"]["mounts"] if "guest" in profile else ())]
        after, why = (machine.key, *mounts), "its sources have changed"
        node = Node(f"sync.{name}", "sync", None, spec, machine.origin, after, why_again=why, repeats=True)
        options[node.key] = [(node,)]
    for step in steps_in(options):
        synced = [f"sync.{name}" for name in hosts_in(step.spec) if f"sync.{name}" in options]
        if synced:
            options[step.key] = [(dataclasses.replace(step, after=(*step.after, *synced)),)]
