"""Drives the real command line, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENCAMP = str(Path(sys.executable).with_name("encamp"))


class Project:
    """A folder with an encamp.yaml, and a state folder and user configuration of its own."""

    def __init__(self, base):
        self.folder = base / "project"
        self.home = base / "state"
        self.config = base / "config"
        self.folder.mkdir(parents=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ENCAMP_")}
        self.environ = {
            **inherited,
            "ENCAMP_HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.config),
            "PATH": f"{Path(ENCAMP).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def write(self, text, name="encamp.yaml"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def start(self, *arguments, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        environ = {**self.environ, **(env or {})}
        return subprocess.Popen([ENCAMP, *map(str, arguments)], cwd=self.folder, env=environ, text=True, **options)

    def run(self, *arguments, status=0, **options):
        """Asserts the exit status (None takes any), and that no traceback was printed."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr, stderr
        assert status in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, command, *arguments, **options):
        return json.loads(self.run(command, "--json", *arguments, **options).stdout)

    def machines(self, command="status", *arguments, **options):
        return {machine["name"]: machine for machine in self.json(command, *arguments, **options)["machines"]}

    def clean_up(self):
        if (self.home / "state.db").exists():
            listed = self.run("list", "--json", status=None)
            for environment in json.loads(listed.stdout) if listed.returncode == 0 else ():
                self.run("down", "--purge", "-e", environment["name"], status=None)


def eventually(condition, seconds=60):
    """The first true value of `condition()`. The limit only ends a hang: it is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def read_until(process, text):
    """Reads a started command's progress up to the line that holds `text`."""
    said = []
    for line in process.stderr:
        said.append(line)
        if text in line:
            return line
    raise AssertionError(f"it ended without saying {text!r}:\n{''.join(said)}")
