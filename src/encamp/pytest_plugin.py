"""The `encamp_env` fixture. pytest loads this module in every run, so it imports Encamp only when used."""

from __future__ import annotations

import argparse
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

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


@pytest.fixture(scope="session")
def encamp_env(pytestconfig: pytest.Config) -> Iterator[Environment]:
    """The environment in encamp.yaml: up once, under a fresh name, and down however the run ends."""
    from encamp.api import attach
    from encamp.client import open_service
    from encamp.service.blocking import wait
    from encamp.service.options import UpOptions

    if existing := pytestconfig.getoption("encamp_env"):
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

    with closing(service), _Sigterm() as sigterm:
        options = None
        try:
            with _reported("encamp up"):
                options = service.tether(file, UpOptions(variables=dict(pytestconfig.getoption("encamp_var"))))
                environment = attach(wait(bring_up(options)), home=service.home)
            yield environment
        finally:
            sigterm.ends_the_run = False  # it is ending anyway, and `down` must not be cut short
            with _reported("encamp down"):
                wait(_take_down(service, options.name if options else None))


async def _take_down(service: Backend, name: str | None) -> None:
    try:
        if name:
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


class _Sigterm:
    """CI cancels a job with SIGTERM, which would otherwise end pytest with no teardown."""

    def __enter__(self) -> _Sigterm:
        self.ends_the_run = True
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._ours = on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if self._ours:
            signal.signal(signal.SIGTERM, self._handle)
        return self

    def _handle(self, *_: object) -> None:
        if self.ends_the_run:
            self.ends_the_run = False
            pytest.exit("terminated", 128 + signal.SIGTERM)

    def __exit__(self, *exception: object) -> None:
        if self._ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
