"""Loaded by Ansible, in its own process: puts on_host.py before each Python module that it pipes to a host.

Ansible has no hook for that, so two methods are wrapped. Anything that does not look as expected goes unchanged.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase

_ON_HOST = Path(__file__).parent.with_name("on_host.py").read_text()
_KEEP_IN = "/dev/shm/.encamp-bytecode-"  # not /tmp, which plays empty, images keep, and users mount from outside
_MODULE = b"\n_ANSIBALLZ_WRAPPER = True"
_START = b"\nif __name__ == "

_execute_module, _execute_command = ActionBase._execute_module, ActionBase._low_level_execute_command


def _may_keep(action: Any, variables: dict[str, Any]) -> bool:
    # The variables are the inventory host's, and say nothing of wherever else the task may run.
    if action._task.delegate_to or action._connection.transport == "local":
        return False
    if "encamp_keep_bytecode" not in variables:
        return "_encamp_disposable" in variables and variables["_encamp_disposable"] == variables.get("ansible_host")
    try:
        return bool(boolean(action._templar.template(variables["encamp_keep_bytecode"]), strict=False))
    except AnsibleError:
        return False


def _noting_the_host(action: Any, *arguments: Any, **named: Any) -> Any:
    action._encamp_keep_in = _KEEP_IN if _may_keep(action, named.get("task_vars") or {}) else None
    return _execute_module(action, *arguments, **named)


def _with_our_start(action: Any, *arguments: Any, **named: Any) -> Any:
    piped = named.get("in_data")
    if isinstance(piped, bytes) and _MODULE in piped and _START in piped:
        ours = f"{_ON_HOST}\ncompile_once({getattr(action, '_encamp_keep_in', None)!r})"
        before, start, after = piped.rpartition(_START)
        named["in_data"] = before + f"\nexec({ours!r}, {{}})".encode() + start + after
    return _execute_command(action, *arguments, **named)


ActionBase._execute_module, ActionBase._low_level_execute_command = _noting_the_host, _with_our_start


class CallbackModule(CallbackBase):  # type: ignore[misc]
    """It reports nothing. A callback is what Ansible loads before any task, without being asked."""

    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "encamp_compile_once"
