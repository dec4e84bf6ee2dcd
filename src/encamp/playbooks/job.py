"""Does one job in the supervisor's child, or in the sandbox: all that runs or renders a user's files starts here.

It writes one line of JSON for each event, which `Transcript` reads.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from encamp.errors import PermanentError
from encamp.playbooks import overuse
from encamp.playbooks.launch import Launch

_LONGEST_TEXT = 2**16


def _say(event: str, **data: Any) -> None:
    if len(data.get("text", "")) > _LONGEST_TEXT:  # by whole lines, since half of a secret would not be hidden
        data["text"] = "...\n" + data["text"][-_LONGEST_TEXT:].partition("\n")[2]
    with suppress(BrokenPipeError):
        print(json.dumps({"event": event, **data}, default=str), flush=True)


def _render(job: dict[str, Any]) -> None:
    from encamp.playbooks import rendering  # slow to import, and most jobs render nothing

    try:
        if "config" in job:
            rendering.render_folder(Path(job["config"]), job["context"])
        else:
            _say("ok", outputs=rendering.render_all(job["templates"], job["context"], job["marked"]))
    except rendering.RenderingError as error:
        raise PermanentError(str(error)) from None


def do(job: dict[str, Any]) -> NoReturn:
    """Renders what the job gives a `context` for, runs its `playbook`, and ends the process with the outcome."""
    status = 1
    try:
        if job.get("limits"):
            overuse.restrain(job["limits"])
        os.environ.clear()
        os.environ.update(job["environment"], ANSIBLE_LOCAL_TEMP=str(Path(job["folder"], "tmp")))
        if "context" in job:
            _render(job)
        status = Launch(job, _say).run() if "playbook" in job else 0
    except PermanentError as error:
        _say("refusal", text=str(error))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


if __name__ == "__main__":
    do(json.load(sys.stdin))
