"""Spells a route out for OpenSSH. Shells, copies, the inventory and ssh-config all use this one spelling.

OpenSSH keeps the first value that it meets for an option, and reads the command line before ~/.ssh/config.
So whatever is spelt out here wins, and the user's configuration fills in the rest.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from encamp.model import Route

# A machine that we have just made has a host key that nobody can vouch for, at an address others had before.
_DEFAULTS = {"StrictHostKeyChecking": "no", "UserKnownHostsFile": "/dev/null", "LogLevel": "ERROR"}

# Undoes what a ~/.ssh/config may hold for the user's own interactive logins.
_NOT_INTERACTIVE = {
    "RemoteCommand": "none",
    "RequestTTY": "auto",
    "PermitLocalCommand": "no",
    "ClearAllForwardings": "yes",
    "ForwardX11": "no",
    "IgnoreUnknown": "*",  # those that follow came with OpenSSH 8.7
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
}
# The same, for ssh alone: scp and sftp refuse it.
FOR_SSH_ALONE = ("-o", "IgnoreUnknown=*", "-o", "SessionType=default")

_FORWARDS = {"localforward", "remoteforward", "dynamicforward", "tunnel"}
_KEY_FIRST = "publickey,gssapi-with-mic,hostbased,keyboard-interactive,password"


def quoted_path(path: str) -> str:
    """A path as an option's value, where `%` starts a token and a space ends the word."""
    path = path.replace("%", "%%")
    if not re.search(r"""[\s"'#\\]""", path):
        return path
    escaped = path.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


def identity(route: Route) -> dict[str, str]:
    """The port, user and key as options. What the file does not set is left to the user's configuration."""
    named = {
        "Port": None if route.port_is_open else str(route.port),
        "User": route.user,
        "IdentityFile": route.key and quoted_path(route.key),
    }
    return {name: value for name, value in named.items() if value}


def options(route: Route) -> dict[str, str]:
    """Everything but the address, port, user and key."""
    ours = dict(_DEFAULTS)
    if route.key:
        # An agent with many keys would use up the server's tries before ours is offered.
        ours["IdentitiesOnly"] = "yes"
    if route.key and route.personal:
        ours.update(PubkeyAuthentication="yes", PreferredAuthentications=_KEY_FIRST)
    if route.jump:
        ours["ProxyCommand"] = _proxy_command(route.jump)
    if route.jump and route.personal:
        ours["ProxyUseFdpass"] = "no"
    return {**_not_among(ours, route.options), **route.options}


def arguments(route: Route, chosen: Mapping[str, str]) -> list[str]:
    """`chosen` as words for ssh, scp or sftp, with those that keep the user's configuration in its place."""
    if not route.personal:
        return ["-F", "/dev/null", *_words(chosen)]
    undoing = _not_among(_NOT_INTERACTIVE, chosen)
    if _FORWARDS & {name.lower() for name in chosen}:
        undoing.pop("ClearAllForwardings", None)  # it would clear the file's own too
    # Ours come last, so that a misspelt option of the file's is still an error.
    return _words({**chosen, **undoing})


def command(route: Route, *flags: str, **extra: str) -> list[str]:
    """`ssh ... -- ADDRESS`, ready for a remote command."""
    chosen = {**extra, **identity(route), **options(route), **_sharing(route)}
    session = FOR_SSH_ALONE if route.personal else ()
    return ["ssh", *flags, *arguments(route, chosen), *session, "--", route.address]


def copy_command(route: Route, sources: list[str], target: str, *, upload: bool) -> list[str]:
    """The `scp` command that copies `sources` to `target`, in one direction or the other."""
    host = f"[{route.address}]" if ":" in route.address else route.address

    def here(path: str) -> str:
        return path if path.startswith("/") else f"./{path}"  # or a colon in it would name a host

    def there(path: str) -> str:
        return f"{host}:{path}"

    paths = [*map(here, sources), there(target)] if upload else [*map(there, sources), here(target)]
    chosen = {"BatchMode": "yes", **identity(route), **options(route), **_sharing(route)}
    return ["scp", "-r", "-p", *arguments(route, chosen), "--", *paths]


def _sharing(route: Route) -> dict[str, str]:
    """Keeps a login off the user's open connections, which may lead to another port, account or network.

    One that the file gives nothing but an address may ride on them, as `ssh ADDRESS` would: behind a second
    factor, that is the only way in. None becomes a master itself, which would outlive its command.
    """
    if not route.personal or any(name.lower().startswith("control") for name in route.options):
        return {}
    is_as_typed = not (identity(route) or route.jump or _names_a_proxy(route))
    return {"ControlMaster": "no"} if is_as_typed else {"ControlPath": "none"}


def _proxy_command(jump: Route) -> str:
    """Returns the ProxyCommand for a jump host. ProxyJump would pass neither key nor options on to it."""
    words = ["ssh", *arguments(jump, {"BatchMode": "yes", **identity(jump), **options(jump)})]
    if jump.personal:
        # As `ssh -J` does, it rides on an open connection to the jump host, unless that may be another host.
        # Not by the word ControlPath: on seeing that in any argument, Ansible stops sharing its own connections.
        is_as_typed = jump.port_is_open and not (jump.jump or _names_a_proxy(jump))
        words += ["-o", "ControlMaster=no"] if is_as_typed else ["-S", "none"]
    escaped = [word.replace("%", "%%") for word in words]
    return shlex.join([*escaped, "-W", "[%h]:%p", "--", jump.address.replace("%", "%%")])


def _names_a_proxy(route: Route) -> bool:
    return any(name.lower() in ("proxyjump", "proxycommand") for name in route.options)


def _not_among(ours: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    taken = {name.lower() for name in given}
    return {name: value for name, value in ours.items() if name.lower() not in taken}


def _words(chosen: Mapping[str, str]) -> list[str]:
    return [word for name, value in chosen.items() for word in ("-o", f"{name}={value}")]
