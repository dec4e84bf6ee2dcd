"""One pytest process's environment: where it comes from, what a failure leaves, and how it ends."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import pytest

from encamp.api import Environment, attach
from encamp.client import open_service
from encamp.client.progress import PlainLines
from encamp.client.standby import Standby
from encamp.client.tethered import Tethered
from encamp.errors import EncampError, NotFoundError
from encamp.evidence.collecting import collect
from encamp.model import BEGUN, Event, new_id
from encamp.pytest_support.signals import Termination
from encamp.pytest_support.turns import SNAPSHOT, Turns
from encamp.service.backend import Backend
from encamp.service.blocking import wait
from encamp.service.options import UpOptions
from encamp.spec.manifest import locate
from encamp.text import digest

T = TypeVar("T")


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._worker = getattr(config, "workerinput", None)
        self._keeps = config.getoption("encamp_keep_on_failure")
        folder = config.getoption("encamp_artifacts")
        self._artifacts = config.invocation_params.dir / folder if folder else None
        self._has_failed = self._is_mid_line = False

    @contextmanager
    def environment(self, tests: Sequence[pytest.Item]) -> Iterator[Environment]:
        shared = self._config.getoption("encamp_env") or self._of_the_run()
        with ExitStack() as stack:
            with _reported("--encamp-env" if shared else "encamp up"):
                self._environment = attach(shared or stack.enter_context(self._own()))
            self._turns = Turns(self._environment, self._worker["testrunuid"] if self._worker else new_id())
            self._turns.join(wants_snapshot=any("encamp_fresh" in getattr(each, "fixturenames", ()) for each in tests))
            try:
                yield self._environment
            finally:
                with _reported("encamp snapshot restore"):
                    is_used = self._turns.leave(lives_on=bool(shared), has_failed=self._has_failed)
                if is_used and self._config.getoption("encamp_env"):
                    with self._on_screen():
                        self._say(
                            f"{shared} is as the last test left it, and the next pytest would take that for fresh; "
                            f"`encamp snapshot restore {SNAPSHOT} -e {shared}` puts it back."
                        )
                if self._has_failed and self._keeps and shared and not self._config.getoption("encamp_env"):
                    with self._on_screen():
                        self._say("`encamp run` ends this environment; give it --keep-on-failure to keep that")

    @property
    def _file(self) -> Path:
        given = self._config.getoption("encamp_file")
        if given:
            return Path(self._config.invocation_params.dir, given)
        return Path(self._config.rootpath, self._config.getini("encamp_file"))

    def _of_the_run(self) -> str | None:
        """The environment of the `encamp run` around this, unless pytest has been told of another file or variables."""
        config, its_file = self._config, os.environ.get("ENCAMP_FILE")
        is_chosen = config.getoption("encamp_file") or config.getini("encamp_file") != "."
        if (
            not its_file
            or config.getoption("encamp_var")
            or (is_chosen and str(locate(self._file).resolve()) != its_file)
        ):
            return None
        return os.environ.get("ENCAMP_ENV")

    @contextmanager
    def _own(self) -> Iterator[str]:
        """Brings one up, and takes it down however the run ends."""
        options = UpOptions(variables=dict(self._config.getoption("encamp_var")), keep_on_failure=self._keeps)
        progress, standby = PlainLines(self._say, self._say), Standby()

        def listen(event: Event) -> None:
            if event.status == BEGUN:
                self._say(f"Environment {event.message}")
            elif self._config.option.verbose > -2 or event.level in ("warning", "error"):
                progress(event)

        def shown(work: Callable[[], Awaitable[T]]) -> T:
            with self._on_screen(), closing(progress):
                return wait(_then_disconnect(backend, work()))

        with closing(open_service(listener=listen)) as backend:
            tethered = Tethered(backend, self._file, options)
            shown(tethered.choose)
            standby.environment = tethered.name
            if self._worker:
                standby.start()  # pytest-xdist kills its workers without a signal that could be caught
            with Termination(standby.start) as termination:
                try:
                    try:
                        shown(lambda: tethered.up(undo_if_cancelled=True))
                    except EncampError as error:
                        self._has_failed = True
                        self._collect(tethered.name, "up")
                        raise error.without_advice() from None
                    yield tethered.name
                finally:
                    termination.ends_the_run = False  # it is ending anyway, and `down` must not be cut short
                    with _reported("encamp down"), suppress(NotFoundError):
                        shown(lambda: self._end(backend, tethered.name))
                    standby.dismiss()

    async def _end(self, backend: Backend, name: str) -> None:
        backend.stored(name)
        if self._has_failed and self._keeps:
            await backend.untether(name)
            self._say(f"Kept: see `encamp status -e {name}`, and remove it with `encamp down -e {name}`.")
        else:
            await backend.down(name)

    @contextmanager
    def turn(self, *, is_exclusive: bool, is_fresh: bool) -> Iterator[None]:
        with ExitStack() as stack:
            with _reported("encamp_fresh"):
                stack.enter_context(self._turns.turn(is_exclusive=is_exclusive, is_fresh=is_fresh))
            yield

    def note_failure(self, report: pytest.TestReport) -> None:
        """Called before the test's fixtures are torn down."""
        self._has_failed = True
        name = re.sub(r"[^\w.\[\]=+-]+", "_", report.nodeid.replace("::", "-"))
        name = name if len(name.encode()) <= 200 else f"{name[:50]}-{digest(name)[:8]}"
        said = self._collect(self._environment.name, name)
        if said:
            report.sections.append(("encamp artifacts", said))

    def _collect(self, environment: str, name: str) -> str | None:
        """Returns where they are, and what is missing."""
        if self._artifacts is None:
            return None
        try:
            with closing(open_service()) as backend:
                wait(_then_disconnect(backend, collect(backend, environment, self._artifacts / name)))
        except EncampError as error:
            return str(error)
        return str(self._artifacts / name)

    @contextmanager
    def _on_screen(self) -> Iterator[None]:
        self._is_mid_line = True
        capture = self._config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else ExitStack():
            yield

    def _say(self, text: str) -> None:
        whose = f"[{self._worker['workerid']}] " if self._worker else ""
        stream = sys.stderr if self._worker else sys.stdout  # a worker's own leads nowhere
        with suppress(OSError):
            print("\n" * self._is_mid_line + whose + text, file=stream, flush=True)
        self._is_mid_line = False


async def _then_disconnect(backend: Backend, work: Awaitable[T]) -> T:
    try:
        return await work
    finally:
        await backend.disconnect()  # its connections belong to this event loop


@contextmanager
def _reported(what: str) -> Iterator[None]:
    """Encamp's errors say all there is to say, so they come without a traceback."""
    try:
        yield
    except EncampError as error:
        raise pytest.fail.Exception(f"{what} failed:\n{error}", pytrace=False) from None
