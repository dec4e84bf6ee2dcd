"""What the pool does on a host, with its own login: grant and revoke a key, prepare and clean."""

from __future__ import annotations

import shlex
from pathlib import Path

from encamp.booking.model import PoolHost, Rules
from encamp.errors import PermanentError, SettingError
from encamp.model import Host, Route
from encamp.spec.bundle import Bundle
from encamp.ssh import remote

_KEYS = '"$HOME/.ssh/authorized_keys"'


def route_to(host: PoolHost, rules: Rules) -> Route:
    properties = host.properties
    port, key = properties.get("port", "22"), properties.get("key", rules.key)
    if not (port.isascii() and port.isdigit()):
        raise PermanentError(f"its port, {port!r}, is not a number")
    user = properties.get("user", rules.user)
    # A few tries, so that one lost packet does not put a host into quarantine.
    options = {"ConnectionAttempts": "3"}
    return Route(properties.get("address", host.name), int(port), user, key, options, personal=key is None)


class Steward:
    def __init__(self, host: PoolHost, rules: Rules, scratch: Path) -> None:
        self._host, self._rules, self._scratch = host, rules, scratch

    async def hand_over(self, public_key: str, token: str) -> None:
        # The empty line first, in case the file's last one has no end.
        add = f'{{ [ -z "$(tail -c 1 {_KEYS})" ] || echo; cat; }} >>{_KEYS}'
        line = f'umask 077; mkdir -p "$HOME/.ssh" && touch {_KEYS} && {{ grep -qF {_tag(token)} {_KEYS} || {add}; }}'
        await self._run("granting the key", line, f"{public_key} {_tag(token)}\n".encode())
        await self._play("prepare", self._rules.prepare)

    async def take_back(self, token: str) -> None:
        # Into a copy and then moved, so that no moment leaves the pool's own key out.
        keep = f"cp -p {_KEYS} {_KEYS}.encamp && {{ grep -vF {_tag(token)} {_KEYS} >{_KEYS}.encamp; [ $? -le 1 ]; }}"
        await self._run("revoking the key", f"[ ! -e {_KEYS} ] || {{ {keep} && mv {_KEYS}.encamp {_KEYS}; }}")
        await self._play("clean", self._rules.clean)

    async def _run(self, what: str, line: str, stdin: bytes | None = None) -> None:
        route = route_to(self._host, self._rules)
        result = await remote.run(route, f"sh -c {shlex.quote(line)}", stdin=stdin, connect_seconds=10)
        if not result.ok:
            raise PermanentError(f"{what} failed: {result.stderr.strip()[-300:]}")

    async def _play(self, what: str, playbook: str | None) -> None:
        if playbook is None:
            return
        from encamp.lifecycle.playbook import run_playbook

        path, name = Path(playbook), self._host.name
        bundle = Bundle(str(path.parent))
        variables = {"encamp_properties": dict(self._host.properties)}
        host = Host(name, name, "pool", route_to(self._host, self._rules), name, variables=variables)
        self._scratch.mkdir(0o700, exist_ok=True)
        try:
            spec = {"playbook": path.name, "files": bundle.playbook(path.name), "hosts": [name], "vars": {}}
            await run_playbook(spec, [host], bundle, self._scratch, lambda _: None)
        except (PermanentError, SettingError) as error:
            raise PermanentError(f"the {what} playbook failed: {error}") from None


def _tag(token: str) -> str:
    return f"encamp-{token}"
