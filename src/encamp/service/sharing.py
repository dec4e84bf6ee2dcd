"""Colleagues' keys: putting them on an environment's machines, taking them off, and the routes that use them."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable

from encamp.engine.context import Context
from encamp.engine.pacing import together
from encamp.errors import PermanentError
from encamp.model import Host, Route
from encamp.records import Record, RecordState, machine_key, profile_of
from encamp.service.access import Access
from encamp.service.workspace import Workspace
from encamp.ssh import authorized
from encamp.text import label_value

_LOGINS_AT_ONCE = 16


def can_share(machine: Record) -> bool:
    """Says whether a machine takes a colleague's key. Encamp never changes an external one."""
    return not machine.external and machine.profile is not None and profile_of(machine)["connection"] == "ssh"


def machines_of(context: Context) -> list[Record]:
    return [record for record in context.records.values() if record.kind == "machine"]


def _running(context: Context) -> list[Record]:
    return [each for each in machines_of(context) if can_share(each) and each.state == RecordState.READY]


def _workspace(context: Context) -> Workspace:
    return Workspace(context.journal.store.home, context.environment)


async def bring_in_line(context: Context) -> dict[str, str]:
    """Leaves the keys of today's colleagues, and no others, on each running machine. Returns why any has failed."""
    shares, journal = context.environment.shares, context.journal
    # One that has failed, or whose start was cut short, may take logins all the same.
    keyed = [each for each in machines_of(context) if each.colleagues and each.state != RecordState.STOPPED]
    machines = list({each.key: each for each in (*keyed, *(_running(context) if shares else ()))}.values())
    if not machines:
        return {}
    for machine in machines:  # record, then act: whoever comes after a kill knows where a key may be
        machine.colleagues = sorted({*machine.colleagues, *shares})
        if user := machine.facts.get("user"):
            machine.shared_accounts = sorted({*machine.shared_accounts, user})
        journal.save(machine)
    await journal.commit()

    async def set_keys(machine: Record, route: Route) -> None:
        # It starts as the pool's tag for a host does, so that these keys go too when a host is given back.
        tag = f"{authorized.tag_of(journal.store.id, machine.id or '')}share"
        await authorized.set_keys(route, tag, [share["public_key"] for share in shares.values()])
        for former in [each for each in machine.shared_accounts if each != route.user]:
            try:
                await authorized.set_keys(dataclasses.replace(route, user=former), tag, [])
                machine.shared_accounts = [each for each in machine.shared_accounts if each != former]
            except PermanentError as error:  # it may have been closed on purpose, and must not fail every revoke
                left = f"colleagues' keys may still be in the account of {former}, its earlier `user`: {error}"
                journal.say(machine.key, "warning", left, "warning")
        machine.colleagues = sorted(shares)
        journal.save(machine)

    return await _on_each(context, machines, set_keys)


async def try_logins(context: Context, colleague: str) -> dict[str, str]:
    """Returns why the colleague's key does not work on any running machine. An sshd may read its keys elsewhere."""
    key = _key_file(context, colleague)
    return await _on_each(context, _running(context), lambda _, route: authorized.try_login(_with_key(route, key)))


async def _on_each(
    context: Context, machines: Iterable[Record], work: Callable[[Record, Route], Awaitable[None]]
) -> dict[str, str]:
    access, slots = Access(context.records, _workspace(context)), asyncio.Semaphore(_LOGINS_AT_ONCE)
    failures = {}

    async def attempt(machine: Record) -> None:
        try:
            route = access.route(machine)
            if route is None:
                raise PermanentError("it has no address")
            async with slots:
                await work(machine, route)
        except PermanentError as error:
            failures[machine.key] = str(error)

    await together(map(attempt, machines))
    return dict(sorted(failures.items()))


async def follow(context: Context) -> None:
    """Brings keys in line after machines have been made or started. That has been done, so a failure only warns."""
    name = context.environment.name
    for key, why in (await bring_in_line(context)).items():
        fix = f"give `encamp share -e {name}`, or its --revoke, again"
        context.journal.say(key, "warning", f"its colleagues' keys may be out of date: {why}; {fix}", "warning")


def hosts_for(context: Context, colleague: str, hosts: Iterable[Host]) -> list[Host]:
    """Returns the machines as a colleague gets them: with the colleague's key, and nothing of the owner's."""
    key, hide = _key_file(context, colleague), context.journal.hide

    def for_colleague(host: Host) -> Host:
        withheld = _why_withheld(context.records[machine_key(host.name)], context.environment.owner)
        route = _without_options(_with_key(host.route, key)) if host.route and not withheld else None
        # These may hold a password, or have Ansible run a program on the colleague's computer.
        variables = {name: value for name, value in host.variables.items() if not name.startswith("ansible_")}
        words = {name: hide(getattr(host, name)) for name in ("id", "hostname", "role", "domain", "os")}
        return dataclasses.replace(host, route=route, withheld=withheld, variables=hide(variables), **words)

    return [for_colleague(host) for host in hosts]


def _why_withheld(machine: Record, owner: str) -> str | None:
    if can_share(machine) or machine.profile is None:
        return None
    what = "is external" if machine.external else f"has `connection: {profile_of(machine)['connection']}`"
    return f"it {what}, so it takes no colleague's key; ask {owner} to do it"


def _key_file(context: Context, colleague: str) -> str:
    workspace, name = _workspace(context), f"key-of-{label_value(colleague)}"
    workspace.write(name, context.environment.shares[colleague]["private_key"])
    return str(workspace.folder / name)


def _with_key(route: Route, key: str) -> Route:
    """The route with this key wherever it had one, and with no password."""
    jump = route.jump and _with_key(route.jump, key)
    return dataclasses.replace(route, key=route.key and key, password=None, jump=jump)


def _without_options(route: Route) -> Route:
    """A `ProxyCommand` among them would run on the colleague's computer."""
    return dataclasses.replace(route, options={}, jump=route.jump and _without_options(route.jump))
