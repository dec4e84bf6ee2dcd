"""What takes a real process: races, signals, pipes and exit codes."""

import json
import os
import signal
import subprocess
import sys

import pytest

from encamp.errors import NoCapacityError
from encamp.provider import Provider
from tests.support import eventually, read_until

NO_LOGIN = "machines:\n  box: {provider: local, ready: none}\n"


def test_one_writer_at_a_time_makes_one_set_of_machines(project):
    gate = project.gated()
    holder = project.start("up")
    read_until(holder, "waiting for login")
    refused = project.run("down", "--lock-timeout", "0", status=1)
    assert f"`encamp up` (pid {holder.pid} " in refused.stderr
    assert project.json("status")["status"] == "creating"

    waiters = [project.start("up", "--json") for _ in range(2)]
    for waiter in waiters:
        read_until(waiter, f"pid {holder.pid} ")
    holder.kill()
    holder.communicate()
    gate.touch()
    first, second = (json.loads(waiter.communicate()[0]) for waiter in waiters)
    assert first["status"] == "ready"
    assert first == second
    assert len(project.folders()) == 1


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGHUP, 129), (signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_up_leaves_a_state_that_down_clears(project, number, code):
    project.gated()
    up = project.start("up", "-e", "lab")
    eventually(project.folders)
    up.send_signal(number)
    stdout, stderr = up.communicate()
    assert (up.returncode, stdout) == (code, "")
    assert ("`encamp down -e lab`" in stderr.splitlines()[-1]) == (number != signal.SIGKILL)
    assert project.json("status", "-e", "lab")["status"] == "interrupted"
    project.run("down", "-e", "lab")
    assert project.folders() == []


def test_only_a_second_ctrl_c_does_not_wait_for_the_clean_up(project):
    script = """if True:
        import asyncio, click, sys
        from encamp.cli.running import Interruption, execute

        Interruption.after_signal = lambda self, number: number == 15 and print("heard", file=sys.stderr)

        async def work(service):
            try:
                print("begun", file=sys.stderr)
                await asyncio.Future()
            finally:
                print("tidying", file=sys.stderr)
                await asyncio.Future()

        click.command()(lambda: execute(work))()
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as stuck:
        for word, number in (("begun", signal.SIGINT), ("tidying", signal.SIGTERM), ("heard", signal.SIGINT)):
            read_until(stuck, word)
            stuck.send_signal(number)
        assert ("Ended at once" in stuck.stderr.read(), stuck.wait()) == (True, 130)


@pytest.mark.parametrize("command", ["check", "up"])
def test_no_room_exits_3_with_nothing_made(project, monkeypatch, command):
    async def full(*_):
        raise NoCapacityError("the quota is used up")

    monkeypatch.setattr(Provider, "admit", full)
    project.write(f"capacity_wait: 0s\n{NO_LOGIN}")
    error = json.loads(project.run(command, "--json", status=3).stdout)["error"]
    assert (error["exit_code"], "the quota is used up" in error["message"], project.folders()) == (3, True, [])


def test_run_lends_its_environment_to_the_command_and_exits_as_that_did(project):
    project.write("machines:\n  box: {provider: local}\n", "ci.yaml")
    script = 'test -s "$ENCAMP_INVENTORY" && cd / && encamp exec box "echo inside" && exit 42'
    ran = project.spawn("run", "-f", "ci.yaml", "--", "sh", "-c", script, status=42, env={"ENCAMP_HOME": "../state"})
    assert ran.stdout == "inside\n"
    assert (project.json("list"), project.folders()) == ([], [])


def test_run_keeps_its_own_failures_apart_from_the_commands(project):
    project.run("run", "--", "true", status=125)
    project.write("machines:\n  box: {provider: static, address: 127.0.0.1, ready: none}\n")
    project.run("run", "--no-such-flag", "--", "true", status=125)
    project.run("run", "--", "./absent", status=127)
    project.run("run", "--", "./encamp.yaml", status=126)
    project.run("run", "--", "sh", "-c", "kill -USR1 $$", status=128 + signal.SIGUSR1)
    project.run("run", "--keep-on-failure", "--", "true")
    assert project.json("list") == []

    assert "encamp down -e kept" in project.run("run", "-e", "kept", "--keep-on-failure", "false", status=1).stderr
    assert "up already" in project.run("run", "-e", "kept", "true", status=125).stderr
    (kept,) = project.json("list")
    assert kept["expires"]
    assert kept["id"] not in [each["id"] for each in project.json("gc")["garbage"]]

    project.write("on_failure: keep\nmachines:\n  box: {provider: local, timeout: 1s, ready: {command: 'false'}}\n")
    failed = project.run("run", "--", "touch", "ran", status=125)
    assert failed.stderr.endswith("The command was not run, and no machine is left.\n")
    assert "Left as it is" not in failed.stderr
    assert (project.folders(), (project.folder / "ran").exists()) == ([], False)


def test_a_signal_to_run_reaches_the_command_and_then_everything_goes(project):
    project.write(NO_LOGIN)
    script = "trap 'echo told; exit' TERM; echo begun >&2; while :; do sleep 0.1; done"
    run = project.start("run", "--keep-on-failure", "--", "sh", "-c", script)
    read_until(run, "begun")
    run.terminate()
    assert (run.communicate()[0], run.returncode, project.folders()) == ("told\n", 143, [])


def test_run_interrupted_on_its_way_up_leaves_nothing(project):
    project.gated()
    run = project.start("run", "--", "true")
    eventually(project.folders)
    run.send_signal(signal.SIGINT)
    run.communicate()
    assert (run.returncode, project.folders()) == (130, [])


def test_gc_takes_the_environment_of_a_run_only_once_that_is_dead(project):
    project.write(NO_LOGIN)
    run = project.start("run", "-e", "job", "--", "sh", "-c", "echo begun >&2; cat", stdin=subprocess.PIPE)
    read_until(run, "begun")

    def collected():
        return [each["name"] for each in project.json("gc", "--yes", "--grace", "3650d")["garbage"]]

    assert (collected(), len(project.folders())) == ([], 1)
    run.kill()
    run.wait()
    assert (collected(), project.folders()) == (["job"], [])
    run.communicate()


def test_a_closed_pipe_neither_stops_the_work_nor_makes_noise(project):
    project.write(NO_LOGIN)
    reading, closed = os.pipe()
    os.close(reading)
    up = project.start("up", "--json", stderr=closed)
    assert (json.loads(up.communicate()[0])["status"], up.returncode) == ("ready", 0)
    endless = project.start("exec", "box", "yes", stdout=closed)
    assert (endless.communicate()[1], endless.returncode) == ("", 141)
    os.close(closed)


@pytest.mark.parametrize(("reply", "code"), [("threading.Event().wait", 3), ("None", 77)])
def test_exit_handlers_of_c_libraries_run_only_if_no_call_is_under_way(project, reply, code):
    """OpenSSL's crashes a thread that is inside it, now and then. The one here always shows, as status 77."""
    script = f"""if True:
        import atexit, ctypes, sys, threading
        from encamp import cli, threads
        from encamp.cli import root

        def fail(**_):
            atexit.register(print, "tidied", end="")
            if reply := {reply}:
                threads.detach(reply)
            sys.exit(3)

        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc._exit, 77, None)
        root.cli = fail
        cli.main()
    """
    buffered = {**project.environ, "PYTHONUNBUFFERED": ""}
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=buffered, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (code, "tidied", "")
