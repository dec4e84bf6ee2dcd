"""`doctor`, `gc` and `down --id`."""

from __future__ import annotations

import dataclasses

from encamp.engine.pacing import together
from encamp.errors import InputError
from encamp.pool.model import WHOLE_HOSTS
from encamp.server import bodies, views
from encamp.server.caller import Caller
from encamp.server.routes.common import CurrentCaller, api_router
from encamp.service import doctor, wire
from encamp.service.collecting import Collector
from encamp.service.providers import Directory
from encamp.service.report import Collection, Finding, Garbage
from encamp.text import span, suggest

router = api_router("housekeeping")


def _offered(caller: Caller) -> list[str]:
    return list(dict.fromkeys([*caller.server.offer.sites, *caller.server.open_types(), WHOLE_HOSTS]))


def check_offered(caller: Caller, provider: str | None) -> None:
    if provider is not None and provider not in _offered(caller):
        raise InputError(f"this server has no provider {provider!r}; {suggest(provider, _offered(caller))}")


@router.get("/providers")
async def check_providers(caller: CurrentCaller) -> list[Finding]:
    """Which of the server's providers work. Only administrators are told more."""
    directory = Directory(caller.service, None)
    examining = together(doctor.examine_provider(caller.service, directory, name) for name in _offered(caller))
    findings = await caller.server.threads.at_work(examining)
    if caller.identity.admin:
        return findings
    return [dataclasses.replace(each, message="on the server" if each.ok else "tell the operator") for each in findings]


@router.post("/gc")
async def collect(caller: CurrentCaller, body: bodies.Collecting) -> Collection:
    """What has expired or been orphaned. Owners see their own expired environments, and administrators all."""
    check_offered(caller, body.provider)
    if body.remove:
        await caller.write(caller.note, "gc", body.provider or "")
    if caller.identity.admin:
        collecting = caller.service.collect(None, body.provider, grace=body.grace, remove=body.remove)
        return await caller.server.threads.at_work(collecting)
    now, garbage = caller.server.clock(), []
    known = await caller.read(caller.service.all_known)
    for environment in (each for each in known if each.expires and each.expires <= now):
        found = Garbage(
            name=environment.name,
            id=environment.id,
            reason=f"expired {span(now - (environment.expires or 0))} ago",
            provider=None,
            resources=list(await caller.read(caller.server.store.records, environment.id)),
        )
        garbage.append(await _taken_down(caller, found) if body.remove else found)
    return Collection(garbage=garbage, providers=[body.provider] if body.provider else _offered(caller), errors={})


async def _taken_down(caller: Caller, garbage: Garbage) -> Garbage:
    queued = await caller.submit_down(garbage.name)
    operation = views.operation(await caller.wait_for(queued.id, None))
    error = operation.error.message if operation.error else None
    return dataclasses.replace(garbage, removed=operation.status == "succeeded", error=error)


@router.post("/gc/erase")
async def erase(caller: CurrentCaller, body: bodies.Erasing) -> list[str]:
    """Removes all that carries an environment's id on one provider. It must be ended, and yours or unknown."""
    check_offered(caller, body.provider)
    known = next(iter(await caller.read(lambda: caller.server.store.environments(id=body.id))), None)
    if known is None or known.owner != caller.owner:
        await caller.admin_only("erase by an id that is not of their own environments")
    if known and known.status != "down":
        raise wire.ConflictError(f"{body.id} is {known.name} of {known.owner}, which is up; take that down")
    await caller.write(caller.note, "gc.erase", f"{body.id} on {body.provider}")
    collector = Collector(caller.service, Directory(caller.service, None))
    return await caller.server.threads.at_work(collector.erase(body.id, body.provider, purge=body.purge))
