"""The GitHub action, called as the runner calls it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, read_until

pytestmark = pytest.mark.real

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class Runner:
    def __init__(self, project, **inputs):
        self._project = project
        self._files = {name: project.folder.parent / name for name in ("GITHUB_STATE", "GITHUB_ENV", "GITHUB_OUTPUT")}
        given = {name: each["default"] for name, each in ACTION["inputs"].items()} | inputs
        self._inputs = {f"INPUT_{name.upper()}": value for name, value in given.items()}

    def saved(self, where):
        text = self._files[where].read_text() if self._files[where].exists() else ""
        return {name: value for name, _, value in re.findall(r"(.+)<<(.+)\n([\s\S]*?)\n\2\n", text)}

    def start(self, part):
        state = {f"STATE_{name}": value for name, value in self.saved("GITHUB_STATE").items()}
        environ = {**self._project.environ, **self.saved("GITHUB_ENV"), **self._inputs, **state, **self._files}
        return subprocess.Popen(
            [os.environ["TESTBED_NODE"], ROOT / ACTION["runs"][part]],
            cwd=self._project.folder,
            env={**environ, "GITHUB_RUN_ID": "7"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, part, status=0):
        process = self.start(part)
        said = "".join(process.communicate())
        assert process.returncode == status, said
        return said


def assert_nothing_is_left(project):
    assert project.json("list") == []
    assert list(project.home.glob("local/*")) == []


def test_later_steps_find_the_machines_and_the_post_step_collects_and_removes_them(project):
    project.write("vars: {n: 1, note: }\nmachines: {box: {count: '${vars.n}', artifacts: '${vars.note}'}}")
    runner = Runner(project, vars="n=2\r\n\n  note=a=b.txt\n")
    runner.run("main")

    exported, outputs = runner.saved("GITHUB_ENV"), runner.saved("GITHUB_OUTPUT")
    assert outputs.keys() == ACTION["outputs"].keys()
    assert set(yaml.safe_load(Path(exported["ENCAMP_INVENTORY"]).read_text())["all"]["hosts"]) == {"box-1", "box-2"}
    assert exported["ENCAMP_SSH_CONFIG"] == outputs["ssh-config"]
    assert project.json("status", env=exported)["expires"]
    project.run("exec", "box-2", "--", "echo made >a=b.txt", env=exported)

    runner.run("post")
    assert [file.read_text() for file in project.folder.glob("encamp-artifacts/box-2/**/a=b.txt")] == ["made\n"]
    assert_nothing_is_left(project)


@pytest.mark.parametrize("later", [[], [signal.SIGTERM, signal.SIGKILL]])
def test_a_cancel_during_up_leaves_nothing(project, later):
    project.write("machines: {box: {}}\nconfigure: [{name: slow, shell: sleep 600}]")
    runner = Runner(project)
    step = runner.start("main")
    read_until(step, "slow")
    step.send_signal(signal.SIGINT)  # to the first process alone
    read_until(step, "nterrupt")
    for number in later:
        step.send_signal(number)
    assert step.wait() != 0

    runner.run("post")
    assert_nothing_is_left(project)


def test_a_bad_file_fails_the_step_and_not_the_post_step(project):
    project.write("machines: {box: {cont: 2}}")
    runner = Runner(project)
    said = runner.run("main", status=1)
    assert "did you mean 'count'" in said
    assert "::error::" in said
    runner.run("post")
