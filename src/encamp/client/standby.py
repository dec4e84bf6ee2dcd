"""A detached process that takes an environment down if this one dies before it has done so itself."""

from __future__ import annotations

import subprocess
import sys
from contextlib import suppress

# It reads lines until this process has gone: each is the id of a command to end first, or none, or its dismissal.
# A shell, because that is there at once. It forks, so that killing this process's tree does not reach it.
_SCRIPT = """
exec 3<&0
(
    while read -r line <&3; do
        [ "$line" = dismissed ] && exit
        command=$line
    done
    [ -z "$command" ] || kill -s KILL "$command"
    exec "$@"
) &
"""


class Standby:
    """Whoever cancels a job follows up with SIGKILL within seconds, and a cloud may take minutes to delete."""

    def __init__(self, owner: str | None = None) -> None:
        self.environment = ""  # its name, to be set before `start`
        self._whose = ["--owner", owner] if owner else []
        self._shell: subprocess.Popen[bytes] | None = None
        self._command: int | None = None

    def start(self) -> None:
        """Safe to repeat."""
        if self._shell:
            return
        down = [sys.executable, "-P", "-m", "encamp", "down", "--env", self.environment, *self._whose]
        with suppress(OSError):  # this process still takes it down itself, given the time
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "encamp-standby", *down],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._shell.wait()
        self.note_command(self._command)

    def note_command(self, pid: int | None) -> None:
        """Names the process that works on the machines, or with None says that it has ended."""
        self._command = pid
        self._tell(str(pid or ""))

    def dismiss(self) -> None:
        self._tell("dismissed")
        if self._shell and self._shell.stdin:
            self._shell.stdin.close()
        self._shell = None

    def _tell(self, line: str) -> None:
        if self._shell and self._shell.stdin:
            with suppress(OSError):  # somebody has killed it
                self._shell.stdin.write(f"{line}\n".encode())
