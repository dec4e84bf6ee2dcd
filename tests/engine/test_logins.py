"""The wait for a login, on virtual time: what it says, and what it does not try again."""

import asyncio
import importlib.util

import pytest

from encamp.errors import InputError, KeyRefusedError, NoLoginError, NotReadyError, OperationError
from encamp.provider import Kind, Provider
from encamp.service.logins import LoginChecker
from encamp.testing._memory import _Machine


class Guest:
    """Stands in for the prober. It lets `user` in, unless there is `trouble`."""

    trouble = user = None

    async def check(self, route, ready, secret):
        if self.trouble:
            raise self.trouble
        if route.user != self.user:
            raise KeyRefusedError(f"{route.user} is refused")

    async def image_user(self, route):
        return self.user


@pytest.fixture
def guest(lab, monkeypatch):
    made = Guest()
    loaded = asyncio.Future(loop=lab.loop)
    loaded.set_result(made)
    monkeypatch.setattr(LoginChecker, "loading", loaded)
    return made


def test_a_silent_machine_gets_advice_within_a_minute_and_is_made_once_and_its_console_is_quoted(
    lab, guest, monkeypatch
):
    async def console(self, request):
        return "".join(f"\x1b[32mline {number}\r\n\r\n" for number in range(100))

    monkeypatch.setattr(Kind, "console", console)
    guest.trouble = NoLoginError("it does not answer", "open the port")
    with pytest.raises(OperationError, match="open the port\nIts console ends with:\n  line 85\n") as caught:
        lab.up("machines: {a: {ready: login}}")
    [created] = lab.times("create", "machines.a")
    said = [event for event in lab.events if event.message.startswith("waiting for login: ")]
    assert [("open the port" in event.message, event.time - created < 60) for event in said] == [
        (False, True),
        (True, True),
    ]
    assert ("line 99" in str(caught.value), lab.things()) == (True, {})


def test_a_machine_whose_ready_command_fails_is_made_again(lab, guest):
    guest.trouble = NotReadyError("logged in, but it failed")
    with pytest.raises(OperationError, match="but it failed"):
        lab.up("machines: {a: {ready: {command: x}, timeout: 1m}}")
    assert len(lab.times("create", "machines.a")) == 3


def test_a_guessed_user_gives_way_to_the_images_for_good_and_a_written_one_does_not(lab, guest):
    guest.user = "opensuse"
    for _ in range(2):
        assert [machine.user for machine in lab.up("machines: {a: {ready: login}}").machines] == ["opensuse"]
    with pytest.raises(OperationError, match="mine is refused; if that lasts, check `user`"):
        lab.up("machines: {a: {ready: login}, b: {ready: login, user: mine}}")


def test_windows_is_refused_without_its_library_unless_nothing_would_log_in(lab, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == "winrm" else find(name, *more))
    monkeypatch.setattr(Provider, "connections", frozenset({"winrm"}))
    monkeypatch.setattr(_Machine, "understands", _Machine.understands | {"password"})
    (lab.folder / "site.yml").write_text("- hosts: all\n")
    unasked = "machines: {a: {connection: winrm, password: x}}"
    assert lab.plan(unasked).changes
    for text in (unasked.replace("x}", "x, ready: login}"), unasked + "\nconfigure: [{playbook: site.yml}]"):
        with pytest.raises(InputError, match=r"encamp\[windows\]"):
            lab.plan(text)
