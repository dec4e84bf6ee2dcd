"""The real Molecule and tmt, with Encamp installed beside them from a wheel."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT


def program(name):
    folder = os.environ.get("TESTBED_FRAMEWORKS")
    assert folder, "$TESTBED_FRAMEWORKS is not set: run these with `make test-real`"
    return Path(folder, "bin", name)


def install_wheel(folder):
    """Gives a folder for PYTHONPATH, so that the bed, which other checkouts share, stays as it is."""
    subprocess.run([program("hatchling"), "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    pip = [program("pip"), "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder / "site", wheel], check=True)
    return folder / "site"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel"))


class Framework:
    def __init__(self, name, project, site, **variables):
        self._program, self._folder, self._started = program(name), project.folder, []
        path = os.pathsep.join([str(self._program.parent), str(site / "bin"), os.environ["PATH"]])
        self.environ = {**project.environ, "PATH": path, "PYTHONPATH": str(site), "NO_COLOR": "1", "COLUMNS": "500"}
        self.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        self.environ.update(variables)

    def start(self, *arguments, cwd=None, stdin=subprocess.DEVNULL):
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        where = {"cwd": cwd or self._folder, "env": self.environ, "start_new_session": True}
        self._started.append(subprocess.Popen([self._program, *arguments], **streams, **where))
        return self._started[-1]

    def finish(self, process, status=0):
        """Gives all that it has printed."""
        said = process.communicate()[0]
        assert "Traceback" not in said, said
        assert process.returncode == status, said
        return said

    def __call__(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def end(self):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


def environments(project):
    return {each["name"]: each for each in project.json("list")}
