"""Proves that a machine is ready, by logging in."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
from functools import cached_property
from typing import TYPE_CHECKING

from encamp.errors import PermanentError, TransientError
from encamp.records import Record, profile_of
from encamp.service.access import Access

if TYPE_CHECKING:
    from encamp.ssh.probe import Prober


class LoginChecker:
    """Logs in to the machines of one `up`."""

    def __init__(self, access: Access) -> None:
        self._access = access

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
            try:
                await prober.check(dataclasses.replace(route, address=address), ready, secret=secret)
            except TransientError:
                if record.facts.get("no_sshd"):  # its provider knows that waiting is of no use
                    raise PermanentError(record.facts["no_sshd"]) from None
                raise
            return address

        candidates = record.facts.get("candidates") or ()
        if route.address not in candidates or len(candidates) == 1:
            return await attempt(route.address)
        return await _first_to_answer([asyncio.create_task(attempt(address)) for address in candidates])


async def _first_to_answer(attempts: list[asyncio.Task[str]]) -> str:
    problems = []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except TransientError as error:
                problems.append(str(error))
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    raise TransientError("; ".join(sorted(problems)))
