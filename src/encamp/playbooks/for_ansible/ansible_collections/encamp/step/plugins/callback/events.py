"""Reports a run to Encamp, as one line of JSON for each event. The user's own output is left as it is."""

from __future__ import annotations

import io
import json
import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

from ansible.plugins.callback import CallbackBase

from ..plugin_utils.orders import ORDERS

DOCUMENTATION = """
name: events
type: notification
short_description: Reports to Encamp
description: Writes progress, outputs and failures to a descriptor that Encamp reads.
"""

_OF_A_FAILURE = ("msg", "rc", "stdout", "stderr", "module_stdout", "module_stderr", "censored", "reason", "item")
_LONGEST_PART = 2**16


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "notification"
    CALLBACK_NAME = "encamp.step.events"

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        os.set_inheritable(ORDERS["events"], False)
        if isinstance(sys.stdout, io.TextIOWrapper):  # or what goes to a pipe is held back until the end
            sys.stdout.reconfigure(line_buffering=True)
        self._lock = threading.Lock()
        self._pattern = ""

    def _say(self, event: str, **data: Any) -> None:
        line = json.dumps({"event": event, **data}, default=str).encode() + b"\n"
        with self._lock, os.fdopen(ORDERS["events"], "wb", closefd=False) as events:
            events.write(line)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._pattern = ",".join(play.hosts) if isinstance(play.hosts, list) else play.hosts

    def v2_playbook_on_no_hosts_matched(self) -> None:
        self._say("unmatched", pattern=self._pattern)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._say("task", task=_name(task))
        if "decrypt" in task.args:  # turned off, it has sftp send a file that Ansible never opens
            self._say("reads", notes=[["ran", "sftp"]])

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self.v2_playbook_on_task_start(task, False)

    def v2_playbook_on_vars_prompt(
        self,
        varname: str,
        private: bool = True,
        prompt: str | None = None,
        encrypt: str | None = None,
        confirm: bool = False,
        salt_size: int | None = None,
        salt: str | None = None,
        default: str | None = None,
        unsafe: bool | None = None,
    ) -> None:
        if os.isatty(0):
            return
        if default is None:  # Ansible would go on with the text "None" for an answer
            fix = f"set {varname} in the step's `vars`, or give the prompt a `default`"
            self._say("refusal", text=f"the prompt {prompt!r} needs an answer, and there is no terminal; {fix}")
            sys.exit(1)
        fix = f"set {varname} in the step's `vars` for another answer"
        self._say("warning", text=f"the prompt {prompt!r} takes its default, as there is no terminal; {fix}")

    def v2_runner_on_ok(self, result: Any) -> None:
        values = _part(result, "result")
        parts = [*_items(values), values]
        facts = {name: value for part in parts for name, value in (part.get("ansible_facts") or {}).items()}
        found: dict[str, Any] = {}
        for name, value in facts.items():
            if str(name).startswith("output__"):
                found.setdefault("outputs", {})[name.removeprefix("output__")] = value
        if "associated_topology" in facts:
            found["topology"] = facts["associated_topology"]
        commands = [part["cmd"] for part in parts if isinstance(part.get("cmd"), str | list)]
        if commands and ORDERS["reads"] and _ran_here(result):
            found["commands"] = commands
        if _part(result, "task").action.rpartition(".")[2] == "fetch":  # sftp writes these, unseen
            self._say("reads", notes=[["wrote", str(part["dest"])] for part in parts if part.get("dest")])
        if values.get("changed"):
            found.update(changed=_name(_part(result, "task")), host=_part(result, "host").get_name())
        if found:
            self._say("ok", **found)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if not ignore_errors:
            self._say_failure("failed", result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._say_failure("unreachable", result)

    def _say_failure(self, event: str, result: Any) -> None:
        values = _part(result, "result")
        failed = [item for item in _items(values) if item.get("failed") or item.get("unreachable")]
        cause = failed[0] if failed else values
        kept = {name: _shortened(cause[name]) for name in _OF_A_FAILURE if cause.get(name) not in (None, "")}
        self._say(event, task=_name(_part(result, "task")), host=_part(result, "host").get_name(), **kept)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        lost = sorted({*stats.failures, *stats.dark})
        counts = {host: stats.summarize(host) for host in stats.processed}
        self._say("totals", lost=lost, hosts=len(counts), counts=counts, outputs=stats.custom.get("_run", {}))


def _part(result: Any, name: str) -> Any:
    """A result's `host`, `task` or `result`, which have an underscore before Ansible 2.19."""
    return getattr(result, name) if hasattr(result, name) else getattr(result, f"_{name}")


def _shortened(value: Any) -> Any:
    """The first and the last lines of a part that is too long. Half a line could hold half a secret, and show it."""
    text, half = str(value), _LONGEST_PART // 2
    if len(text) <= _LONGEST_PART:
        return value
    head, tail = text[:half].rpartition("\n")[0], text[-half:].partition("\n")[2]
    return f"{head}\n({len(text) - len(head) - len(tail):,} characters are left out)\n{tail}"


def _name(task: Any) -> str:
    return str(task.name or task.action).strip()


def _items(values: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The results of a loop."""
    results = values.get("results")
    return [item for item in results if isinstance(item, Mapping)] if isinstance(results, list) else []


def _ran_here(result: Any) -> bool:
    task = _part(result, "task")
    place = task.delegate_to or _part(result, "host").get_name()
    return place not in ORDERS["machines"] or task.connection == "local" or task.action.endswith("synchronize")
