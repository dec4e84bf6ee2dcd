"""Ends a run in order when it is terminated."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

import pytest


class Termination:
    """Makes SIGTERM and SIGHUP end the run in order. Left alone, they end pytest with no teardown."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.ends_the_run = True
        self._on_signal = on_signal
        self._taken: list[int] = []

    def __enter__(self) -> Termination:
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


class Workers:
    """Passes a termination of pytest-xdist's main process on to the workers that have an environment."""

    def __init__(self) -> None:
        self._pids: dict[object, int] = {}  # by worker
        self._handling = ExitStack()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        pid, worker = getattr(report, "encamp_worker_pid", None), getattr(report, "node", None)
        if pid and worker and worker.gateway.spec.popen:  # not one on another computer
            if not self._pids:
                self._handling.enter_context(Termination(self._pass_on))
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
