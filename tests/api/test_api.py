import asyncio
import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

import encamp
from tests.api.lab import ONE_MACHINE
from tests.support import eventually

NEVER_READY = "machines: {box: {provider: local, ready: {command: 'false'}}}\n"


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_names_are_pinned(lab):
    assert public(encamp) == set(encamp.__all__)
    assert {name for name in encamp.__all__ if getattr(encamp, name)} == {
        *("up", "attach", "aio", "Environment", "Machine", "Result", "Event", "Problem"),
        *("Status", "MachineStatus", "ResourceStatus", "EncampError", "InputError", "NotFoundError"),
        *("OperationError", "BusyError", "NoCapacityError", "CommandError"),
    }
    assert set(encamp.aio.__all__) == {"up", "attach", "Environment", "Machine"}
    with lab.up("machines: {box: {provider: static, address: 127.0.0.1, ready: none}}") as blocking:
        for env in (blocking, encamp.aio.attach(blocking.name)):
            assert public(env) == {
                *("name", "id", "expires", "outputs", "machines", "inventory", "select", "output"),
                *("status", "scale", "share", "stop", "start", "extend", "do", "down"),
                *("pause", "reboot", "partition", "heal", "configure", "sync", "logs", "collect"),
                *("snapshot", "restore", "delete_snapshot"),
            }
            assert public(env.machines["box"]) == {
                *("name", "id", "provider", "hostname", "groups", "role", "address", "addresses", "port", "user"),
                *("run", "wait_for", "put", "get"),
            }


def test_a_handle_follows_every_change_and_an_exception_takes_it_down(lab):
    def use(env):
        assert env.machines["web-1"].run(["printf", "%s|", "a b", "$HOME"]).stdout == "a b|$HOME|"
        assert env.outputs == {"said": "hello"}
        env.scale("web", 2)
        env.scale("web", 1, remove="web-1")
        assert [machine.name for machine in env.select("web")] == list(env.machines) == ["web-2"]
        env.stop()
        assert [machine.status for machine in env.status().machines] == ["stopped"]
        env.start("web")
        before = env.expires
        env.extend("30m")
        assert env.expires - before == timedelta(minutes=30)
        assert encamp.attach("mine").machines["web-2"].run("echo $ENCAMP_MACHINE").stdout == "web-2\n"
        assert env.output() == env.inventory.read_text()
        env.machines["web-3"]

    lab.write("""
        vars: {word: unset}
        machines: {web: {provider: local, count: 1}}
        outputs: {said: "${vars.word}"}
    """)
    with pytest.raises(KeyError, match="web-2"), lab.up(name="mine", ttl="1h", vars={"word": "hello"}) as env:
        use(env)
    assert not lab.leftovers()
    with pytest.raises(encamp.NotFoundError):
        encamp.attach("mine")


def test_errors_carry_their_data_and_hide_secrets(lab, monkeypatch):
    with pytest.raises(encamp.InputError) as wrong:
        lab.up("machines:\n  box:\n    provider: local\n    grups: [a]\n")
    assert [problem.line for problem in wrong.value.problems] == [4]

    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    with lab.up("machines: {box: {provider: local, environment: {T: '${secret.TOKEN}'}}}") as env:
        box = env.machines["box"]
        with pytest.raises(encamp.CommandError) as failed:
            box.run("echo s3cr3t-value; echo no $T >&2; exit 7")
        error = failed.value
        assert (error.machine, error.status, error.stdout, error.stderr) == ("box", 7, "***\n", "no ***\n")
        assert "s3cr3t" not in f"{error} {error!r} {vars(error)}"
        assert box.run("echo $T; exit 7", check=False) == encamp.Result(7, "s3cr3t-value\n", "")
        with pytest.raises(TimeoutError, match="box: `yes` did not end"):
            box.run("yes", timeout=0.5)
        eventually(lambda: len(lab.processes()) == 1)  # the endpoint alone: `yes` does not write on for ever


def test_ctrl_c_during_up_takes_down_what_was_made(lab):
    def interrupt(event):
        if "exited with 1" in event.message:
            os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            lab.up(NEVER_READY, on_event=interrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not lab.leftovers()


def test_the_asynchronous_api_takes_down_when_its_task_is_cancelled(lab):
    async def main():
        inside = asyncio.Event()

        async def work():
            async with encamp.aio.up(lab.write(ONE_MACHINE)) as env:
                box = env.machines["box"]
                results = await asyncio.gather(*(box.run("cat", stdin=str(number)) for number in range(3)))
                assert [result.stdout for result in results] == ["0", "1", "2"]
                # The blocking API works where a loop is running, as in a notebook.
                assert encamp.attach(env.name).status().status == "ready"
                inside.set()
                await box.run([sys.executable, "-c", "import signal; signal.pause()"])

        task = asyncio.create_task(work())
        await asyncio.wait([task, asyncio.create_task(inside.wait())], return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert not lab.leftovers()


def test_at_exit_a_call_that_was_given_up_may_end_and_a_hung_one_is_left():
    script = """if True:
        import asyncio, atexit, threading, time
        import encamp.aio
        from encamp.threads import aside

        begun, leaving = threading.Barrier(3), threading.Event()
        atexit.register(leaving.set)

        def slow():
            begun.wait(), leaving.wait(), time.sleep(0.5)
            print("ended")

        async def main():
            calls = [asyncio.create_task(aside(each)) for each in (lambda: (begun.wait(), time.sleep(1e6)), slow)]
            await asyncio.to_thread(begun.wait)

        asyncio.run(main())
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("ended\n", "")
