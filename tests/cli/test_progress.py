"""The plain lines and the live table."""

import io
import os
import pty
import re
import signal
from contextlib import suppress

import pytest
from rich.console import Console

from encamp.cli.live import LiveTable
from encamp.cli.printing import say
from encamp.client.progress import PlainLines
from encamp.model import Event


def test_a_short_wait_gets_no_line_and_a_long_one_says_what_it_waits_for(capsys):
    now = 0.0
    lines = PlainLines(say, say, lambda: now)

    def said_at(moment):
        nonlocal now
        now = moment
        lines.remind()
        return [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]

    for number in range(6):
        lines(Event(0, f"machines.m{number}", "pending", "waiting for login: refused"))
    assert said_at(1) == []
    lines(Event(0, "machines.m0", "ready"))
    who = "machines.m1, machines.m2, machines.m3 and 2 more"
    assert said_at(3) == ["machines.m0 ready", f"{who} pending: waiting for login: refused (3s so far)"]
    assert said_at(20) == []
    lines(Event(0, "machines.m5", "pending", "waiting for login: key refused"))
    assert said_at(21) == ["machines.m5 pending: waiting for login: key refused (21s so far)"]
    assert len(said_at(40)) == 1
    lines(Event(0, "", "aborting"))
    assert said_at(400) == ["environment aborting"]


def drawn(events, width, height, encoding="utf-8"):
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    table = LiveTable(Console(file=screen, width=width, height=height, force_terminal=False))
    for event in events:
        table(event)
    table.close()
    screen.seek(0)
    return screen.read().splitlines()


@pytest.mark.parametrize(("width", "encoding"), [(120, "utf-8"), (60, "ascii"), (40, "utf-8"), (24, "utf-8")])
def test_sixty_rows_fit_a_small_window_and_the_failure_stays_in_sight(width, encoding):
    events = [Event(0, f"machines.client-{number}", "pending", "waiting\x1b[2J " * 30) for number in range(1, 61)]
    events += [Event(0, "machines.client-57", "failed", "no such image", "error"), Event(0, "", "aborting")]
    events += [Event(0, f"machines.client-{number}", "deleted") for number in range(1, 61)]
    events += [Event(0, "machines.client-1", "deleting", "busy\x1b[2J " * 30)]
    lines = drawn(events, width, 12, encoding)
    assert len(lines) < 12
    assert all(len(line) < width and "\x1b" not in line for line in lines)
    (failed,) = (line for line in lines if re.search("-57 +failed", line))
    assert ("no such image" in failed) == (width >= 60)
    assert "53 more" in lines[-2]


def on_a_terminal(project, *arguments, interrupt_at=None):
    ours, theirs = pty.openpty()
    terminal = {"TERM": "xterm", "COLUMNS": "120", "LINES": "24", "PYTHONIOENCODING": "utf-8"}
    process = project.start(*arguments, stdout=theirs, stderr=theirs, env=terminal)
    os.close(theirs)
    seen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 2**16):
            seen += chunk
            if interrupt_at and interrupt_at in seen:
                process.send_signal(signal.SIGINT)
                interrupt_at = None
    os.close(ours)
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l") >= 0, "the cursor was hidden, and is back"
    last_frame = seen.rpartition(b"\x1b[2K")[2].decode()
    return process.wait(), re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", last_frame)


def test_a_terminal_gets_a_live_table_that_survives_ctrl_c(project):
    gate = project.gated()
    code, screen = on_a_terminal(project, "up", interrupt_at=b"waiting for login")
    assert code == 130
    assert re.search(r"■ machines.box +cut short .*Interrupted", screen, re.DOTALL)
    gate.touch()
    code, screen = on_a_terminal(project, "up")
    assert code == 0
    assert re.search(r"✓ machines.box +ready .*project is ready.*MACHINE +STATUS.*Inventory: ", screen, re.DOTALL)
