"""mrack's block in /etc/hosts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from encamp.errors import InputError, OperationError, Problem

FILE = Path("/etc/hosts")
_START, _END = "# Managed by mrack - start", "# Managed by mrack - end"


def add(addresses: Mapping[str, str]) -> None:
    """Sets the address of each name. Other names stay, since every job on this computer shares the block."""
    before, block, after = _read()
    lines = {" ".join(line.split()[1:]): line for line in block}
    lines |= {name: f"{address} {name}" for name, address in addresses.items()}
    _write([*before, _START, *lines.values(), _END, *after])


def clear() -> None:
    before, _, after = _read()
    _write([*before, *after])


def _read() -> tuple[list[str], list[str], list[str]]:
    lines = FILE.read_text("utf-8", "surrogateescape").splitlines()
    marks = [number for number, line in enumerate(lines) if line.strip() in (_START, _END)]
    if not marks:
        return lines, [], []
    if [lines[number].strip() for number in marks] != [_START, _END]:
        message = f"must have one `{_START}` line and then one `{_END}` line, or neither; mend it by hand"
        raise InputError(Problem(message, str(FILE), marks[-1] + 1))
    start, end = marks
    return lines[:start], lines[start + 1 : end], lines[end + 1 :]


def _write(lines: list[str]) -> None:
    # In place: in a container the file is a mount, and a user may have been given the file but not its folder.
    try:
        with FILE.open("r+", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in lines)
            file.truncate()
    except OSError as error:
        raise OperationError(f"cannot write {FILE}: {error.strerror}; run this with sudo") from None
