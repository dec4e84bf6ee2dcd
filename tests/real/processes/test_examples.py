import shutil
import subprocess

import pytest

from tests.api.lab import lab  # noqa: F401
from tests.support import ROOT

# ruff: noqa: F811 (the imported fixture)

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("example", "command", "expected"),
    [
        ("demo", ["./run"], "client-2 | Hello from the server"),
        ("python", ["python", "count_words.py"], "worker-2 counted 7\nworker-3 counted 4\n"),
        ("pytest", ["pytest", "-q"], "2 passed in"),
    ],
)
def test_the_example_works_quietly_and_leaves_nothing(lab, example, command, expected):
    shutil.copytree(ROOT / "examples" / example, lab.folder, dirs_exist_ok=True)
    lab.home.mkdir(0o700)
    environ = {**lab.environ, "TMPDIR": str(lab.home)}  # where the demo makes its own state folder
    done = subprocess.run(command, cwd=lab.folder, env=environ, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert expected in done.stdout
    assert "Warning" not in done.stdout + done.stderr
    assert not [*lab.leftovers(), *lab.home.glob("tmp.*")]
