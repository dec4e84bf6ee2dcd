"""The GitLab recipe, with a shell for each part as its runner has, and the scheduled jobs of both."""

import os
import signal
import string
import subprocess

import pytest
import yaml

from tests.real.ci.test_action import ACTION, assert_nothing_is_left
from tests.support import ROOT, read_until

pytestmark = pytest.mark.real

GITLAB = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())
GITHUB = yaml.safe_load((ROOT / "examples/ci/github.yml").read_text())


@pytest.fixture
def shell(project):
    given = {"CI_PROJECT_DIR": str(project.folder), "CI_JOB_ID": "7"}
    variables = {name: string.Template(value).substitute(given) for name, value in GITLAB["variables"].items()}
    project.environ.update(variables)
    project.home = project.folder / variables["ENCAMP_HOME"]

    def start(lines):
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]
        where = {"cwd": project.folder, "env": project.environ, "start_new_session": True}
        return subprocess.Popen(command, **where, stderr=subprocess.PIPE, text=True)

    return start


def finish(process):
    said = process.communicate()[1]
    assert process.returncode == 0, said


def test_a_job_has_the_outputs_and_after_script_collects_and_removes(project, shell):
    project.write("machines: {box: {artifacts: note}}")
    own = ['test -s "$ENCAMP_INVENTORY"', 'ssh -F "$ENCAMP_SSH_CONFIG" box touch note']
    finish(shell(GITLAB["test"]["script"] + own))
    finish(shell(GITLAB["test"]["after_script"]))
    assert list(project.folder.glob(f"{GITLAB['test']['artifacts']['paths'][0]}/box/**/note"))
    assert_nothing_is_left(project)


def test_a_cancelled_job_leaves_nothing(project, shell):
    project.write("machines: {box: {}}\nconfigure: [{name: slow, shell: sleep 600}]")
    job = shell(GITLAB["test"]["script"])
    read_until(job, "slow")
    os.killpg(job.pid, signal.SIGTERM)
    job.wait()
    finish(shell(GITLAB["test"]["after_script"]))
    assert_nothing_is_left(project)


def test_the_workflow_fits_the_action_and_both_schedule_the_same_gc():
    (step,) = [each for each in GITHUB["jobs"]["test"]["steps"] if each.get("uses") == "./tools/encamp"]
    assert step["with"].keys() <= ACTION["inputs"].keys()
    assert [GITHUB["jobs"]["gc"]["steps"][-1]["run"]] == GITLAB["gc"]["script"] == ["encamp gc --yes"]
