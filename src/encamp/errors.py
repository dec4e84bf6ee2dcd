"""Every error Encamp raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


class EncampError(Exception):
    """The base of all Encamp errors. `exit_code` is what the command line exits with."""

    exit_code = 1
    advice = ""  # the message's last line, if that says what is left and what to run next

    def without_advice(self) -> Self:
        """Drops the advice, which no longer holds if the caller goes on to take the environment down."""
        if self.advice:
            self.args, self.advice = (str(self).removesuffix(f"\n{self.advice}"),), ""
        return self


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input, and where it is."""

    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.message}" if place else self.message


class InputError(EncampError):
    """The file or the request is wrong, and nothing was changed. `problems` lists all that was found."""

    exit_code = 2

    def __init__(self, problems: str | Problem | Iterable[Problem]) -> None:
        if isinstance(problems, str):
            problems = Problem(problems)
        found = [problems] if isinstance(problems, Problem) else dict.fromkeys(problems)
        self.problems = tuple(sorted(found, key=lambda problem: (problem.file or "", problem.line or 0)))
        super().__init__("\n".join(map(str, self.problems)))


class NotFoundError(InputError):
    """There is no environment or machine of that name."""


class OperationError(EncampError):
    """An operation failed. The last line of the message says what is left and how to mend it."""


class BusyError(OperationError):
    """Another process is changing the environment."""


class CommandError(EncampError):
    """A command on a machine exited with a status other than 0."""

    def __init__(self, machine: str, command: str, status: int, stdout: str, stderr: str) -> None:
        self.machine, self.command, self.status = machine, command, status
        self.stdout, self.stderr = stdout, stderr
        said = (stderr or stdout).strip()[-500:]
        super().__init__(f"{machine}: `{command}` exited with {status}" + (f": {said}" if said else ""))


class ProviderError(EncampError):
    """A call to a cloud failed. Providers raise one of the subclasses, with the cloud's own words."""


class TransientError(ProviderError):
    """Worth trying again: a 5xx, a 429, a reset, an expired token.

    Set `refused` only when the cloud certainly did nothing, as with a 429 or a refused connection.
    Otherwise the call counts as one that may have happened.
    """

    def __init__(self, message: str, *, refused: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.refused = refused
        self.retry_after = retry_after


class NoLoginError(TransientError):
    """A machine takes no login yet. `fix` is the likely remedy, should that last."""

    def __init__(self, message: str, fix: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message, retry_after=retry_after)
        self.fix = fix


class KeyRefusedError(NoLoginError):
    """Its sshd answers, and does not take the key for that user."""


class NotReadyError(TransientError):
    """A machine takes a login, and its `ready` command fails."""


class NoCapacityError(ProviderError):
    """There is no room. `never` means that waiting cannot help; `keys` names what did not fit."""

    exit_code = 3

    def __init__(self, message: str, *, never: bool = False, keys: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.never = never
        self.keys = tuple(keys)


class OverLimitError(NoCapacityError):
    """The owner has as much as the server's operator allows."""


class PermanentError(ProviderError):
    """The cloud refused, and would refuse again."""


class UnknownOutputError(PermanentError):
    """A reference names an output that its resource does not have."""


class SettingError(ProviderError):
    """A declared setting cannot work. `setting` is its dotted path, which leads to its line in the file."""

    exit_code = 2

    def __init__(self, setting: str, message: str) -> None:
        super().__init__(message)
        self.setting = setting
