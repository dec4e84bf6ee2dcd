"""Reads a job's events into progress, warnings, outputs and the cause of a failure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from encamp.errors import PermanentError
from encamp.text import listed

_LONGEST_PART = 4000
_NO_PYTHON = re.compile(
    r"python[\d.]*: (command )?not found|python[\d.]*: No such file|module interpreter .* was not found", re.IGNORECASE
)
_OLD_PYTHON = re.compile(r"future feature annotations is not defined|requires (a minimum of )?Python", re.IGNORECASE)
_NOT_THE_USERS = re.compile(
    "Found both group and host with same name"  # which follows from `db: {}` being in the group db
    "|Deprecation warnings can be disabled"
    "|Not prompting as we are not in interactive mode"  # our own warning names the prompt
)


class PlayError(PermanentError):
    """A playbook did not succeed. `outputs` are those gathered until then."""

    def __init__(self, message: str, outputs: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.outputs = dict(outputs or {})


class TaskError(PlayError):
    """A playbook ran, and the hosts did not do as it asked."""


class UnreachableError(PlayError):
    """Nothing went wrong but that these `hosts` could not be reached."""

    def __init__(self, message: str, outputs: Mapping[str, Any], hosts: Collection[str]) -> None:
        super().__init__(message, outputs)
        self.hosts = hosts


def ignore(_: object) -> None:
    """Drops a report that the caller has no use for."""


class Transcript:
    """Follows what a playbook reports.

    `progress` and `warn` get a line of text each time, and `hide` the secrets among Ansible's settings.
    """

    def __init__(
        self,
        progress: Callable[[str], None],
        warn: Callable[[str], None] = ignore,
        hide: Callable[[Iterable[str]], None] = ignore,
    ) -> None:
        self.topology: Any = None  # the last `associated_topology` fact, unchecked
        self.unmatched: list[str] = []  # the `hosts` of each play that matched none
        self.settings: Mapping[str, Any] = {}  # the `tags` that limit it
        self.notes: list[list[str]] = []  # each thing that it did on this computer, with its path
        self.commands: list[Any] = []  # those that tasks ran on this computer
        self.tasks = 0
        self._progress, self._warn, self._hide = progress, warn, hide
        self._outputs: dict[str, Any] = {}
        self._failures: list[Mapping[str, Any]] = []
        self._stderr: deque[str] = deque(maxlen=12)
        self._totals: Mapping[str, Any] = {}
        self._warned: set[str] = set()
        self._not_installed: list[str] = []
        self._refusal = ""
        self._changed: dict[str, list[str]] = {}  # the hosts on which each task has changed something

    @property
    def outputs(self) -> dict[str, Any]:
        return {**self._outputs, **self._totals.get("outputs", {})}

    def take(self, event: Mapping[str, Any]) -> None:
        match event["event"]:
            case "task":
                self.tasks += 1
                self._progress(f"task {self.tasks}: {event['task']}")
            case "ok":
                self._outputs.update(event.get("outputs", {}))
                self.topology = event.get("topology", self.topology)
                self.commands += event.get("commands", ())
                if "changed" in event:
                    self._changed.setdefault(event["changed"], []).append(event["host"])
            case "failed" | "unreachable":
                self._failures.append(event)
            case "unmatched":
                self.unmatched.append(event["pattern"])
            case "totals":
                self._totals = event
            case "settings":
                self._hide(event["secrets"])
                self.settings = event
                self.notes += [["read", path] for path in event["read"]]
            case "reads":
                self.notes += event["notes"]
            case kind:
                self._take_text(kind, event["text"])

    def _take_text(self, kind: str, text: str) -> None:
        if kind == "progress":
            self._progress(text)
        elif kind == "refusal":
            self._refusal = text
        elif kind == "stderr":
            self._stderr.append(text.rstrip())
        elif text not in self._warned and not _NOT_THE_USERS.match(text):
            self._warned.add(text)
            self._warn(text)
        if kind == "not installed":
            self._not_installed.append(text)

    def judge(self, status: int, program: str = "ansible-playbook") -> None:
        """Raises PlayError for a run that failed. The status and the totals decide, as a task may have been rescued."""
        if status == 0:
            self._refuse_masked_outputs()
            return
        # A host stops at its fatal failure, so any earlier one there was rescued.
        last = {failure["host"]: failure for failure in self._failures}
        fatal = [failure for host, failure in last.items() if host in self._totals.get("lost", ())]
        if fatal and all(map(_is_unreachable, fatal)):
            raise UnreachableError(_described(fatal), self.outputs, [failure["host"] for failure in fatal])
        if fatal:
            raise TaskError("\n".join([_described(fatal), *self._not_installed]), self.outputs)
        stderr = _shortened("\n".join(self._stderr).strip())
        message = self._refusal or f"{program} exited with {status}: {stderr}"
        raise PlayError("\n".join([message, *self._not_installed]), self.outputs)

    def _refuse_masked_outputs(self) -> None:
        """Raises PlayError for an output that Ansible has masked.

        Since 2.22, Ansible masks what came from a vault or a private prompt in the results that it shows us.
        """
        for name, value in self.outputs.items():
            if "$REDACTED$" in str(value):
                fix = f"to hand it on, use `set_stats: {{data: {{{name}: ...}}}}` in place of the fact"
                raise PlayError(f"Ansible has masked a secret in the fact output__{name}; {fix}")

    def recap(self) -> list[str]:
        """Ansible's counts, in one line for all the hosts that have the same."""
        hosts: dict[str, list[str]] = {}
        for host, counts in sorted(self._totals.get("counts", {}).items()):
            shown = (f"{name}={number}" for name, number in counts.items() if number or name in ("ok", "changed"))
            hosts.setdefault(" ".join(shown).replace("failures=", "failed="), []).append(host)
        return [f"{listed(names)}: {counts}" for counts, names in hosts.items()]

    def require_no_change(self) -> None:
        if self._changed:
            tasks = (f"  {task!r} on {listed(sorted(set(hosts)))}" for task, hosts in self._changed.items())
            raise TaskError("\n".join(["it is not idempotent; these tasks changed something on a second run:", *tasks]))

    def require_a_task(self) -> None:
        if not self._totals.get("hosts") and not self.tasks:
            raise TaskError("no play ran a task on any host; check the plays' `hosts` against the step's")


