"""What the pool does on a whole host, with its own login: grant and revoke a key, prepare and clean."""

from __future__ import annotations

from pathlib import Path

from encamp.errors import PermanentError, SettingError
from encamp.model import Host, Route
from encamp.pool.model import PoolHost, Rules
from encamp.spec.bundle import Bundle
from encamp.ssh import authorized


def route_to(host: PoolHost, rules: Rules) -> Route:
    """How the pool itself logs in to a host."""
    properties = host.properties
    port, key = properties.get("port", "22"), properties.get("key", rules.key)
    user = properties.get("user", rules.user)
    # A few tries, so that one lost packet does not put a host into quarantine.
    options = {"ConnectionAttempts": "3"}
    address = properties.get("address", host.name)
    return Route(address, int(port), user, key, options, personal=key is None, port_given="port" in properties)


def check_files(host: PoolHost, rules: Rules) -> None:
    """Refuses to go on without the pool's own files. Each host in turn would be quarantined for their lack."""
    for what, path in (("prepare", rules.prepare), ("clean", rules.clean), ("key", route_to(host, rules).key)):
        if path and not Path(path).is_file():
            raise PermanentError(f"the pool's {what} file, {path}, is missing; put it back, or see `encamp pool rules`")


class Handover:
    """Hands one host over and takes it back. Both are safe to repeat, and raise PermanentError if the host fails."""

    def __init__(self, host: PoolHost, rules: Rules, scratch: Path, store_id: str) -> None:
        self._host, self._rules, self._scratch = host, rules, scratch
        # Not by booking: a grant then also takes out an earlier key whose revoking failed.
        self._tag = authorized.tag_of(store_id, host.name)

    async def hand_over(self, public_key: str) -> None:
        await self._set_key("granting the key", public_key)
        await self._run_playbook("prepare", self._rules.prepare)

    async def take_back(self) -> None:
        await self._set_key("revoking the key")
        await self._run_playbook("clean", self._rules.clean)

    async def _set_key(self, what: str, *public_keys: str) -> None:
        try:
            await authorized.set_keys(route_to(self._host, self._rules), self._tag, public_keys)
        except PermanentError as error:
            raise PermanentError(f"{what} failed: {error}") from None

    async def _run_playbook(self, what: str, playbook: str | None) -> None:
        if playbook is None:
            return
        from encamp.playbooks.playbook import run_playbook  # slow to import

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
