"""The `encamp_env` fixture. pytest loads this module in every run, so it imports Encamp only when used."""

from __future__ import annotations

import argparse
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from encamp.api import Environment
    from encamp.service.backend import Backend


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, value


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("encamp")
    group.addoption("--encamp-file", metavar="FILE", help="the file for encamp_env (default: encamp.yaml in rootdir)")
    group.addoption(
        "--encamp-var", metavar="K=V", type=_pair, action="append", default=[], help="sets ${vars.K}; can be repeated"
    )
    group.addoption("--encamp-env", metavar="NAME", help="use this environment, which is up, and leave it up")
    parser.addini("encamp_file", "the file for encamp_env, from rootdir", default=".")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("dist", "no") != "no" and not _is_a_worker(config):
        config.pluginmanager.register(_Workers())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Tells pytest-xdist's main process that this worker has an environment."""
    outcome = yield
    if _is_a_worker(item.config) and "encamp_env" in getattr(item, "fixturenames", ()):
        outcome.get_result().encamp_worker_pid = os.getpid()


@pytest.fixture(scope="session")
def encamp_env(pytestconfig: pytest.Config) -> Iterator[Environment]:
    """The environment in encamp.yaml: up once, under a fresh name, and down however the run ends."""
    from encamp.api import attach
    from encamp.client import open_service
    from encamp.client.standby import Standby
    from encamp.service.blocking import wait
    from encamp.service.options import UpOptions

    existing = pytestconfig.getoption("encamp_env")
    if existing:
        with _reported("--encamp-env"):
            environment = attach(existing)
        yield environment
        return
    given = pytestconfig.getoption("encamp_file")
    file = (
        pytestconfig.invocation_params.dir / given
        if given
        else Path(pytestconfig.rootpath, pytestconfig.getini("encamp_file"))
    )
    service = open_service()

    async def bring_up(options: UpOptions) -> str:
        try:
            return (await service.up(file, options, undo_if_cancelled=True)).name
        finally:
            await service.disconnect()  # its connections belong to this event loop

    with closing(service):
        with _reported("encamp up"):
            options = service.tether(file, UpOptions(variables=dict(pytestconfig.getoption("encamp_var"))))
        standby = Standby(options.name or "")
        if _is_a_worker(pytestconfig):
            standby.start()  # pytest-xdist kills its workers without a signal that could be caught
        with _Termination(standby.start) as termination:
            try:
                with _reported("encamp up"):
                    environment = attach(wait(bring_up(options)), home=service.home)
                yield environment
            finally:
                termination.ends_the_run = False  # it is ending anyway, and `down` must not be cut short
                with _reported("encamp down"):
                    wait(_take_down(service, options.name or ""))
                standby.dismiss()


def _is_a_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


async def _take_down(service: Backend, name: str) -> None:
    try:
        await service.down(name)
    finally:
        await service.aclose()


@contextmanager
def _reported(what: str) -> Iterator[None]:
    """Encamp's errors say all there is to say, so they come without a traceback."""
    from encamp.errors import EncampError

    try:
        yield
    except EncampError as error:
        raise pytest.fail.Exception(f"{what} failed:\n{error}", pytrace=False) from None


class _Termination:
    """Makes SIGTERM and SIGHUP end the run in order. Left alone, they end pytest with no teardown."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.ends_the_run = True
        self._on_signal = on_signal
        self._taken: list[int] = []

    def __enter__(self) -> _Termination:
        if threading.current_thread() is threading.main_thread():
            self._taken = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
        for number in self._taken:
            signal.signal(number, self._handle)
        return self

    def _handle(self, number: int, frame: object) -> None:
        self._on_signal()
        if self.ends_the_run:
            self.ends_the_run = False
            pytest.exit("terminated", 128 + number)

    def __exit__(self, *exception: object) -> None:
        for number in self._taken:
            signal.signal(number, signal.SIG_DFL)


class _Workers:
    """In pytest-xdist's main process: passes a termination on to the workers that have an environment."""

    def __init__(self) -> None:
        self._pids: dict[object, int] = {}  # by worker
        self._handling = ExitStack()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        pid, worker = getattr(report, "encamp_worker_pid", None), getattr(report, "node", None)
        if pid and worker and worker.gateway.spec.popen:  # not one on another computer
            if not self._pids:
                self._handling.enter_context(_Termination(self._pass_on))
            self._pids[worker] = pid

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        self._pids.pop(node, None)

    def pytest_unconfigure(self) -> None:
        self._handling.close()

    def _pass_on(self) -> None:
        while self._pids:
            with suppress(ProcessLookupError):
                os.kill(self._pids.popitem()[1], signal.SIGTERM)
