"""What runs on a host before a module, in a Python of its own."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from encamp import playbooks

ON_HOST = Path(playbooks.__file__).with_name("for_ansible") / "on_host.py"
TASK = """
import sys
on_host, keep_in, payload = sys.argv[1:]
sys.addaudithook(lambda event, about: event == "compile" and payload in str(about[1]) and print("compiled"))
exec(open(on_host).read(), ours := {})
ours["compile_once"](keep_in or None)
sys.path.insert(0, payload)
import module
print(module.answer(), module.answer.__code__.co_filename.startswith(payload))
"""


class Host:
    def __init__(self, folder):
        self.folder, self.tasks = folder, 0
        self.kept = folder / f"kept-{os.geteuid()}"

    def task(self, answer=1, keep_in="kept-"):
        """Returns how often the module was compiled."""
        self.tasks += 1
        payload = self.folder / f"payload-{self.tasks}.zip"
        with zipfile.ZipFile(payload, "w") as archive:
            archive.writestr("module.py", f"def answer(): return {answer}")
        command = [sys.executable, "-I", "-c", TASK, ON_HOST, keep_in and self.folder / keep_in, payload]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.stdout.splitlines()[-1:], done.stderr) == ([f"{answer} True"], "")
        return done.stdout.count("compiled")


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_unless_kept_code_is_compiled_once_for_each_task_and_leaves_nothing(host):
    assert [host.task(keep_in=""), host.task(keep_in="")] == [1, 1]
    assert {path.suffix for path in host.folder.iterdir()} == {".zip"}


def test_kept_code_serves_later_tasks_until_its_source_changes(host):
    assert [host.task(1), host.task(1), host.task(2), host.task(1)] == [1, 0, 1, 0]
    assert [path.stat().st_mode & 0o777 for path in (host.kept, *host.kept.iterdir())] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("length", [0, 20])
def test_a_file_cut_short_is_replaced(host, length):
    host.task()
    [file] = host.kept.iterdir()
    os.truncate(file, length)
    assert [host.task(), host.task()] == [1, 0]


@pytest.mark.parametrize("fault", ["open to others", "a link", "another user's"])
def test_a_folder_that_others_could_fill_is_neither_read_nor_written(host, fault):
    host.task()
    if fault == "open to others":
        host.kept.chmod(0o770)
    elif fault == "a link":
        host.kept.symlink_to(host.kept.rename(host.folder / "elsewhere"))
    elif os.geteuid() == 0:
        os.chown(host.kept, 12345, -1)
    else:
        pytest.skip("only root can give a folder away")
    assert [host.task(1), host.task(2)] == [1, 1]
    assert len(list(host.kept.iterdir())) == 1


def test_a_task_runs_where_nothing_can_be_kept(host):
    (host.folder / "file").touch()
    assert host.task(keep_in="file/kept-") == 1
