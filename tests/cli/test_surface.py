"""Help, completion and the manual."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from encamp.cli.reporting import FORMAT_NAMES
from encamp.cli.root import cli
from encamp.model import Label
from encamp.outputs import FORMATS
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "commands.md").read_text()


def test_help_loads_no_sdk_store_or_model():
    script = """
import sys
before = set(sys.modules)
from encamp.cli.root import cli
for words in ([], *([name] for name in cli.commands)):
    cli([*words, "--help"], standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(shown.stderr.split())
    assert shown.stdout.count("Usage:") == len(cli.commands) + 1
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"click", "encamp"}
    assert {name.split(".")[1] for name in loaded if name.startswith("encamp.")} == {"cli"}
    assert "asyncio" not in loaded


def test_bash_completes_commands_flags_environments_and_machines(project):
    project.write("machines:\n  web: {provider: static, address: 127.0.0.1, ready: none, count: 2}\n")
    project.run("up", "-e", "staging")
    script = """
        eval "$(encamp completion bash)"
        function=$(complete -p encamp | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        tab() { COMP_WORDS=(encamp "$@"); COMP_CWORD=$#; COMPREPLY=(); $function encamp; echo "${COMPREPLY[@]}"; }
        tab sc; tab up --re; tab down -e st; tab ssh -e staging web-
    """
    shown = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert shown.stdout.splitlines() == ["scale schema", "--replace --reset", "staging", "web-1 web-2"], shown.stderr


def leaves(group, words="encamp"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from leaves(command, f"{words} {name}")
        else:
            yield f"{words} {name}", command


@pytest.mark.parametrize(("words", "command"), list(leaves(cli)), ids=dict(leaves(cli)))
def test_the_manual_gives_each_command_exactly_its_flags(words, command):
    """Each command has one usage line, in a `text` block of some page, and that page explains its flags."""
    found = [
        (usage, page)
        for page in map(Path.read_text, ROOT.glob("docs/**/*.md"))
        for block in re.findall(r"^```text\n(encamp .*?)^```", page, re.MULTILINE | re.DOTALL)
        for usage in re.findall(rf"^{words}(?![\w-]).*(?:\n {{4,}}\S.*)*", block, re.MULTILINE)
    ]
    assert len(found) == 1, f"give `{words}` one usage line in docs/, such as in the first block of commands.md"
    ((usage, page),) = found
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    options = [each for each in options if each.expose_value]  # --owner is on so many that the manual gives it once
    written = re.findall(r"[\[ ](--?[a-z][a-z-]*)", usage)
    assert len(written) == len(options)
    for option in options:
        assert set(option.opts) & set(written), option.opts
        assert all(re.search(rf"`{flag}[` ]", MANUAL + page) for flag in option.opts), option.opts


def test_the_manual_names_every_format_variable_and_label():
    assert set(FORMAT_NAMES) == {*FORMATS, "kubeconfig", "json"}
    labels = [value for name, value in vars(Label).items() if name.isupper()]
    for word in (*FORMAT_NAMES, *(each.variable for each in FORMATS.values()), *labels):
        assert f"`{word}`" in MANUAL
