"""Does one job in the supervisor's child, or in the sandbox: all that runs or renders a user's files is here.

It writes one line of JSON per event.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_KEPT = ("task", "play_pattern", "host", "ignore_errors", "failures", "dark", "processed", "artifact_data")
_KEPT_OF_RESULT = ("msg", "stderr", "module_stderr", "censored", "reason")


def _say(event: str, **data: Any) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps({"event": event, **data}, default=str), flush=True)


def _summary(result: Any) -> dict[str, Any]:
    """Results can be huge and hold anything, so only what is reported leaves this process."""
    if not isinstance(result, dict):
        return {}
    summary = {name: result[name] for name in _KEPT_OF_RESULT if result.get(name)}
    results = result.get("results")
    items = [item for item in results if isinstance(item, dict)] if isinstance(results, list) else []
    if failed := [item for item in items if item.get("failed") or item.get("unreachable")]:
        summary = _summary(failed[0])
    facts = {name: value for each in (*items, result) for name, value in (each.get("ansible_facts") or {}).items()}
    summary["outputs"] = {name.removeprefix("output__"): facts[name] for name in facts if name.startswith("output__")}
    if "associated_topology" in facts:
        summary["topology"] = facts["associated_topology"]
    return summary


def _report(event: dict[str, Any]) -> bool:
    data = event.get("event_data", {})
    kept = {name: data[name] for name in _KEPT if name in data}
    if event["event"] in ("verbose", "error"):
        kept["text"] = event.get("stdout", "")
    _say(event["event"], **kept, **_summary(data.get("res")))
    return False  # not written to disk


def _render(job: dict[str, Any]) -> int:
    from encamp.playbooks import rendering

    try:
        if "config" in job:
            rendering.render_folder(Path(job["config"]), job["context"])
        else:
            _say("runner_on_ok", outputs=rendering.render_all(job["templates"], job["context"], job["marked"]))
    except rendering.RenderingError as error:
        _say("refusal", text=str(error))
        return 1
    return 0


def _install(job: dict[str, Any]) -> int:
    for file in job["requirements"]:
        # Relative sources start where a user would run this: above roles/ and collections/.
        beside = Path(file).parent
        directory = beside.parent if beside.name in ("roles", "collections") else beside
        command = ["ansible-galaxy", "install", "-r", file]
        if status := subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL).returncode:
            return status
    return 0


def _play(job: dict[str, Any]) -> int:
    import ansible_runner

    arguments = ["-e", f"@{job['variables']}"]
    if job["limit"] is not None:
        # Not in the run's folder: Ansible would split that path at a space, a comma or a colon.
        limit = Path(job["sockets"], "limit")
        limit.write_text("\n".join([*job["limit"], "localhost"]))
        arguments += ["--limit", f"@{limit}"]
    runner = ansible_runner.run(
        private_data_dir=job["folder"],
        project_dir=job["directory"],
        playbook=job["playbook"],
        inventory=job["inventory"],
        cmdline=shlex.join(arguments),
        envvars={"ANSIBLE_SSH_CONTROL_PATH_DIR": job["sockets"]},
        fact_cache_type="",  # the user's own, not the runner's
        event_handler=_report,
        quiet=True,
        suppress_env_files=True,
        settings={"suppress_output_file": True},
    )
    return int(runner.rc)


def do(job: dict[str, Any]) -> NoReturn:
    status = 1
    try:
        os.environ.clear()
        os.environ.update(job["environment"], ANSIBLE_LOCAL_TEMP=str(Path(job["folder"], "tmp")))
        parts = {"context": _render, "requirements": _install, "playbook": _play}
        status = next(filter(None, (part(job) for key, part in parts.items() if key in job)), 0)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


if __name__ == "__main__":
    do(json.load(sys.stdin))
