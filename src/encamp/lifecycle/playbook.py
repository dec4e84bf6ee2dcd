"""Lays out one run of a playbook, and follows it to its end."""

from __future__ import annotations

import asyncio
import json
import locale
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from encamp.lifecycle.transcript import Transcript
from encamp.model import Host
from encamp.outputs import ansible
from encamp.outputs.dumping import dump
from encamp.spec.bundle import Bundle
from encamp.text import digest

_MOST_FORKS = 50
_LONGEST_EVENT = 64 * 2**20


async def run_playbook(
    spec: Mapping[str, Any], hosts: Sequence[Host], bundle: Bundle, scratch: Path, progress: Callable[[str], None]
) -> dict[str, Any]:
    """Returns the playbook's outputs. `scratch` is a private folder, in which nothing is left."""
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=scratch))
    try:
        project = _project(spec["files"], bundle, folder)
        playbook = project / spec["playbook"]
        # Ansible reads the ansible.cfg of the folder that it starts in.
        directory = next((at for at in (playbook.parent, project) if (at / "ansible.cfg").is_file()), playbook.parent)
        (folder / "hosts.yaml").write_text(ansible.inventory(hosts))
        # In files, since a command line is there for all to see.
        (folder / "vars.yaml").write_text(dump(spec["vars"], for_ansible=True))
        job = {
            "folder": str(folder),
            "directory": str(directory),
            "playbook": str(playbook),
            "inventory": str(folder / "hosts.yaml"),
            "variables": str(folder / "vars.yaml"),
            "limit": [*spec["hosts"], "localhost"],
        }
        chosen = [host for host in hosts if host.name in spec["hosts"]]
        transcript = Transcript(progress)
        return transcript.outcome(await _supervise(job, _environment(directory, chosen), transcript))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _project(files: Mapping[str, Sequence[Any]], bundle: Bundle, folder: Path) -> Path:
    """The checkout while it still holds the stored files, so that a play can write beside them. Else a copy."""
    checkout = Path(bundle.directory)
    try:
        if all(digest((checkout / name).read_bytes()) == stored for name, (stored, _) in files.items()):
            return checkout
    except OSError:
        pass
    # Deep enough that a path such as ../shared/role stays inside the copy.
    depth = max(Path(name).parts.count("..") for name in files)
    copy = folder.joinpath("copy", *checkout.parts[len(checkout.parts) - depth :])
    copy.mkdir(parents=True)
    for name, (stored, executable) in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(bundle.contents[stored])
        (copy / name).chmod(0o755 if executable else 0o644)
    return copy


def _own_settings(places: Sequence[Path]) -> set[str]:
    """The keys in the first configuration that exists, which is the only one Ansible reads."""
    for place in places:
        with suppress(OSError, RuntimeError):  # RuntimeError: there is no home
            file = place / "ansible.cfg" if place.is_dir() else place.expanduser()
            return set(re.findall(r"^(\w+)\s*[=:]", file.read_text(errors="replace"), re.MULTILINE))
    return set()


def _environment(directory: Path, hosts: Sequence[Host]) -> dict[str, str]:
    tuning = {
        "pipelining": "true",
        "forks": str(min(max(len(hosts), 5), _MOST_FORKS)),
        "python_interpreter": "auto_silent",
        "transform_invalid_group_chars": "ignore",
        "timeout": "30",
    }
    named = [Path(path).expanduser().absolute() for path in [os.environ.get("ANSIBLE_CONFIG")] if path]
    own = _own_settings([*named, directory, Path("~/.ansible.cfg"), Path("/etc/ansible")])
    own |= {"python_interpreter"} if "interpreter_python" in own else set()
    # The variables would beat ansible.cfg, so the user's own settings are left out of them.
    environment = {f"ANSIBLE_{name.upper()}": value for name, value in tuning.items() if name not in own}
    environment.update(os.environ, ANSIBLE_NOCOLOR="1", ANSIBLE_RETRY_FILES_ENABLED="false")
    environment.update(("ANSIBLE_CONFIG", str(path)) for path in named)
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    if locale.getencoding().lower() != "utf-8":
        environment["LC_ALL"] = "C.UTF-8"  # Ansible refuses to start otherwise
    if any(host.unprivileged and host.route and host.route.user == "root" for host in hosts):
        # Ansible skips `become` for root, which would slip past the machine's refusal.
        environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "true"
    return environment


async def _supervise(job: Mapping[str, Any], environment: Mapping[str, str], transcript: Transcript) -> int:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "encamp.lifecycle.supervisor"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=environment,
        start_new_session=True,  # so that it outlives a signal to our group, and can clean up
        limit=_LONGEST_EVENT,
    )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(json.dumps(job).encode() + b"\n")
        async for line in process.stdout:
            is_event = line.startswith(b'{"event"')
            transcript.take(json.loads(line) if is_event else {"event": "error", "text": line.decode(errors="replace")})
        return await process.wait()
    finally:
        process.stdin.close()
        await process.stdout.read()
        await process.wait()
