"""Follows docs/tutorial.md as a reader would: writes its files, types its commands, and expects what it shows."""

import getpass
import os
import re
import subprocess
from contextlib import suppress

import pytest
import yaml

from tests.api.lab import lab  # noqa: F401
from tests.support import ROOT

pytestmark = pytest.mark.real

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
# What differs from one reader to the next.
VARYING = {
    r"(?<=Inventory: ).*/environments/\w+": "FOLDER",
    r"(?<=\(id )\w{10}|(?<=^hello ready )\w{10}": "ID",
    r"(\d+[hms] )+left": "TIME left",
    r"(?<=127\.0\.0\.1[ :])\d+": "PORT",
    rf"(?<=PORT )(alice|{re.escape(getpass.getuser())})": "USER",
}


def comparable(command, output):
    lines = [" ".join(line.split()) for line in output.strip().splitlines()]
    for pattern, name in VARYING.items():
        lines = [re.sub(pattern, name, line) for line in lines]
    return sorted(lines) if command.startswith("encamp exec") else lines  # machines answer in any order


def typed(command, folder, environ):
    """Its exit status, stdout and stderr. Stdout is a terminal, as `up` prints something else to a pipe."""
    terminal, theirs = os.openpty()
    errors = folder.with_name("stderr")
    with errors.open("w") as stderr:
        options = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": stderr}
        process = subprocess.Popen(command, shell=True, cwd=folder, env={**environ, "NO_COLOR": "1"}, **options)
    os.close(theirs)
    os.set_blocking(terminal, False)
    status = process.wait()  # all that the page shows fits in the terminal's buffer
    printed = b""
    with suppress(OSError):  # which is how reading an empty terminal ends
        while True:
            printed += os.read(terminal, 4096)
    os.close(terminal)
    return status, printed.decode(), errors.read_text()


def follow(blocks, folder, environ):
    """Returns the commands that it typed. `...` in place of an output stands for any."""
    commands = []
    for language, text in blocks:
        if language == "yaml":
            file = folder / text.splitlines()[0].removeprefix("# ")
            if commands == ["encamp init"]:
                assert yaml.safe_load(file.read_text()) == yaml.safe_load(text)
            file.write_text(text)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            status, stdout, stderr = typed(command, folder, environ)
            fails = shown.startswith("error:")
            assert status == (2 if fails else 0), f"{command}\n{stdout}{stderr}"
            if shown != "...\n":
                assert comparable(command, stderr if fails else stdout) == comparable(command, shown), command
            commands.append(command)
    return commands


def test_every_command_prints_what_the_page_shows_and_nothing_is_left(lab):  # noqa: F811
    folder = lab.folder / "hello"
    folder.mkdir()
    commands = follow(BLOCKS, folder, lab.environ)
    assert len(commands) == sum(text.count("$ encamp") for _, text in BLOCKS) > 10
    assert not lab.leftovers()
