"""A process that has one job done in a run's folder, and takes it along when its parent goes.

It reads the job as one line of JSON. The end of its input, which even `kill -9` of the parent brings about,
ends Ansible's whole process tree and removes the folder. It stays outside the sandbox, out of a playbook's reach.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from encamp import processes
from encamp.playbooks import folders, overuse
from encamp.playbooks import job as jobs


def _is_connection(process: psutil.Process, sockets: str) -> bool:
    try:
        return sockets in " ".join(process.cmdline())
    except psutil.Error:
        return False


def _start(job: dict[str, Any]) -> int:
    """Starts the job in a child, and returns its pid.

    A child can be stopped dead: a thread might start Ansible, or make a folder, after the clean-up.
    """
    if child := os.fork():
        return child
    try:
        if not (sandbox := job.pop("sandbox", None)):
            jobs.do(job)
        with tempfile.TemporaryFile("w+", dir=job["folder"]) as file:
            json.dump({**job, "sockets": "/tmp"}, file)  # the sandbox has a /tmp of its own
            file.seek(0)
            os.dup2(file.fileno(), 0)
        os.execve(sandbox[0], [*sandbox, sys.executable, "-I", "-m", jobs.__name__], job["environment"])
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait(child: int, meter: overuse.Meter | None) -> int | None:
    """The child's status, or None if our input ends first or it goes over a limit."""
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
    while meter:
        with suppress(Empty):
            return endings.get(timeout=overuse.SECONDS_BETWEEN_LOOKS)
        if refusal := meter.overuse():
            processes.kill_own_descendants()  # first, so that nothing writes into the middle of this line
            with suppress(BrokenPipeError):
                print("\n" + json.dumps({"event": "refusal", "text": refusal}), flush=True)
            return None
    return endings.get()


def _supervise(job: dict[str, Any]) -> int:
    # Apart from the run's folder, whose path may be too long for a socket.
    sockets = tempfile.mkdtemp(prefix="encamp-", dir="/tmp")
    processes.adopt_orphans()
    writable = [job[name] for name in ("folder", "installed", "facts") if job.get(name)]
    meter = overuse.Meter(job["limits"], writable) if job.get("limits") else None
    status = _wait(_start({**job, "sockets": sockets}), meter)
    if status is None or status < 0 or job.get("sandbox"):
        processes.kill_own_descendants()
    else:
        # Kept-open connections would linger. Anything else that the playbook left running, it meant to.
        for child in processes.descendants(psutil.Process()):
            if _is_connection(child, sockets):
                processes.kill_tree(child.pid)
    folders.remove(Path(sockets))
    return 1 if status is None or status < 0 else status


def main() -> None:
    folder, line = sys.argv[1], sys.stdin.readline()
    status = _supervise({**json.loads(line), "folder": folder}) if line.endswith("\n") else 1
    folders.remove(Path(folder))
    os._exit(status)


if __name__ == "__main__":
    main()
