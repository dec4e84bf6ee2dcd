"""Has Ansible load each playbook that `up` would run, to find a missing role or a misspelt module beforehand."""

from __future__ import annotations

import asyncio
import functools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from encamp.engine.context import Context, fill_known
from encamp.errors import InputError
from encamp.model import Host
from encamp.playbooks.playbook import play
from encamp.playbooks.properties import Properties
from encamp.playbooks.runner import Files, Play, Runner, nearest_settings
from encamp.playbooks.transcript import PlayError, ignore
from encamp.records import Node, profile_of
from encamp.spec.bundle import Bundle
from encamp.spec.packages import Package


async def check_playbooks(
    context: Context, steps: Iterable[Node], machines: Iterable[Node], bundle: Bundle
) -> list[str]:
    """Ansible's warnings. Raises InputError with each playbook that it cannot load. Reaches no machine."""
    hosts = [_planned(node) for node in machines]
    problems, warnings, hide = [], [], context.journal.hide
    checkout = None if context.sandboxed else Path(bundle.directory)

    def warn(step: Node, text: str) -> None:
        warnings.append(str(step.origin.problem(text)))

    with tempfile.TemporaryDirectory(prefix="encamp-check-") as scratch:
        for step in steps:
            spec, _ = fill_known(step.spec, context.records)  # what is not known yet stays as it is written
            runner = Runner(
                Path(scratch),
                ignore,
                context.sandboxed,
                [context.journal.store.home],
                limits=context.clouds.catalog.restrictions.sandbox,
                warn=functools.partial(warn, step),
                hide=hide.add,
                on_question=ignore,
            )
            try:
                async with asyncio.timeout(step.timeout):
                    if step.kind == "package":
                        await _check_package(runner, spec, Files.stored(spec["files"], bundle.contents), hosts)
                    else:
                        files = Files.stored(spec["files"], bundle.contents, bundle.directory)
                        await play(runner, spec, files, hosts, checkout, only_check=True)
            except TimeoutError:
                warn(step, "it could not be checked within its `timeout`")
            except PlayError as error:
                if "is undefined" in str(error):  # the real run may know it, from an output or the machines
                    warn(step, f"it could not be checked to its end: {error}")
                else:
                    problems.append(step.origin.problem(hide(str(error)), step.kind))
    if problems:
        raise InputError(problems)
    return warnings


async def _check_package(runner: Runner, spec: Mapping[str, Any], files: Files, hosts: Sequence[Host]) -> None:
    package = Package(files.contents)
    first, *others = package.steps.values()
    variables = {**package.defaults(), **spec["vars"]}

    def lay_out(folder: Path, reached: Sequence[Host]) -> Play:
        top = files.unpack(folder)
        flags = ["--syntax-check", *(str(top / name) for name in others)]
        return Play(top, nearest_settings(top, first), Properties(variables).context(), reached, flags=flags)

    await runner.play(files, first, hosts, [host.name for host in hosts], lay_out)


def _planned(machine: Node) -> Host:
    """A machine as it will be in the inventory, with no way to it."""
    name, profile = machine.key.partition(".")[2], profile_of(machine)
    return Host(name, name, "", groups=tuple(profile["groups"]), variables=profile["vars"])
