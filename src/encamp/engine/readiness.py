"""Waits until a machine takes a real login, and notices if it dies meanwhile."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from encamp.engine.context import Context
from encamp.engine.making import raise_if_failed
from encamp.engine.pacing import Deadline, UnhealthyError, cancel
from encamp.engine.sighting import sight
from encamp.errors import NoLoginError, NotReadyError, PermanentError, ProviderError, TransientError
from encamp.model import Phase
from encamp.records import Record, RecordState, profile_of

Probe = Callable[[Record], Awaitable[str]]
"""Logs in once. Returns the address that answered, or raises TransientError with what is in the way."""

_PACE = (0.05, 2.0)
_SECONDS_BETWEEN_VIGILS = 15.0
_LEAST_SECONDS_FOR_A_TRY = 3.0
_SECONDS_BEFORE_ADVICE = 30.0  # until then it is most likely just booting
_SECONDS_FOR_THE_CONSOLE = 20.0
_CONSOLE_LINES, _CONSOLE_COLUMNS = 15, 200


def facts_of(record: Record, parts: Iterable[Record]) -> dict[str, Any]:
    """Where and how to log in: the cloud's outputs, its parts' over them, and the file's settings."""
    facts = dict(record.outputs)
    for part in parts:
        for name, value in part.outputs.items():
            both = isinstance(value, dict) and isinstance(facts.get(name), dict)
            facts[name] = {**facts[name], **value} if both else value
    profile = profile_of(record)
    candidates = facts.get("candidates") or [None]
    answered = record.facts.get("address")
    facts.setdefault("address", answered if answered in candidates else candidates[0])
    facts.setdefault("addresses", {})
    facts.setdefault("port", profile["ssh"].get("port", 5986 if profile["connection"] == "winrm" else 22))
    if "image_user" in record.facts:  # the machine has named its user, which beats its provider's guess
        facts["user"] = facts["image_user"] = record.facts["image_user"]
    return {**facts, "user": profile["user"] or facts.get("user"), "hostname": profile["hostname"]}


async def wait_for_login(context: Context, record: Record, probe: Probe, timeout: float | None) -> None:
    watches = [_log_in(context, record, probe, timeout or context.kind(record).timeout)]
    if not record.external:
        watches.append(_keep_vigil(context, record))
    tasks = [asyncio.create_task(watch) for watch in watches]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task in done).result()
    except (UnhealthyError, PermanentError) as error:
        # The machine is about to be deleted, and what it wrote goes with it.
        console = await _end_of_console(context, record)
        if not console:
            raise
        kind = UnhealthyError if isinstance(error, UnhealthyError) else PermanentError
        raise kind(f"{error}\nIts console ends with:\n{console}") from error
    finally:
        await cancel(tasks)


async def _end_of_console(context: Context, record: Record) -> str:
    if record.external:
        return ""
    request, kind = context.request(record), context.kind(record)
    try:
        written = await context.cloud(record.site).once(lambda: kind.console(request), _SECONDS_FOR_THE_CONSOLE)
    except ProviderError:  # the failure to report is the login's
        return ""
    # Hidden before it is cut, since half a secret would not be recognised.
    lines = [line.rstrip() for line in context.journal.hide.message(written).splitlines() if line.strip()]
    return "\n".join(f"  {line[:_CONSOLE_COLUMNS]}" for line in lines[-_CONSOLE_LINES:])


async def _log_in(context: Context, record: Record, probe: Probe, timeout: float) -> None:
    deadline = Deadline(timeout, _PACE, share=0.1)
    error, said = TransientError("no answer"), None
    while True:
        try:
            async with asyncio.timeout(max(deadline.left, _LEAST_SECONDS_FOR_A_TRY)):
                record.facts["address"] = await probe(record)
                return
        except TransientError as latest:
            error = latest
        except TimeoutError:
            pass
        problem = str(error)
        if isinstance(error, NoLoginError) and error.fix and deadline.waited >= min(_SECONDS_BEFORE_ADVICE, timeout):
            problem += f"; {error.fix}"
        if problem != said:
            context.journal.say(record.key, RecordState.PENDING, f"waiting for login: {(said := problem)}")
        try:
            pause = deadline.pause(f"no login: {problem}")
        except UnhealthyError as late:
            if isinstance(error, NotReadyError):
                raise
            # It runs, so the fault is in the way to it, and a new one would do no better.
            raise PermanentError(str(late)) from None
        await asyncio.sleep(max(pause, min(error.retry_after or 0, deadline.left)))


async def _keep_vigil(context: Context, record: Record) -> None:
    """Ends only by raising. It asks for few listings itself, and reads all that others or events bring."""
    grace = context.cloud(record.site).provider.grace
    # Just after a start, a late listing still shows it stopped.
    trusted_from = context.clock() + grace if record.proven else 0.0
    while True:
        sighting = await sight(context, record, _SECONDS_BETWEEN_VIGILS, outputs=False)
        if sighting.is_gone:
            raise UnhealthyError("it vanished before it took a login")
        if sighting.found and context.clock() >= trusted_from:
            raise_if_failed(sighting.found)
            if sighting.found.phase == Phase.STOPPED:
                raise UnhealthyError(f"it stopped before it took a login: {sighting.found.message}".rstrip(": "))
