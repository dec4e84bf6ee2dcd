"""Spells a route out for OpenSSH. Shells, copies, the inventory and ssh-config all use this one spelling."""

from __future__ import annotations

import shlex

from encamp.model import Route

# A machine that we have just made has a host key that nobody can vouch for, at an address others had before.
_DEFAULTS = {"StrictHostKeyChecking": "no", "UserKnownHostsFile": "/dev/null", "LogLevel": "ERROR"}


def quoted_path(path: str) -> str:
    """A path as an option's value, where `%` starts a token and a space ends the word."""
    path = path.replace("%", "%%")
    return '"{}"'.format(path.replace("\\", "\\\\").replace('"', '\\"')) if set(path) & set(" \"'#\\") else path


def options(route: Route) -> dict[str, str]:
    """Everything but the address, port, user and key."""
    chosen = dict(_DEFAULTS)
    if route.key:
        # An agent with many keys would use up the server's tries before ours is offered.
        chosen["IdentitiesOnly"] = "yes"
    if route.jump:
        # Not ProxyJump, which passes neither key nor options on to the jump host.
        words = [word.replace("%", "%%") for word in command(route.jump, BatchMode="yes")]
        chosen["ProxyCommand"] = shlex.join([*words[:-2], "-W", "[%h]:%p", *words[-2:]])
    given = {name.lower() for name in route.options}
    return {**{name: value for name, value in chosen.items() if name.lower() not in given}, **route.options}


def identity(route: Route) -> dict[str, str]:
    """The port, user and key as options."""
    # An unset port or user is left for the user's own configuration to fill in.
    port = None if route.personal and route.port == 22 else str(route.port)
    named = {"Port": port, "User": route.user, "IdentityFile": route.key and quoted_path(route.key)}
    return {name: value for name, value in named.items() if value}


def arguments(route: Route, chosen: dict[str, str]) -> list[str]:
    configuration = [] if route.personal else ["-F", "/dev/null"]
    return [*configuration, *(word for name, value in chosen.items() for word in ("-o", f"{name}={value}"))]


def command(route: Route, *flags: str, **extra: str) -> list[str]:
    """`ssh ... -- ADDRESS`, ready for a remote command."""
    return ["ssh", *flags, *arguments(route, {**extra, **identity(route), **options(route)}), "--", route.address]


def copy_command(route: Route, sources: list[str], target: str, *, upload: bool) -> list[str]:
    host = f"[{route.address}]" if ":" in route.address else route.address
    here = [path if path.startswith("/") else f"./{path}" for path in (sources if upload else [target])]
    there = [f"{host}:{path}" for path in ([target] if upload else sources)]
    chosen = {"BatchMode": "yes", **identity(route), **options(route)}
    return ["scp", "-r", "-p", *arguments(route, chosen), "--", *(here + there if upload else there + here)]
