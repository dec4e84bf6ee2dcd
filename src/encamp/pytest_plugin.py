"""The `encamp_env` fixture. pytest loads this module in every run, so it imports Encamp only when used."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from encamp.api import Environment
    from encamp.environments.service import Service


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("encamp")
    group.addoption("--encamp-file", metavar="FILE", help="the file for encamp_env (default: encamp.yaml in rootdir)")
    group.addoption("--encamp-var", metavar="K=V", action="append", default=[], help="sets ${vars.K}; can be repeated")
    group.addoption("--encamp-env", metavar="NAME", help="use this environment, which is up, and leave it up")
    parser.addini("encamp_file", "the file for encamp_env, from rootdir", default=".")


@pytest.fixture(scope="session")
def encamp_env(pytestconfig: pytest.Config) -> Iterator[Environment]:
    """The environment in encamp.yaml: up once, under a fresh name, and down however the run ends."""
    from encamp.api import attach
    from encamp.environments.blocking import wait
    from encamp.environments.service import Service, UpOptions
    from encamp.errors import EncampError

    if existing := pytestconfig.getoption("encamp_env"):
        yield attach(existing)
        return
    given = pytestconfig.getoption("encamp_file")
    file = (
        pytestconfig.invocation_params.dir / given
        if given
        else Path(pytestconfig.rootpath, pytestconfig.getini("encamp_file"))
    )
    pairs = [pair.partition("=") for pair in pytestconfig.getoption("encamp_var")]
    if not all(equals for _, equals, _ in pairs):
        raise pytest.UsageError("--encamp-var takes NAME=VALUE")
    service = Service()

    async def bring_up(options: UpOptions) -> str:
        try:
            return (await service.up(file, options, undo_if_cancelled=True)).name
        finally:
            await service.clouds.close()  # its connections belong to this event loop

    with closing(service.store), _ending_on_sigterm():
        options = None
        try:
            try:
                options = service.tether(file, UpOptions(variables={name: value for name, _, value in pairs}))
                environment = attach(wait(bring_up(options)), home=service.store.home)
            except EncampError as error:
                raise pytest.fail.Exception(f"encamp up failed:\n{error}", pytrace=False) from None
            yield environment
        finally:
            wait(_take_down(service, options.name if options else None))


async def _take_down(service: Service, name: str | None) -> None:
    try:
        if name:
            await service.down(name)
    finally:
        await service.aclose()


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """CI cancels a job with SIGTERM, which would otherwise end pytest with no teardown."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, lambda *_: pytest.exit("terminated", 128 + signal.SIGTERM))
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
