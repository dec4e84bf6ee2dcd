"""The options that commands share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

OWN_FAILURE = 125  # of `run`, whose other exit codes are its command's

_JSON, _FILE, _OWNER = "encamp.json", "encamp.file", "encamp.owner"
_ON_AN_ENVIRONMENT = re.compile(
    r"`encamp (up|down|status|events|extend|move|scale|start|stop|share|heal|logs|collect)\b"
)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def duration(text: str) -> float:
    from encamp.values import parse_duration

    return parse_duration(text)


def lifetime(text: str) -> float:
    seconds = duration(text)
    if not seconds:
        raise ValueError("must be longer than 0s")
    return seconds


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def _note_json(ctx: click.Context, _: click.Parameter, value: bool) -> bool:
    ctx.meta[_JSON] = value
    return value


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(_JSON))


def _not_empty(ctx: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """Refuses an empty value, so that `down -e "$UNSET"` does not mean the default environment."""
    if value == "" and not ctx.resilient_parsing:
        raise click.BadParameter("it is empty")
    if parameter.name in ("file", "owner"):
        ctx.meta[_FILE if parameter.name == "file" else _OWNER] = value
    return value


def given_owner() -> str | None:
    """Returns this command's --owner."""
    return click.get_current_context().meta.get(_OWNER)


def with_flags(advice: str) -> str:
    """Adds this command's file and owner to the commands in some advice, which would otherwise mean others."""
    file, whose = click.get_current_context().meta.get(_FILE), given_owner()
    if whose:
        advice = _ON_AN_ENVIRONMENT.sub(lambda found: f"{found[0]} --owner {shlex.quote(whose)}", advice)
    return advice.replace("`encamp up", f"`encamp up -f {shlex.quote(file)}") if file else advice


def _complete(names: Callable[[Any, click.Context], list[str]]) -> Callable[..., list[str]]:
    def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
        from encamp.client import open_service
        from encamp.errors import EncampError

        with suppress(EncampError):
            return [name for name in names(open_service(owner=ctx.meta.get(_OWNER)), ctx) if name.startswith(start)]
        return []

    return complete


@_complete
def _environments(service: Any, ctx: click.Context) -> list[str]:
    return [each.name for each in service.all_known() if each.status != "down"]


@_complete
def complete_machines(service: Any, ctx: click.Context) -> list[str]:
    hosts = service.hosts(service.name_of(ctx.params.get("file"), ctx.params.get("name")))
    return sorted({name for host in hosts for name in ("all", host.name, *host.groups)})


file = click.option(
    "-f",
    "--file",
    type=click.Path(readable=False),
    metavar="FILE",
    callback=_not_empty,
    help="The file, or its folder. Default: ./encamp.yaml.",
)
owner = click.option(
    "--owner",
    metavar="NAME",
    callback=_not_empty,
    expose_value=False,
    help="Whose environments: anybody's for an administrator, or those shared with you. Default: your own.",
)
environment = _together(
    file,
    owner,
    click.option(
        "-e",
        "--env",
        "name",
        metavar="NAME",
        callback=_not_empty,
        shell_complete=_environments,
        help="The environment. Default: the file's name.",
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, callback=_note_json, help="Print JSON.")
variables = click.option(
    "--var", "variables", type=assignment, multiple=True, metavar="K=V", help="Set ${vars.K}. It is remembered."
)
ttl = click.option("--ttl", type=lifetime, metavar="D", help="End this long from now, such as 4h.")
wanted = _together(
    variables,
    ttl,
    click.option(
        "--replace",
        multiple=True,
        metavar="NAME",
        shell_complete=complete_machines,
        help="Make this machine, group or volume anew.",
    ),
    click.option("--reset", is_flag=True, help="Forget what --var, scale, stop, extend and fallbacks chose."),
)
lock_timeout = click.option(
    "--lock-timeout", type=duration, metavar="D", help="How long to wait for another command on it. Default: 30m."
)
changes = _together(environment, lock_timeout, as_json)
machines = click.argument("patterns", nargs=-1, metavar="[PATTERN]...", shell_complete=complete_machines)


def verbosity(meaning: str) -> Callable[[F], F]:
    return click.option(
        "-v", "--verbose", "verbosity", count=True, callback=lambda *given: min(given[-1], 6), help=meaning
    )
