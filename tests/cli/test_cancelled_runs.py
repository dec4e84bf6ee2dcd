"""`encamp run` when its terminal is closed, or CI cancels it."""

import fcntl
import os
import signal
import termios

import psutil

from tests.api.lab import is_gone
from tests.support import eventually, read_until

MACHINE = "machines: {box: {ready: none}}"
DEAF = "trap '' INT TERM HUP; echo $$ >pid; echo begun >&2; while :; do sleep 0.1; done"


def stands_by(project):
    """Whether the standby is there, waiting or at work."""
    here = [each for each in psutil.process_iter(["cmdline", "cwd"]) if each.info["cwd"] == str(project.folder)]
    return any("down" in (each.info["cmdline"] or ()) for each in here)


def start_a_deaf_command(project):
    project.write(MACHINE)
    run = project.start("run", "--", "sh", "-c", DEAF, start_new_session=True)
    read_until(run, "begun")
    return run, int((project.folder / "pid").read_text())


def test_closing_the_terminal_ends_the_command_and_takes_everything_down(project):
    project.write(MACHINE)
    window, terminal = os.openpty()
    script = "trap 'kill -HUP $PPID; exit' HUP; echo begun; while :; do sleep 0.1; done"  # as the shell hangs up again
    run = project.start(
        *("run", "--", "sh", "-c", script),
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        env={"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    shown = b""
    while b"begun" not in shown:
        shown += os.read(window, 2**16)
    os.close(window)
    assert (run.wait(), project.folders(), project.json("list")) == (129, [], [])


def test_sigterm_after_sigint_hurries_the_command_and_still_takes_everything_down(project):
    run, command = start_a_deaf_command(project)
    run.send_signal(signal.SIGINT)
    eventually(lambda: stands_by(project))
    run.terminate()
    assert "at once" not in run.communicate()[1]
    assert (run.returncode, is_gone(command), project.folders()) == (130, True, [])
    eventually(lambda: not stands_by(project))


def test_it_goes_down_even_if_sigkill_follows(project):
    run, command = start_a_deaf_command(project)
    run.terminate()
    eventually(lambda: stands_by(project) and len(psutil.Process(run.pid).children()) == 1)
    run.kill()
    run.communicate()  # which ends only when the command has, and the standby holds no pipe of the job's
    eventually(lambda: is_gone(command) and project.json("list") == [])
    assert project.folders() == []


def test_a_second_ctrl_c_leaves_the_machines_as_it_says(project):
    run, _ = start_a_deaf_command(project)
    run.send_signal(signal.SIGINT)
    eventually(lambda: stands_by(project))
    run.send_signal(signal.SIGINT)
    read_until(run, "Ended at once")
    os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    eventually(lambda: not stands_by(project))
    assert len(project.folders()) == 1
