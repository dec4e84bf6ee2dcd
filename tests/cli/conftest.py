import os
import subprocess

import pytest
from click.testing import CliRunner

from encamp.cli.root import cli
from tests.support import Project


class QuickProject(Project):
    """`run` calls the command line in this process, which saves its imports. `spawn` and `start` make a real one."""

    spawn = Project.run

    def run(self, *arguments, status=0, env=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=env, prog_name="encamp", catch_exceptions=False)
        assert status in (None, result.exit_code), f"exit {result.exit_code}\n{result.output}"
        assert "bug in Encamp" not in result.stderr, result.stderr
        return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)

    def gated(self, extra=""):
        """Writes a file whose one machine is not ready until the returned path exists."""
        gate = self.folder / "gate"
        self.write(f"machines:\n  box: {{provider: local, ready: {{command: 'test -e {gate}'}}}}\n{extra}")
        return gate

    def folders(self):
        """What the local provider really holds."""
        return sorted((self.home / "local").glob("*"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = QuickProject(tmp_path)
    made.environ["CONTAINER_HOST"] = f"unix://{tmp_path}/no-podman.sock"
    made.environ["HOME"] = str(tmp_path)
    for name in [name for name in os.environ if name.startswith("ENCAMP_")]:
        monkeypatch.delenv(name)
    for name, value in made.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(made.folder)
    yield made
    monkeypatch.chdir(made.folder)
    made.clean_up()
