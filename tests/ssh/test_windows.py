import asyncio

import pytest

from encamp.errors import NoLoginError
from encamp.model import Route
from encamp.ssh.probe import Prober
from tests.providers.support import Canned, closed_port
from tests.ssh.winrm_server import winrm_server

pytestmark = pytest.mark.filterwarnings("ignore:Unverified HTTPS")  # pytest undoes pywinrm's own filter


def check(port, password="right"):
    asyncio.run(Prober().check(Route("127.0.0.1", port, "Admin", connection="winrm", password=password), "login"))


def test_windows_is_ready_once_a_shell_opens_and_a_wrong_password_is_not_hammered():
    with winrm_server("Admin:right".__eq__) as (port, actions):
        with pytest.raises(NoLoginError, match="does not accept the password of Admin") as caught:
            check(port, "wrong")
        assert (caught.value.retry_after, actions) == (60, [])
        check(port)
        assert actions == ["Create", "Delete"]


def test_an_open_port_is_not_enough():
    with pytest.raises(NoLoginError, match="refuses connections"):
        check(closed_port())
    other = Canned()
    try:
        with pytest.raises(NoLoginError, match="opens no shell"):
            check(int(other.url.rpartition(":")[2]))
    finally:
        other.close()
