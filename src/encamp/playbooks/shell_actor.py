"""Runs a `shell` or `script` step, which needs nothing on a machine but its sh."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Mapping
from typing import Any

from encamp.engine.context import Actor
from encamp.engine.pacing import together
from encamp.errors import OperationError, PermanentError
from encamp.guests.scripts import as_root, route_to
from encamp.model import new_id
from encamp.records import hosts_in, machine_key
from encamp.ssh import remote
from encamp.text import Lines, digest, listed
from encamp.values import as_text

_LOGINS_AT_ONCE = 32
_LONGEST_LINE = 300


class ShellActor(Actor):
    """Runs a `shell` or `script` step.

    `record.resolved` holds a digest of what each machine has run, so a new machine makes no other run it again.
    """

    def start_again(self) -> None:
        self.record.resolved = {}

    async def perform(self) -> Mapping[str, Any]:
        context, record, slots = self.context, self.record, asyncio.Semaphore(_LOGINS_AT_ONCE)
        hosts, script = hosts_in(record.spec), self._script()
        failures: dict[str, list[str]] = {}
        marks = {name: self._mark(name, script) for name in hosts}
        due = [name for name in hosts if record.resolved.get(name) != marks[name]]

        async def run_on(name: str) -> None:
            try:
                async with slots:
                    await self._run(name, script)
            except (PermanentError, OperationError) as error:
                failures.setdefault(str(error), []).append(name)
            else:
                record.resolved[name] = marks[name]

        record.resolved = {name: mark for name, mark in record.resolved.items() if name in hosts}
        await together(map(run_on, due))
        succeeded = [name for name in due if record.resolved.get(name) == marks[name]]
        if succeeded:
            context.journal.say(record.key, "recap", f"{listed(succeeded)}: ok", "info")
        if failures:
            raise PermanentError("\n".join(f"on {listed(sorted(names))} {why}" for why, names in failures.items()))
        return {"outputs": {}}

    def _mark(self, name: str, script: str) -> str:
        return digest([script, self.record.spec["become"], self.context.records[machine_key(name)].lasting_id])[:16]

    def _script(self) -> str:
        """What `sh` is to read. The text and the variables go that way, as a command line is there for all to see."""
        spec = self.record.spec
        text = spec["text"].removesuffix("\n")
        interpreter = text.partition("\n")[0].removeprefix("#!").strip() if text.startswith("#!") else "sh -e"
        end = f"END_{digest(text)[:16]}"
        return "\n".join(
            [
                *(f"export {name}={shlex.quote(as_text(value))}" for name, value in spec["vars"].items()),
                f"{{ (umask 077; set -C; cat >\"$1\") <<'{end}' || exit\n{text}\n{end}",
                f'{shlex.join(interpreter.split(maxsplit=1))} "$1" </dev/null',
                'status=$?; rm -f "$1"; exit $status; }\n',
            ]
        )

    async def _run(self, name: str, script: str) -> None:
        context, spec = self.context, self.record.spec
        machine = context.records[machine_key(name)]
        route, line = route_to(context, machine), f'sh -s "${{TMPDIR:-/tmp}}/encamp-{new_id()}"'
        if spec["become"] and machine.facts.get("unprivileged"):
            raise PermanentError("it cannot `become` root, as that is this computer; see `allow_sudo`")
        last = ""

        def log(lines: list[bytes]) -> None:
            nonlocal last
            last = next((each.decode(errors="replace") for each in reversed(lines) if each.strip()), last)
            printed = b"".join(b"%s | %s\n" % (name.encode(), each) for each in lines)
            context.journal.log(self.record.key, hosts_in(spec), printed)

        log([f"running {self.record.key.partition('.')[2]}".encode()])
        last, out, err = "", Lines(log), Lines(log)
        line = as_root(route, line) if spec["become"] else line
        result = await remote.run(route, line, stdin=script.encode(), sinks=(out.add, err.add))
        out.finish()
        err.finish()
        if not result.ok:
            said = context.journal.hide.message(last).strip()[:_LONGEST_LINE]
            raise PermanentError(f"it exited with {result.status}" + (f": {said}" if said else ""))
