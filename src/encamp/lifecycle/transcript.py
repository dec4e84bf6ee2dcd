"""Reads a playbook's events into progress, outputs and the cause of a failure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from encamp.errors import PermanentError

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# With the line of source under it. Ansible's own libraries give these, and they bury the cause of a failure.
_PYTHON_WARNING = re.compile(r"^.*\.py:\d+: \w*Warning: .*\n?(  .*\n?)?", re.MULTILINE)


class Transcript:
    def __init__(self, progress: Callable[[str], None]) -> None:
        self._progress = progress
        self._outputs: dict[str, Any] = {}
        self._failures: list[Mapping[str, Any]] = []
        self._text: deque[str] = deque(maxlen=12)
        self._totals: Mapping[str, Any] = {}
        self._tasks = 0

    def take(self, event: Mapping[str, Any]) -> None:
        name = event["event"]
        if name in ("playbook_on_task_start", "playbook_on_handler_task_start"):
            self._tasks += 1
            self._progress(f"task {self._tasks}: {event.get('task', '')}")
        elif name == "runner_on_ok":
            self._outputs.update(event.get("outputs", {}))
        elif name in ("runner_on_failed", "runner_on_unreachable") and not event.get("ignore_errors"):
            self._failures.append(event)
        elif name == "playbook_on_stats":
            self._totals = event
        elif text := _COLOURS.sub("", event.get("text", "")).rstrip():
            self._text.append(text)

    def outcome(self, status: int) -> dict[str, Any]:
        """The outputs. Failure is judged by the status and the totals: a failed task may have been rescued."""
        if status != 0:
            raise PermanentError(self._cause(status))
        if not self._totals.get("processed") and not self._tasks:
            raise PermanentError("no play ran a task on any host; check the plays' `hosts` against the step's")
        return {**self._outputs, **(self._totals.get("artifact_data") or {})}

    def _cause(self, status: int) -> str:
        lost = {*(self._totals.get("failures") or ()), *(self._totals.get("dark") or ())}
        # A host stops at its fatal failure, so any earlier one there was rescued.
        fatal = {failure.get("host"): failure for failure in self._failures if failure.get("host") in lost}
        for failure in self._failures:
            if fatal.get(failure.get("host")) is failure:
                said = [
                    str(failure[key]).strip() for key in ("msg", "stderr", "module_stderr", "reason") if key in failure
                ]
                words = ": ".join(said) or "its output is hidden by no_log"
                return f"task {failure.get('task')!r} failed on {failure['host']}: {words}"
        return f"ansible-playbook exited with {status}: " + _PYTHON_WARNING.sub("", "\n".join(self._text))
