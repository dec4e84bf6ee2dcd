"""A process that runs one playbook through ansible-runner, and takes it along when its parent goes.

It reads the job as one line of JSON, and writes one line per event. The end of its input, which even
`kill -9` of the parent brings about, ends Ansible's whole process tree and removes the run's folder.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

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


def _is_connection(process: psutil.Process, sockets: str) -> bool:
    try:
        return sockets in " ".join(process.cmdline())
    except psutil.Error:
        return False


def _play(job: dict[str, Any], sockets: str) -> int:
    import ansible_runner

    # Not in the run's folder: Ansible would split that path at a space, a comma or a colon.
    limit = Path(sockets, "limit")
    limit.write_text("\n".join(job["limit"]))
    runner = ansible_runner.run(
        private_data_dir=job["folder"],
        project_dir=job["directory"],
        playbook=job["playbook"],
        inventory=job["inventory"],
        cmdline=shlex.join(["-e", f"@{job['variables']}", "--limit", f"@{limit}"]),
        envvars={"ANSIBLE_SSH_CONTROL_PATH_DIR": sockets, "ANSIBLE_LOCAL_TEMP": str(Path(job["folder"], "tmp"))},
        fact_cache_type="",  # the user's own, not the runner's
        event_handler=_report,
        quiet=True,
        suppress_env_files=True,
        settings={"suppress_output_file": True},
    )
    return int(runner.rc)


def _start(job: dict[str, Any], sockets: str) -> int:
    """In a child, which can be stopped dead: a thread might start Ansible, or make a folder, after the clean-up."""
    if child := os.fork():
        return child
    status = 1
    try:
        status = _play(job, sockets)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _wait(child: int) -> int | None:
    """The child's status, or None if our input ends first."""
    endings: SimpleQueue[int | None] = SimpleQueue()

    def watch_input() -> None:
        while os.read(0, 1):
            pass
        endings.put(None)

    def watch_child() -> None:
        # Adopted orphans are reaped on the way, or a play that waits for a daemon to go would see its zombie.
        while (ended := os.wait())[0] != child:
            pass
        endings.put(os.waitstatus_to_exitcode(ended[1]))

    for watch in (watch_input, watch_child):
        threading.Thread(target=watch, daemon=True).start()
    return endings.get()


def main() -> None:
    job = json.loads(sys.stdin.readline())
    # Apart from the run's folder, whose path may be too long for a socket.
    sockets = tempfile.mkdtemp(prefix="encamp-", dir="/tmp")
    processes.adopt_orphans()
    status = _wait(_start(job, sockets))
    if status is None or status < 0:
        processes.kill_own_descendants()
    else:
        # Kept-open connections would linger. Anything else that the playbook left running, it meant to.
        for child in processes.descendants(psutil.Process()):
            if _is_connection(child, sockets):
                processes.kill_tree(child.pid)
    for folder in (job["folder"], sockets):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1 if status is None or status < 0 else status)


if __name__ == "__main__":
    main()
