"""One real login by WinRM, with the library that Ansible uses. It blocks."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal
from xml.etree.ElementTree import ParseError

from encamp.errors import NoLoginError, PermanentError
from encamp.model import Route
from encamp.ssh.remote import Result

NEEDS_EXTRA = "WinRM takes pywinrm; run `pip install 'encamp[windows]'`"

_PLAIN_PORT = 5985  # as Ansible has it
# Windows locks an account after ten wrong passwords, and the right one may be set only late in the first boot.
_SECONDS_AFTER_A_REFUSAL = 60.0


def log_in(route: Route, command: str | None) -> Result:
    """Opens a shell, runs `command` in it if there is one, and closes it."""
    try:
        from winrm import exceptions
    except ImportError:
        raise PermanentError(NEEDS_EXTRA) from None
    where = f"WinRM at {route.address}:{route.port}"
    try:
        with suppress(exceptions.InvalidCredentialsError):
            return _run(route, command, "ntlm")  # which Windows takes by default
        return _run(route, command, "basic")
    except exceptions.InvalidCredentialsError:
        fix = "if that lasts, check `user` and `password`, and that WinRM takes NTLM or Basic"
        message = f"{where} does not accept the password of {route.user}"
        raise NoLoginError(message, fix, retry_after=_SECONDS_AFTER_A_REFUSAL) from None
    except (
        OSError,
        ParseError,
        StopIteration,  # pywinrm's way of saying that an answer lacks a field
        exceptions.WinRMError,
        exceptions.WinRMTransportError,
        exceptions.WinRMOperationTimeoutError,
    ) as error:
        said = " ".join(str(error).split())[-200:] or "its answer is not WinRM's"
        raise NoLoginError(f"{where} opens no shell: {said}") from None


def _run(route: Route, command: str | None, transport: Literal["ntlm", "basic"]) -> Result:
    from winrm.protocol import Protocol

    host = f"[{route.address}]" if ":" in route.address else route.address
    url = f"{'http' if route.port == _PLAIN_PORT else 'https'}://{host}:{route.port}/wsman"
    # A new machine's certificate is its own, so nobody can vouch for it.
    session = Protocol(url, transport, route.user, route.password, server_cert_validation="ignore", proxy=None)
    try:
        shell = session.open_shell()
        try:
            if command is None:
                return Result(0, "", "")
            out, err, status = session.get_command_output(shell, session.run_command(shell, command))
            return Result(status, out.decode(errors="replace"), err.decode(errors="replace"))
        finally:
            session.close_shell(shell)
    finally:
        session.transport.close_session()
