"""The fixtures `encamp_env` and `encamp_fresh`. pytest loads this in every run, so it imports Encamp only when used."""

from __future__ import annotations

import argparse
import os
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from encamp.api import Environment
    from encamp.pytest_support.session import Session

_SESSION: pytest.StashKey[Session] = pytest.StashKey()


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
    group.addoption(
        "--encamp-keep-on-failure", action="store_true", help="if anything fails, leave it up until it expires"
    )
    group.addoption("--encamp-artifacts", metavar="DIR", help="collect into DIR/TEST/ after each test that fails")
    parser.addini("encamp_file", "the file for encamp_env, from rootdir", default=".")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "encamp_exclusive: no other test uses the environment while this one runs")
    if config.getoption("dist", "no") != "no" and not hasattr(config, "workerinput"):
        from encamp.pytest_support.signals import Workers

        config.pluginmanager.register(Workers())


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Restores before fixtures of a class or module are set up, which would else find the last test's damage."""
    if "encamp_env" in getattr(item, "fixturenames", ()) and _SESSION in item.config.stash:
        with item.config.stash[_SESSION].turn(is_exclusive=False, is_fresh=False):
            pass


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if "encamp_env" not in getattr(item, "fixturenames", ()):
        return
    if hasattr(item.config, "workerinput"):  # tells pytest-xdist's main process that this worker has an environment
        report.encamp_worker_pid = os.getpid()
    if report.failed and _SESSION in item.config.stash:
        item.config.stash[_SESSION].note_failure(report)


@pytest.fixture(scope="session")
def encamp_env(request: pytest.FixtureRequest) -> Iterator[Environment]:
    """The environment in encamp.yaml: up once, and down however the run ends. Under `encamp run`, that run's."""
    from encamp.pytest_support import session as sessions

    session = sessions.Session(request.config)
    with session.environment(request.session.items) as environment:
        request.config.stash[_SESSION] = session
        try:
            yield environment
        finally:
            del request.config.stash[_SESSION]


@pytest.fixture
def encamp_fresh(request: pytest.FixtureRequest, encamp_env: Environment) -> Environment:
    """The same environment, as it was after `up`, and for this test alone."""
    if "encamp_fresh" not in request.node.fixturenames:
        fix = "name it as an argument of the test or of a fixture, or in `usefixtures`"
        pytest.fail(f"encamp_fresh cannot be asked for once a test has begun; {fix}", pytrace=False)
    return encamp_env


@pytest.fixture(autouse=True)
def _encamp_turn(request: pytest.FixtureRequest) -> Iterator[None]:
    if "encamp_env" not in request.fixturenames or _SESSION not in request.config.stash:
        yield
        return
    is_fresh = "encamp_fresh" in request.fixturenames
    is_exclusive = request.node.get_closest_marker("encamp_exclusive") is not None
    with request.config.stash[_SESSION].turn(is_exclusive=is_exclusive, is_fresh=is_fresh):
        yield
