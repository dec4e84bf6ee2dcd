import os
import re
import signal
import subprocess
import sys

import pytest

from tests.api.lab import ONE_MACHINE
from tests.support import eventually


def run_pytest(lab, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "encamp.pytest_plugin", "-W", "error", *arguments],
        cwd=lab.folder,
        env={**lab.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )


@pytest.mark.parametrize(
    ("ending", "status"),
    [("assert False", 1), ("signal.raise_signal(signal.SIGINT)", 2), ("signal.raise_signal(signal.SIGTERM)", 143)],
)
def test_it_is_up_once_and_down_however_the_run_ends_with_no_warning(lab, ending, status):
    lab.write(ONE_MACHINE + "vars: {word: unset}\noutputs: {word: '${vars.word}'}")
    lab.write(
        f"""
        import os, signal
        from encamp.service.service import Service

        async def down_under_fire(self, name, down=Service.down):
            os.kill(os.getpid(), signal.SIGTERM)  # one that comes this late must not cut it short
            await down(self, name)

        def test_first(encamp_env):
            Service.down = down_under_fire
            encamp_env.machines["box"].run(["touch", encamp_env.outputs["word"]])

        def test_second(encamp_env):
            encamp_env.machines["box"].run("test -e mark")

        def test_last(encamp_env):
            {ending}
        """,
        "test_it.py",
    )
    done = run_pytest(lab, "--encamp-var", "word=mark")
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    assert "2 passed" in done.stdout
    assert "Warning" not in done.stdout
    assert not lab.leftovers()


def test_a_bad_file_is_reported_without_a_traceback_and_a_named_environment_is_left_up(lab):
    lab.write("def test_it(encamp_env): assert 'box' in encamp_env.machines", "test_it.py")
    with lab.up("machines: {box: {provider: static, address: 127.0.0.1, ready: none}}") as env:
        assert run_pytest(lab, "--encamp-env", env.name).returncode == 0
        assert env.status().status == "ready"
    lab.write("machnes: {}")
    done = run_pytest(lab)
    assert "did you mean 'machines'" in done.stdout
    assert "pytest_plugin.py" not in done.stdout


def test_loading_the_plugin_imports_nothing_else():
    code = (
        "import sys, pytest; before = set(sys.modules); import encamp.pytest_plugin; print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) == {"encamp", "encamp.pytest_plugin"}


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["the main process", "its whole group"])
def test_sigterm_takes_the_environment_of_each_xdist_worker_down(lab, kill):
    lab.write("machines: {box: {ready: none}}")
    lab.write(
        """
        import time, pytest

        @pytest.mark.parametrize("name", "ab")
        def test_it(encamp_env, name):
            time.sleep(600)
        """,
        "test_it.py",
    )
    lab.write(
        """
        import os, pathlib

        def pytest_runtest_logreport(report):
            if "PYTEST_XDIST_WORKER" not in os.environ:
                pathlib.Path(f"{report.node.gateway.id}.up").touch()
        """,
        "conftest.py",
    )
    words = [sys.executable, "-m", "pytest", "-p", "encamp.pytest_plugin", "-p", "xdist.plugin", "-n", "2"]
    environ = {name: value for name, value in lab.environ.items() if not name.startswith("PYTEST_")}
    environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with subprocess.Popen(words, cwd=lab.folder, env=environ, start_new_session=True) as run:
        eventually(lambda: len(list(lab.folder.glob("*.up"))) == 2)
        assert len(lab.folders()) == 2
        kill(run.pid, signal.SIGTERM)
    assert run.returncode == 143
    eventually(lambda: not lab.leftovers())


def test_under_run_the_workers_share_its_environment_and_each_fresh_test_gets_it_as_it_was(lab):
    lab.write("machines: {box: {provider: local, artifacts: [mark]}}")
    lab.write(
        """
        import os
        import pytest

        @pytest.mark.parametrize("number", range(3))
        def test_fresh(encamp_fresh, number):
            assert encamp_fresh.id == os.environ["ENCAMP_ID"]
            encamp_fresh.machines["box"].run(f"test ! -e mark && echo {number} > mark")
            assert number != 1

        @pytest.mark.encamp_exclusive
        def test_alone(encamp_env):
            encamp_env.machines["box"].run("test ! -e mark")
        """,
        "test_it.py",
    )
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-n2",
        "-p",
        "xdist",
        "-p",
        "encamp.pytest_plugin",
        "--encamp-artifacts=out",
    ]
    done = lab.run("run", "--", *words, status=1, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 failed, 3 passed" in done.stdout, done.stdout
    assert [path.read_text() for path in lab.folder.glob("out/*/box/mark")] == ["1\n"]
    assert not lab.leftovers()


def test_a_wider_fixture_comes_after_the_restore_and_a_failure_says_how_to_put_the_machines_back(lab):
    lab.write(
        """
        import pytest

        def test_damage(encamp_fresh):
            encamp_fresh.machines["box"].run("touch damage")

        @pytest.fixture(scope="module")
        def prepared(encamp_env):
            encamp_env.machines["box"].run("test ! -e damage && touch prepared")

        def test_prepared(prepared, encamp_env):
            encamp_env.machines["box"].run("test -e prepared")

        def test_asks_too_late(request):
            request.getfixturevalue("encamp_fresh")

        def test_fails(encamp_fresh):
            encamp_fresh.machines["box"].run("touch damage; false")
        """,
        "test_it.py",
    )
    with lab.up(ONE_MACHINE) as env:
        said = run_pytest(lab, "--encamp-env", env.name).stdout
        assert "2 failed, 2 passed" in said, said
        assert "cannot be asked for once a test has begun" in said
        env.machines["box"].run("test -e damage")
        env.restore(*re.findall(rf"`encamp snapshot restore (\w+) -e {env.name}`", said))
        env.machines["box"].run("test ! -e damage")


def test_a_failure_can_keep_the_environment_and_the_advice_works(lab):
    lab.write(ONE_MACHINE + "configure: [{shell: 'touch mark; false'}]")
    lab.write("def test_it(encamp_env): pass", "test_it.py")
    said = run_pytest(lab, "--encamp-keep-on-failure").stdout
    assert "Mend the cause" not in said
    [status, down] = re.findall(r"`encamp ([^`]*)`", said)
    assert "is failed" in lab.run(*status.split()).stdout
    lab.run(*down.split())
    assert not lab.leftovers()
