"""A process that runs one playbook through ansible-runner, and takes it along when its parent goes.

It reads the job as one line of JSON, and writes one line per event. The end of its input, which even
`kill -9` of the parent brings about, ends Ansible's whole process tree and removes the run's folder.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import ansible_runner
import psutil

from encamp import processes

_KEPT = ("task", "play", "host", "ignore_errors", "failures", "dark", "processed", "artifact_data")
_KEPT_OF_RESULT = ("msg", "stderr", "module_stderr", "censored", "reason")


def _summary(result: Any) -> dict[str, Any]:
    """Results can be huge and hold anything, so only what is reported leaves this process."""
    if not isinstance(result, dict):
        return {}
    summary = {name: result[name] for name in _KEPT_OF_RESULT if result.get(name)}
    items = [item for item in result.get("results") or () if isinstance(item, dict)]
    if failed := [item for item in items if item.get("failed")]:
        summary = _summary(failed[0])
    facts = {name: value for each in (*items, result) for name, value in (each.get("ansible_facts") or {}).items()}
    summary["outputs"] = {name.removeprefix("output__"): facts[name] for name in facts if name.startswith("output__")}
    return summary


def _report(event: dict[str, Any]) -> bool:
    data = event.get("event_data", {})
    line = {"event": event["event"], **{name: data[name] for name in _KEPT if name in data}}
    if event["event"] in ("verbose", "error"):
        line["text"] = event.get("stdout", "")
    with suppress(BrokenPipeError):
        print(json.dumps({**line, **_summary(data.get("res"))}, default=str), flush=True)
    return False  # not written to disk


def _end_with_parent(folders: list[str]) -> None:
    while os.read(0, 1):
        pass
    processes.kill_own_descendants()
    _leave(folders, 1)


def _leave(folders: list[str], status: int) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(status)


def _is_connection(process: psutil.Process, sockets: str) -> bool:
    try:
        return sockets in " ".join(process.cmdline())
    except psutil.Error:
        return False


def main() -> None:
    job = json.loads(sys.stdin.readline())
    # Apart from the run's folder, whose path may be too long for a socket.
    sockets = tempfile.mkdtemp(prefix="encamp-", dir="/tmp")
    folders = [job["folder"], sockets]
    processes.adopt_orphans()
    threading.Thread(target=_end_with_parent, args=(folders,), daemon=True).start()
    runner = ansible_runner.run(
        private_data_dir=job["folder"],
        project_dir=job["directory"],
        playbook=job["playbook"],
        inventory=job["inventory"],
        cmdline=job["arguments"],
        envvars={"ANSIBLE_SSH_CONTROL_PATH_DIR": sockets, "ANSIBLE_LOCAL_TEMP": str(Path(job["folder"], "tmp"))},
        event_handler=_report,
        quiet=True,
        suppress_env_files=True,
        settings={"suppress_output_file": True},
    )
    # Kept-open connections would linger. Anything else that the playbook left running, it meant to.
    processes.kill(child for child in processes.descendants(psutil.Process()) if _is_connection(child, sockets))
    _leave(folders, runner.rc)


if __name__ == "__main__":
    main()
