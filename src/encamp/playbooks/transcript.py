"""Reads a playbook's events into progress, outputs and the cause of a failure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any

from encamp.errors import PermanentError

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# With the line of source under it. Ansible's own libraries give these, and they bury the cause of a failure.
_PYTHON_WARNING = re.compile(r"^.*\.py:\d+: \w*Warning: .*\n?(  .*\n?)?", re.MULTILINE)
_LONGEST_CAUSE = 4000


class PlayError(PermanentError):
    """A playbook did not succeed. `outputs` are those gathered until then."""

    def __init__(self, message: str, outputs: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.outputs = dict(outputs or {})


class TaskError(PlayError):
    """It ran, and the hosts did not do as it asked."""


class UnreachableError(PlayError):
    """Nothing went wrong but that these `hosts` could not be reached."""

    def __init__(self, message: str, outputs: Mapping[str, Any], hosts: Collection[str]) -> None:
        super().__init__(message, outputs)
        self.hosts = hosts


class Transcript:
    def __init__(self, progress: Callable[[str], None]) -> None:
        self.topology: Any = None  # the last `associated_topology` fact, unchecked
        self.unmatched: list[str] = []  # the `hosts` of each play that matched none
        self._progress = progress
        self._outputs: dict[str, Any] = {}
        self._failures: list[Mapping[str, Any]] = []
        self._text: deque[str] = deque(maxlen=12)
        self._totals: Mapping[str, Any] = {}
        self._tasks = 0
        self._refusal = ""

    @property
    def outputs(self) -> dict[str, Any]:
        return {**self._outputs, **(self._totals.get("artifact_data") or {})}

    def take(self, event: Mapping[str, Any]) -> None:
        name = event["event"]
        if name in ("playbook_on_task_start", "playbook_on_handler_task_start"):
            self._tasks += 1
            self._progress(f"task {self._tasks}: {event.get('task', '')}")
        elif name == "runner_on_ok":
            self._outputs.update(event.get("outputs", {}))
            self.topology = event.get("topology", self.topology)
        elif name in ("runner_on_failed", "runner_on_unreachable") and not event.get("ignore_errors"):
            self._failures.append(event)
        elif name == "playbook_on_no_hosts_matched":
            self.unmatched.append(str(event.get("play_pattern", "")))
        elif name == "playbook_on_stats":
            self._totals = event
        elif name == "refusal":
            self._refusal = event["text"]
        elif text := _COLOURS.sub("", event.get("text", "")).rstrip():
            self._text.append(text)

    def judge(self, status: int, program: str = "ansible-playbook") -> None:
        """Failure is judged by the status and the totals: a failed task may have been rescued."""
        if status == 0:
            return
        lost = {*(self._totals.get("failures") or ()), *(self._totals.get("dark") or ())}
        # A host stops at its fatal failure, so any earlier one there was rescued.
        last = {failure.get("host"): failure for failure in self._failures}
        fatal = [each for each in self._failures if each.get("host") in lost and last.get(each["host"]) is each]
        if failed := [failure for failure in fatal if not _is_unreachable(failure)]:
            raise TaskError(_described(failed[0]), self.outputs)
        if fatal:
            raise UnreachableError(_described(fatal[0]), self.outputs, [failure["host"] for failure in fatal])
        said = _PYTHON_WARNING.sub("", "\n".join(self._text))
        raise PlayError(self._refusal or f"{program} exited with {status}: {said}", self.outputs)

    def require_a_task(self) -> None:
        if not self._totals.get("processed") and not self._tasks:
            raise TaskError("no play ran a task on any host; check the plays' `hosts` against the step's")


def _is_unreachable(failure: Mapping[str, Any]) -> bool:
    message, stderr = str(failure.get("msg", "")), str(failure.get("module_stderr", ""))
    return (
        failure["event"] == "runner_on_unreachable"
        or ("Timeout" in message and "waiting for privilege escalation prompt" in message)
        or (stderr.startswith("ssh:") and "Host is unreachable" in stderr)
    )


def _described(failure: Mapping[str, Any]) -> str:
    said = [str(failure[key]).strip() for key in ("msg", "stderr", "module_stderr", "reason") if key in failure]
    words = ": ".join(said) or ("its output is hidden by no_log" if "censored" in failure else "it gave no message")
    if len(words) > _LONGEST_CAUSE:
        # By whole lines, since half of a secret would not be recognised and hidden.
        head, tail = words[: _LONGEST_CAUSE // 2].rpartition("\n")[0], words[-_LONGEST_CAUSE // 2 :].partition("\n")[2]
        words = f"{head}\n...\n{tail}" if head and tail else words
    return f"task {failure.get('task')!r} failed on {failure['host']}: {words}"
