"""What a CI job and its author use: evidence, input, synced sources, and a clean-up with no state."""

import re
import signal

from tests.support import eventually

MACHINE = "machines:\n  box: {provider: local, count: 2, artifacts: ['*.log']}\n"


def test_run_names_its_environment_first_and_collects_after_a_failure(project):
    project.write(MACHINE)
    job = "printf 'one\\ntwo' | encamp exec --stdin all -- sh -c 'cat > got.log' && exit 7"
    done = project.spawn("run", "--artifacts", "evidence", "--", "sh", "-c", job, status=7)
    assert re.fullmatch(r"Environment project-\w+, id \w+", done.stderr.splitlines()[0])
    assert [(project.folder / f"evidence/box-{n}/got.log").read_text() for n in (1, 2)] == ["one\ntwo"] * 2
    assert project.folders() == []


def test_a_runner_with_no_state_lists_and_removes_by_name(project, tmp_path):
    project.write(MACHINE)
    project.run("up", "-e", "lost")
    project.run("up", "-e", "bystander")
    elsewhere = {"ENCAMP_HOME": str(tmp_path / "another-state")}
    listed = project.json("list", "--provider", "local", env=elsewhere)
    assert sorted(each["name"] for each in listed) == ["bystander", "lost"]
    project.run("down", "-e", "lost", "--provider", "local", env=elsewhere)
    assert [each["name"] for each in project.json("list", "--provider", "local", env=elsewhere)] == ["bystander"]


def test_sync_watches_until_it_is_interrupted(project):
    project.write("machines: {box: {provider: local, sync: [{from: src, to: app}]}}\n")
    project.write("old", "src/a")
    project.run("up")
    there = project.folders()[0] / "home/app"
    watching = project.start("sync", "--watch")
    project.write("new", "src/b")
    eventually((there / "b").exists)
    (project.folder / "src/a").unlink()
    eventually(lambda: not (there / "a").exists())
    watching.send_signal(signal.SIGINT)
    assert "Traceback" not in watching.communicate()[1]
