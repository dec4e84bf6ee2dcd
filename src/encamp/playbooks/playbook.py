"""Lays out one run of a playbook, as `ansible-playbook` typed in the file's folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from encamp.model import Host
from encamp.playbooks.runner import Files, Play, Runner, nearest_settings
from encamp.playbooks.transcript import Transcript
from encamp.spec.bundle import Bundle
from encamp.spec.shelves import PROJECT, UPLOADED


async def run_playbook(
    spec: Mapping[str, Any], hosts: Sequence[Host], bundle: Bundle, scratch: Path, progress: Callable[[str], None]
) -> dict[str, Any]:
    """Runs one that is the operator's own, where it lies, and returns its outputs. `scratch` is a private folder."""
    files = Files.stored(spec["files"], bundle.contents, bundle.directory)
    transcript, _ = await play(Runner(scratch, progress), spec, files, hosts, files.origin)
    return transcript.outputs


async def play(
    runner: Runner,
    spec: Mapping[str, Any],
    files: Files,
    hosts: Sequence[Host],
    checkout: Path | None = None,
    *,
    only_check: bool = False,
) -> tuple[Transcript, Path]:
    """Runs a step in `checkout`, or else in a copy of `files`. Returns what it did, and where. Raises PlayError."""
    project = spec.get("project")  # the first release stored none
    tops = []

    def lay_out(folder: Path, reached: Sequence[Host]) -> Play:
        top = checkout or _copy(files, project, folder)
        tops.append(top)
        # Ansible refuses a limit that leaves no host, and plays on localhost must run all the same.
        run = Play(top, nearest_settings(top, spec["playbook"]), spec["vars"], reached if spec["hosts"] else ())
        if project is None:
            return run
        inventories = [top / name for name in project["inventories"]] if run.machines else []
        environment = {name: value.replace(PROJECT, str(top)) for name, value in project["variables"].items()}
        if inventories and not any(path.is_dir() for path in inventories):
            environment["ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED"] = "true"
        return dataclasses.replace(
            run,
            directory=_directory(top, run.directory, runner.warn),
            inventories=inventories,
            environment=environment,
            flags=["--syntax-check"] if only_check else [],
            notes_reads=not only_check,
            lacks_inventory=not project["inventories"],
        )

    transcript = await runner.play(files, spec["playbook"], hosts, spec["hosts"], lay_out)
    has_tags = transcript.settings["tags"] or any(flag.startswith(("--tags", "--skip-tags")) for flag in runner.flags)
    if spec["hosts"] and not (only_check or has_tags):
        transcript.require_a_task()
    return transcript, tops[-1]


def _copy(files: Files, project: Mapping[str, Any] | None, folder: Path) -> Path:
    if project and files.origin == Path(UPLOADED):
        files = dataclasses.replace(files, origin=Path("/", project["folder"]))
    top = files.unpack(folder)
    if project and project["world_writable"]:
        top.chmod(0o777)  # so that Ansible ignores its ansible.cfg here too. The folder above is private
    return top


def _directory(top: Path, nearest: Path, warn: Callable[[str], None]) -> Path:
    """The file's folder, unless the only ansible.cfg lies beside the playbook."""
    if nearest == top or not (nearest / "ansible.cfg").is_file():
        return top
    if not (top / "ansible.cfg").is_file():
        return nearest
    warn("the ansible.cfg beside the playbook is not read, as there is one in the file's folder")
    return top