def _is_unreachable(failure: Mapping[str, Any]) -> bool:
    message, stderr = str(failure.get("msg", "")), str(failure.get("module_stderr", ""))
    return (
        failure["event"] == "unreachable"
        or ("Timeout" in message and "waiting for privilege escalation prompt" in message)
        or (stderr.startswith("ssh:") and "Host is unreachable" in stderr)
    )


def _described(failures: Iterable[Mapping[str, Any]]) -> str:
    """A paragraph for each failure. Hosts that failed alike share one."""
    hosts: dict[tuple[str, str], list[str]] = {}
    for failure in sorted(failures, key=_is_unreachable):
        hosts.setdefault((failure["task"], _cause(failure)), []).append(failure["host"])
    return "\n".join(
        f"task {task!r} failed on {listed(sorted(names), len(names))}: {cause}"
        for (task, cause), names in hosts.items()
    )


def _cause(failure: Mapping[str, Any]) -> str:
    if "censored" in failure:
        return "its output is hidden by no_log"
    lines = [_shortened(str(failure.get("msg") or failure.get("reason") or "it gave no message").strip())]
    parts = {
        "item": failure.get("item"),
        "exit code": failure.get("rc"),
        "stdout": failure.get("stdout") or failure.get("module_stdout"),
        "stderr": failure.get("stderr") or failure.get("module_stderr"),
    }
    for name, value in parts.items():
        if value is not None and str(value).strip():
            lines.append(f"  {name}: " + _shortened(str(value).strip()).replace("\n", "\n    "))
    of_the_module = " ".join(str(failure.get(name, "")) for name in ("msg", "module_stdout", "module_stderr"))
    if _NO_PYTHON.search(of_the_module):
        lines.append("  The machine has no Python, which Ansible's modules need. Use an image that has it, or install")
        lines.append("  it with a `raw` task in a first play that has `gather_facts: false`.")
    elif _OLD_PYTHON.search(of_the_module):
        lines.append("  The machine's Python is too old for this Ansible. ansible-core 2.16 still works with 3.6.")
    return "\n".join(lines)


def _shortened(text: str) -> str:
    """Cuts out the middle by whole lines, since half of a secret would not be recognised and hidden."""
    if len(text) <= _LONGEST_PART:
        return text
    head = text[: _LONGEST_PART // 2].rpartition("\n")[0]
    tail = text[-_LONGEST_PART // 2 :].partition("\n")[2]
    return f"{head}\n...\n{tail}" if head and tail else text
