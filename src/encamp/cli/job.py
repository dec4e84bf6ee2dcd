"""`encamp run`: up, a command, and down whatever happens."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from typing import TYPE_CHECKING

from encamp.cli.failure import report
from encamp.cli.options import OWN_FAILURE
from encamp.cli.printing import say
from encamp.cli.progress import Progress, for_stderr
from encamp.cli.running import Interruption
from encamp.client import open_service
from encamp.errors import NoCapacityError, NotFoundError, OperationError
from encamp.outputs import FORMATS
from encamp.service.options import UpOptions
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.backend import Backend

_CANNOT_RUN, _NOT_FOUND = 126, 127
_SECONDS_TO_END = 10.0


def run_job(file: str | None, options: UpOptions, command: Sequence[str]) -> int:
    try:
        with closing(for_stderr()) as progress:
            return asyncio.run(_Job(file, command, progress).run(options))
    except Exception as error:
        return report(error, OWN_FAILURE)


class _Job:
    def __init__(self, file: str | None, command: Sequence[str], progress: Progress) -> None:
        self._file, self._command, self._progress = file, command, progress
        self._interruption = Interruption()
        self._started = False

    async def run(self, options: UpOptions) -> int:
        async with aclosing(open_service(listener=self._progress)) as service:
            options = service.tether(self._file, options)
            work = asyncio.create_task(self._up_and_run(service, options))
            self._interruption.cancel = work.cancel
            self._interruption.listen(self._progress)
            await asyncio.wait([work])
            self._progress.close()
            if work.cancelled():
                status = 128 + (self._interruption.signal or signal.SIGINT)
            elif error := work.exception():
                status = report(_without_advice(error), OWN_FAILURE)
            else:
                status = work.result()
            keep = options.keep_on_failure and status != 0 and not work.cancelled()
            await self._finish(service, options.name or "", keep=keep)
            return status

    async def _finish(self, service: Backend, name: str, *, keep: bool) -> None:
        with suppress(NotFoundError):  # it never came to be, or has been taken down already
            service.stored(name)
            if keep:
                await service.untether(name)
                say(f"Kept: see `encamp status -e {name}`, and remove it with `encamp down -e {name}`.")
                return
            await service.down(name)
            self._progress.close()
        if not self._started:
            say("The command was not run, and no machine is left.")

    async def _up_and_run(self, service: Backend, options: UpOptions) -> int:
        status = await service.up(self._file, options)
        self._progress.close()
        places = {"ENCAMP_FILE": service.stored(status.name).source, "ENCAMP_HOME": str(service.home)}
        variables = {**os.environ, **_variables(status), **places}
        try:
            process = await asyncio.create_subprocess_exec(*self._command, env=variables)
        except OSError as error:
            say(f"error: cannot run {self._command[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        self._started = True
        try:
            ended = await process.wait()
        except asyncio.CancelledError:
            await self._end(process)
            raise
        return ended if ended >= 0 else 128 - ended

    async def _end(self, process: asyncio.subprocess.Process) -> None:
        number = self._interruption.signal or signal.SIGTERM
        with suppress(ProcessLookupError):
            if not (number == signal.SIGINT and _in_foreground()):  # else the terminal has told it already
                process.send_signal(number)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _SECONDS_TO_END)
            process.kill()
        await process.wait()


def _without_advice(error: BaseException) -> BaseException:
    """The last line of a failed `up` says what is left, which is about to stop being true."""
    causes, _, advice = str(error).rpartition("\n")
    if isinstance(error, OperationError | NoCapacityError) and causes and "Mend the cause" in advice:
        error.args = (causes,)
    return error


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):  # any of them may be redirected
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _variables(status: Status) -> dict[str, str]:
    paths = {output.variable: status.files[name] for name, output in FORMATS.items()}
    return {**paths, "ENCAMP_JSON": status.files["json"], "ENCAMP_ENV": status.name, "ENCAMP_ID": status.id or ""}
