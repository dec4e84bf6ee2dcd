"""Stands in for every login to the machines of a cloud in memory, on virtual time."""

import asyncio
import re
from contextlib import contextmanager
from unittest import mock

from encamp.errors import NoLoginError
from encamp.model import Phase
from encamp.service.logins import LoginChecker
from encamp.ssh import remote

_STEP = re.compile(r"<<'END_\w+' \|\| exit\n(.*)\n")


@contextmanager
def logins(cloud):
    """A shell step adds its text to the machine's contents, but fails on "broken" ones. seal.sh adds "sealed"."""

    async def log_in(address):
        cloud.on_step()
        await asyncio.sleep(0.1)
        cloud.on_step()
        there = (each for each in cloud.alive("machine") if each.address == address)
        return next((each for each in there if each.phase(cloud.clock()) == Phase.READY), None)

    async def probe(checker, record):
        if not await log_in(record.facts["address"]):
            raise NoLoginError("it does not answer", "")
        return record.facts["address"]

    async def run(route, command, *, stdin, **options):
        machine, script = await log_in(route.address), stdin.decode()
        if machine is None:
            return remote.Result(remote.NO_CONNECTION, "", "no route to host")
        if "broken" in machine.contents:
            return remote.Result(1, "", "it is broken")
        if step := _STEP.search(script):
            machine.contents += f"{step[1]};"
        elif "/etc/machine-id" in script:
            machine.contents += "sealed;"
        printed = str(machine.boots) if "boot_id" in script else ""
        return remote.Result(0, printed, "")

    with mock.patch.multiple(LoginChecker, probe=probe, loading=None), mock.patch.object(remote, "run", run):
        yield
