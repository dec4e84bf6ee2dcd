"""`encamp run`: up, a command, and down whatever happens."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from encamp.cli.failure import report
from encamp.cli.options import OWN_FAILURE, given_owner, with_flags
from encamp.cli.printing import say
from encamp.cli.progress import Progress, for_stderr
from encamp.cli.running import Interruption
from encamp.client import open_service
from encamp.client.standby import Standby
from encamp.client.tethered import Tethered
from encamp.engine.pacing import cancel
from encamp.errors import EncampError, NotFoundError
from encamp.evidence import collecting
from encamp.model import BEGUN, Event
from encamp.outputs import FORMATS
from encamp.processes import kill_tree
from encamp.service.options import UpOptions
from encamp.service.report import Status

if TYPE_CHECKING:
    from encamp.service.backend import Backend

_CANNOT_RUN, _NOT_FOUND = 126, 127
_SECONDS_TO_END = 10.0
_SECONDS_TO_END_WHEN_URGENT = 1.0


def run_job(file: str | None, options: UpOptions, command: Sequence[str], artifacts: str | None = None) -> int:
    """Returns the status for `encamp run` to exit with."""

    async def main(progress: Progress) -> int:
        async with aclosing(open_service(listener=_announcing(progress), owner=given_owner())) as service:
            return await _Job(service, file, options, command, progress, folder).run()

    folder = Path(artifacts) if artifacts else None
    try:
        if folder:
            collecting.make_folder(folder)
        with closing(for_stderr(live=not options.verbosity)) as progress:
            return asyncio.run(main(progress))
    except Exception as error:
        return report(error, OWN_FAILURE)


def _announcing(progress: Progress) -> Callable[[Event], None]:
    """Prints the environment's name and id first, for whoever has to clean up after a runner that has died."""

    def listen(event: Event) -> None:
        if event.status == BEGUN:
            say(f"Environment {event.message}")
        else:
            progress(event)

    return listen


class _JobInterruption(Interruption):
    """Handles the signals of `encamp run`.

    From the first signal on, the environment goes down even if this process is killed.
    """

    def __init__(self, progress: Progress, standby: Standby) -> None:
        super().__init__(progress)
        self._standby = standby
        self.is_urgent = asyncio.Event()  # a second kind of signal has come, so SIGKILL may be next

    def after_signal(self, number: int) -> None:
        self._standby.start()
        if number != self.signal:
            self.is_urgent.set()

    def end_at_once(self) -> NoReturn:
        self._standby.dismiss()
        super().end_at_once()


class _Job:
    def __init__(
        self,
        service: Backend,
        file: str | None,
        options: UpOptions,
        command: Sequence[str],
        progress: Progress,
        artifacts: Path | None,
    ) -> None:
        self._service, self._options, self._artifacts = service, options, artifacts
        self._command, self._progress = command, progress
        self._environment = Tethered(service, file, options)
        self._standby = Standby(given_owner())
        self._interruption = _JobInterruption(progress, self._standby)
        self._has_started = False

    async def run(self) -> int:
        await self._environment.choose()
        self._standby.environment = self._environment.name
        work = asyncio.create_task(self._up_and_run())
        self._interruption.listen(work)
        await asyncio.wait([work])
        self._progress.close()
        if work.cancelled():
            status = 128 + (self._interruption.signal or signal.SIGINT)
        else:
            error = work.exception()
            error = error.without_advice() if isinstance(error, EncampError) else error
            status = report(error, OWN_FAILURE) if error else work.result()
        try:
            await self._collect()
            await self._finish(keep=self._options.keep_on_failure and status != 0 and not work.cancelled())
        finally:
            self._standby.dismiss()
        return status

    async def _collect(self) -> None:
        """Collects the artifacts.

        Whatever goes wrong here is a warning. A second kind of signal means that there is no time for it.
        """
        if self._artifacts is None:
            return
        work = asyncio.create_task(collecting.collect(self._service, self._environment.name, self._artifacts))
        urgent = asyncio.create_task(self._interruption.is_urgent.wait())
        await asyncio.wait([work, urgent], return_when=asyncio.FIRST_COMPLETED)
        await cancel([work, urgent])
        self._progress.close()
        error = None if work.cancelled() else work.exception()
        if work.cancelled() or (error and not isinstance(error, NotFoundError)):  # or else it never came to be
            say(f"warning: not all is collected: {error or 'there was no time'}")

    async def _finish(self, *, keep: bool) -> None:
        name = self._environment.name
        with suppress(NotFoundError):  # it never came to be, or has been taken down already
            self._service.stored(name)
            if keep:
                await self._service.untether(name)
                say(with_flags(f"Kept: see `encamp status -e {name}`, and remove it with `encamp down -e {name}`."))
                return
            await self._service.down(name)
            self._progress.close()
        if not self._has_started:
            say("The command was not run, and no machine is left.")

    async def _up_and_run(self) -> int:
        status = await self._environment.up()
        self._progress.close()
        places = {"ENCAMP_FILE": self._service.stored(status.name).source, "ENCAMP_HOME": str(self._service.home)}
        variables = {**os.environ, **_variables(status), **places}
        try:
            process = await asyncio.create_subprocess_exec(*self._command, env=variables)
        except OSError as error:
            say(f"error: cannot run {self._command[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        self._has_started = True
        self._standby.note_command(process.pid)
        try:
            ended = await process.wait()
        except asyncio.CancelledError:
            await self._end(process)
            raise
        finally:
            self._standby.note_command(None)
        return ended if ended >= 0 else 128 - ended

    async def _end(self, process: asyncio.subprocess.Process) -> None:
        """Passes the signal on, and kills the command if it has not ended in time."""
        number = self._interruption.signal or signal.SIGTERM
        if not (number == signal.SIGINT and _in_foreground()):  # else the terminal has told it already
            with suppress(ProcessLookupError):
                process.send_signal(number)
        ended, urgent = asyncio.create_task(process.wait()), asyncio.create_task(self._interruption.is_urgent.wait())
        await asyncio.wait([ended, urgent], timeout=_SECONDS_TO_END, return_when=asyncio.FIRST_COMPLETED)
        if urgent.done() and not ended.done():
            with suppress(ProcessLookupError):
                process.terminate()
            await asyncio.wait([ended], timeout=_SECONDS_TO_END_WHEN_URGENT)
        urgent.cancel()
        if not ended.done():
            kill_tree(process.pid)
        await ended


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):  # any of them may be redirected
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _variables(status: Status) -> dict[str, str]:
    paths = {output.variable: status.files[name] for name, output in FORMATS.items()}
    return {**paths, "ENCAMP_JSON": status.files["json"], "ENCAMP_ENV": status.name, "ENCAMP_ID": status.id or ""}
