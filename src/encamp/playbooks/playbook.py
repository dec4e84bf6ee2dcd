"""Lays out one run of a lone playbook."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from encamp.model import Host
from encamp.outputs import ansible
from encamp.playbooks.folders import write_private
from encamp.playbooks.runner import Files, Play, Runner
from encamp.spec.bundle import Bundle


async def run_playbook(
    spec: Mapping[str, Any], hosts: Sequence[Host], bundle: Bundle, scratch: Path, progress: Callable[[str], None]
) -> dict[str, Any]:
    """Runs one that is the operator's own, and returns its outputs. `scratch` is a private folder."""
    files = Files.stored(spec["files"], bundle.contents, bundle.directory)
    return await play(Runner(scratch, progress), spec, files, hosts)


async def play(runner: Runner, spec: Mapping[str, Any], files: Files, hosts: Sequence[Host]) -> dict[str, Any]:
    def lay_out(folder: Path, reached: Sequence[Host]) -> Play:
        checkout = None if runner.sandboxed else _checkout(files)
        inventory = write_private(folder / "hosts.yaml", ansible.inventory(reached))
        return Play(checkout or files.unpack(folder), Path(inventory), spec["vars"], spec["hosts"])

    transcript = await runner.play(files, spec["playbook"], hosts, spec["hosts"], lay_out)
    transcript.require_a_task()
    return transcript.outputs


def _checkout(files: Files) -> Path | None:
    """The checkout while it still holds the stored files, so that a play can write beside them."""
    try:
        if files.origin and all((files.origin / name).read_bytes() == each for name, each in files.contents.items()):
            return files.origin
    except OSError:
        pass
    return None
