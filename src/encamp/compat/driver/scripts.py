"""A step's `checkReady` and `getOutputs` scripts. They run in the sandbox, with no network and no credentials."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from encamp.compat.driver import kegd
from encamp.compat.driver.base import Job
from encamp.compat.driver.wire import Code, StepError
from encamp.playbooks import sandbox
from encamp.playbooks.runner import Runner
from encamp.playbooks.transcript import PlayError
from encamp.text import counted, span

Look = Callable[[], Awaitable[Mapping[str, Any]]]
"""Gives a resource's `objects` and `releases`, as the cluster has them now."""

_SECONDS = 30.0
_MEMORY = 512 * 2**20
_LEAST_INTERVAL = 0.2


class _ScriptRunner(Runner):
    async def call(self, job: Mapping[str, Any]) -> dict[str, Any]:
        async with asyncio.timeout(_SECONDS), self._supervised() as (folder, do):
            *confined, end = sandbox.command(folder, hidden=self.hidden)
            # The supervisor adds the words that start a playbook's job. They become arguments, which the host ignores.
            host = [*confined, "--unshare-net", end, sys.executable, "-I", "-m", "encamp.compat.driver.script_host"]
            return (await do({**job, "memory": _MEMORY, "environment": {}, "sandbox": host}, "it")).outputs


async def _call(job: Job, function: str, script: Mapping[str, Any], look: Look) -> dict[str, Any]:
    name, given = script["name"], {"function": function, "props": kegd.context_of(job), **await look()}
    try:
        result = await _ScriptRunner(**vars(job.runner())).call({**script, **given})
    except TimeoutError:
        raise StepError(Code.INTERNAL, f"{name}: it ran for more than the limit of {span(_SECONDS)}") from None
    except PlayError as error:
        raise StepError(Code.INTERNAL, f"{name}: {error}") from None
    for entry in result.get("log", ()):
        job.progress(f"{name}: {entry}")
    reason = result.get("reason", "it ended its own process, and so gave no result")
    if reason is not None:
        raise StepError(Code.INTERNAL, f"{name}: {reason}")
    return result


async def wait_until_ready(job: Job, script: Mapping[str, Any], look: Look) -> None:
    clock = asyncio.get_running_loop().time
    began, attempts, interval = clock(), 1, max(script["interval"], _LEAST_INTERVAL)
    while (await _call(job, "checkReady", script, look))["is_waiting"]:
        is_late = clock() + interval > began + script["timeout"]
        if is_late or 0 <= script["attempts"] <= attempts:
            tried = f"{counted(attempts, 'attempt')} in {span(clock() - began)}"
            limit = "timeoutSeconds" if is_late else "maxAttempts"
            raise StepError(
                Code.INTERNAL, f"{script['name']}: not ready after {tried}; if it needs more, raise `{limit}`"
            )
        await asyncio.sleep(interval)
        attempts += 1


async def outputs(job: Job, script: Mapping[str, Any], look: Look) -> dict[str, Any]:
    return dict((await _call(job, "getOutputs", script, look))["outputs"])
