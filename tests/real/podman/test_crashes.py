"""Real signals, at points told by the command's own progress. CRASH_POINTS=all tries every few lines of it."""

import itertools
import os
import signal

import pytest

pytestmark = pytest.mark.real
FILE = "volumes: {data: {}}\nmachines: {box: {count: 10, volumes: [data]}}"
KILL, CTRL_C = signal.SIGKILL, signal.SIGINT

# The command, the word and which line of those that hold it, the signal, and the command that follows.
POINTS = [
    ("up", "creating", 2, KILL, "down"),
    ("up", "creating", 6, KILL, "up"),
    ("up", "creating", 13, KILL, "down"),
    ("up", "ready:", 1, KILL, "up"),
    ("up", "creating", 8, CTRL_C, "down"),
    ("up", "ready:", 2, CTRL_C, "up"),
    ("down", "deleting", 4, KILL, "up"),
    ("down", "deleted", 1, KILL, "down"),
    ("down", "deleted", 3, CTRL_C, "down"),
]
if os.environ.get("CRASH_POINTS") == "all":
    places = [
        *(("up", "creating", line) for line in (1, 2, 4, 8, 13)),
        *(("up", "ready:", line) for line in (1, 5, 10)),
        *(("down", "deleting", line) for line in (1, 11)),
        *(("down", "deleted", line) for line in (1, 5, 10)),
    ]
    POINTS = [(*place, *rest) for place in places for rest in itertools.product((KILL, CTRL_C), ("up", "down"))]


def heed_ctrl_c():
    """A shell's background job inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def assert_one_of_each(project, bed, name):
    running = {each["Id"] for each in bed.containers(name) if each["State"] == "running"}
    assert running == {machine["id"] for machine in project.machines().values()}
    assert (len(running), len(bed.everything(name))) == (10, 12)


@pytest.mark.parametrize("point", POINTS, ids=lambda point: "-".join(getattr(p, "name", str(p)) for p in point))
def test_a_signal_leaves_no_leak_and_no_twin(project, declare, bed, name, point):
    command, word, number, sent, following = point
    declare(FILE)
    if command == "down":
        project.run("up")
    process = project.start(command, start_new_session=True, preexec_fn=heed_ctrl_c)
    assert next(itertools.islice((line for line in process.stderr if word in line), number - 1, None), None)
    os.killpg(process.pid, sent)  # a terminal signals the whole group
    assert "Traceback" not in process.communicate()[1]
    may_have_finished = word in ("ready:", "deleted") and number > 2
    assert process.returncode == (130 if sent == CTRL_C else -KILL) or (may_have_finished and process.returncode == 0)

    if following == "up":
        project.run("up")
        assert_one_of_each(project, bed, name)
    project.run("down")
    assert bed.everything(name) == []


def test_two_ups_at_once_make_one_set(project, declare, bed, name):
    declare(FILE)
    for process in [project.start("up"), project.start("up")]:
        said = process.communicate()[1]
        assert process.returncode == 0, said
    assert_one_of_each(project, bed, name)
