"""Proves that a machine is ready, by logging in."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib.util
import time
from functools import cached_property
from typing import TYPE_CHECKING

from encamp.engine.plan import Plan, Verb
from encamp.errors import InputError, KeyRefusedError, NoLoginError, NotReadyError, PermanentError, TransientError
from encamp.model import Route
from encamp.records import Record, hosts_in, machine_key, profile_of
from encamp.service.access import Access
from encamp.ssh.causes import NEEDS_A_WAY
from encamp.ssh.windows import NEEDS_EXTRA

if TYPE_CHECKING:
    from encamp.ssh.probe import Prober


# A key is also refused for a moment while cloud-init is at work, and refusals count against us with some servers.
_SECONDS_BEFORE_ASKING_ROOT, _SECONDS_BETWEEN_ASKING_ROOT = 5.0, 30.0
# The hardware clock has run on, so it also knows how long the login has taken.
_SET_THE_CLOCK = (
    "t={now}; read -r r 2>/dev/null </sys/class/rtc/rtc0/since_epoch && [ $r -gt $t ] "
    "&& [ $r -lt $((t + 120)) ] && t=$r; date -s @$t || sudo -n date -s @$t || true"
)


def require_winrm(plan: Plan) -> None:
    """Refuses a plan that would log in to a Windows machine, if the library for that is missing."""
    due = [node for key, node in plan.graph.items() if plan.decisions[key].verb not in (Verb.KEEP, Verb.STOP)]
    reached = [node for node in due if node.profile and node.profile["ready"] != "none"]
    reached += [plan.graph[machine_key(name)] for node in due if node.site is None for name in hosts_in(node.spec)]
    windows = [node for node in reached if profile_of(node)["connection"] == "winrm"]
    if windows and importlib.util.find_spec("winrm") is None:
        raise InputError(node.origin.problem(NEEDS_EXTRA, "connection") for node in windows)


class LoginChecker:
    """Logs in to the machines of one `up`."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._ask_root_at: dict[str, float] = {}  # by token

    @cached_property
    def loading(self) -> asyncio.Future[Prober]:
        """The prober. Its SSH library is slow to import, so that happens beside the first creates."""
        return asyncio.ensure_future(asyncio.to_thread(lambda: importlib.import_module("encamp.ssh.probe").Prober()))

    async def probe(self, record: Record) -> str:
        """Logs in once, and returns the address that answered."""
        prober = await asyncio.shield(self.loading)
        route, profile = self._access.route(record), profile_of(record)
        if route is None:
            raise TransientError("it has no address")
        if profile.get("password") and not route.password:
            raise PermanentError("its generated password cannot be decrypted; that takes an RSA key with no passphrase")
        ready = profile["ready"]
        secret = isinstance(ready, dict) and self._access.workspace.holds_a_secret(ready["command"])

        async def attempt(address: str) -> str:
            way = dataclasses.replace(route, address=address)
            try:
                if record.clock_behind:
                    await prober.check(way, {"command": _SET_THE_CLOCK.format(now=int(time.time()))})
                if not (record.clock_behind and ready == "login"):
                    await prober.check(way, ready, secret=secret)
                record.clock_behind = False
            except KeyRefusedError as error:
                raise await self._about_the_key(record, way, error) from None
            except TransientError as error:
                if record.facts.get("no_sshd"):  # its provider knows that waiting is of no use
                    raise PermanentError(record.facts["no_sshd"]) from None
                if isinstance(error, NoLoginError) and error.fix == NEEDS_A_WAY:
                    error.fix = record.facts.get("if_silent", error.fix)
                raise
            return address

        candidates = record.facts.get("candidates") or ()
        if route.address not in candidates or len(candidates) == 1:
            return await attempt(route.address)
        return await _first_to_answer([asyncio.create_task(attempt(address)) for address in candidates])

    async def _about_the_key(self, record: Record, route: Route, error: KeyRefusedError) -> TransientError:
        """The error for a refused key. Where the user was its provider's guess, the machine is asked for a better."""
        if record.external:
            return NoLoginError(str(error), "check `user` and `ssh.key`")
        other_causes = "the image may lack cloud-init, or take only an RSA key in `ssh.key`"
        if profile_of(record)["user"] or "image_user" in record.facts or route.user == "root":
            return NoLoginError(str(error), f"if that lasts, check `user`; or {other_causes}")
        now = asyncio.get_running_loop().time()
        if now >= self._ask_root_at.setdefault(record.token, now + _SECONDS_BEFORE_ASKING_ROOT):
            self._ask_root_at[record.token] = now + _SECONDS_BETWEEN_ASKING_ROOT
            user = await (await self.loading).image_user(route)
            if user:
                record.facts["user"] = record.facts["image_user"] = user
                return TransientError(f"the image names its user, {user}")
        return NoLoginError(str(error), f"{route.user} is a guess, so if that lasts, set `user`; or {other_causes}")


async def _first_to_answer(attempts: list[asyncio.Task[str]]) -> str:
    problems: list[TransientError] = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except TransientError as error:
                problems.append(error)
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    logged_in = [error for error in problems if isinstance(error, NotReadyError)]
    if logged_in:
        raise logged_in[0]
    fixes = sorted({error.fix for error in problems if isinstance(error, NoLoginError)} - {""})
    pause = max(error.retry_after or 0 for error in problems)
    raise NoLoginError("; ".join(sorted(map(str, problems))), "; ".join(fixes), retry_after=pause)
