"""Says why a login failed, and whether waiting can mend it."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from encamp.errors import KeyRefusedError, NoLoginError, PermanentError, SettingError, TransientError
from encamp.model import Route
from encamp.ssh import openssh, remote

# When a jump host fails, ssh's last lines only say that its own connection was closed.
_ECHOES = ("kex_exchange_identification", "Connection closed by UNKNOWN")
_BAD_OPTION = re.compile(r"^command-line:? line 0: (.*)", re.MULTILINE)
_REMOVAL = re.compile(r"^ *(ssh-keygen -f .*)", re.MULTILINE)

NEEDS_SSHD = "; sshd must be running there, on that port"
NEEDS_A_WAY = (
    "if that lasts, open the port in its `security_groups` or firewall, "
    "or if the address is private, give it `public_ip` or `ssh.jump`"
)


def place(route: Route) -> str:
    """`user@address:port`, without the parts that the user's own configuration decides."""
    user = f"{route.user}@" if route.user else ""
    port = "" if route.port_is_open else f":{route.port}"
    return f"{user}{route.address}{port}"


async def explain(route: Route, stderr: str) -> PermanentError | TransientError:
    """The error for an `ssh` that could not log in, and said `stderr`."""
    where, said = place(route), last_line(_without_echoes(stderr)) or last_line(stderr) or "ssh could not connect"
    bad_option = _BAD_OPTION.search(stderr)
    if bad_option:
        return PermanentError(f"ssh refuses an option: {bad_option[1].strip()}; correct `ssh.options`")
    if "Host key verification failed" in stderr:
        return PermanentError(f"{where}: {_about_the_host_key(stderr)}")
    # Only the user's own configuration could bring another key, so without it there is no need to wait for a refusal.
    if "Permission denied" in stderr or not route.personal:
        locked = await _locked_key(route)
        if locked:
            fix = f"run `ssh-add {shlex.quote(locked)}`, after `eval $(ssh-agent)` if you have no agent"
            return PermanentError(f"the key {locked} is locked by a passphrase, and no agent holds it; {fix}")
    if "Permission denied" in said and (route.jump is None or f"@{route.address}:" in said):
        return KeyRefusedError(f"{where}: {said}")
    if any(words in said for words in ("timed out", "unreachable", "No route")):
        return NoLoginError(f"{where}: {said}", NEEDS_A_WAY)
    return TransientError(f"{where}: {said}{NEEDS_SSHD if 'Connection refused' in said else ''}")


async def unused_proxy(route: Route) -> str:
    """Words to add when the user's own `ssh` would take a proxy that this route does not, and else none."""
    while route.jump:
        route = route.jump
    if route.personal or any(name.lower() == "proxycommand" for name in route.options):
        return ""
    settings = await _settings(["ssh", "-G", "--", route.address])
    proxy = settings.get("proxyjump") or settings.get("proxycommand")
    if not proxy:
        return ""
    return (
        f"; your ~/.ssh/config reaches {route.address} through `{proxy}`, but is not read for machines that "
        "Encamp makes: give it `ssh: {jump: USER@HOST}`"
    )


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()


def _without_echoes(stderr: str) -> str:
    return "\n".join(line for line in stderr.splitlines() if not line.startswith(_ECHOES))


def _about_the_host_key(stderr: str) -> str:
    if "HAS CHANGED" not in stderr:
        return "its host key is unknown, and `StrictHostKeyChecking` forbids that; log in once with `ssh` to accept it"
    removal = _REMOVAL.search(stderr)
    command = removal[1].strip() if removal else "ssh-keygen -R"
    return f"its host key has changed; if the machine was reinstalled, forget the old one with `{command}`"


async def _locked_key(route: Route) -> str | None:
    """The first key on the way to the machine that ssh cannot use without asking."""
    from encamp.ssh import keys  # slow to import

    earlier = await _locked_key(route.jump) if route.jump else None
    if earlier or not route.key or not keys.is_locked(route.key):
        return earlier
    agent = (await _settings(openssh.command(route, "-G"))).get("identityagent", "SSH_AUTH_SOCK")
    socket = os.environ.get(agent.removeprefix("$"), "") if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", agent) else agent
    held = await remote.execute(["ssh-add", "-L"], env={**os.environ, "SSH_AUTH_SOCK": str(Path(socket).expanduser())})
    try:
        return None if keys.public_half(route.key) in held.stdout else route.key
    except SettingError:
        return route.key  # without its public half, ssh cannot ask the agent either


async def _settings(words: list[str]) -> dict[str, str]:
    """What `ssh -G` says that it would do."""
    try:
        printed = (await remote.execute(words)).stdout
    except PermanentError:  # there is no ssh here, and so no configuration of it
        return {}
    return dict(line.split(" ", 1) for line in printed.splitlines() if " " in line)
