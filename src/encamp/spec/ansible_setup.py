"""Finds the user's Ansible, and asks it what its settings are. Nothing here reads an ansible.cfg."""

from __future__ import annotations

import json
import locale
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from encamp.errors import PermanentError

OLDEST = (2, 16)

_QUIET = {
    "ANSIBLE_VERBOSITY": "0",
    "ANSIBLE_DEBUG": "0",
    "PAGER": "cat",
    "ANSIBLE_PAGER": "cat",
    # ansible-config gives these for every plug-in there is. The run itself gives those that matter.
    "ANSIBLE_DEPRECATION_WARNINGS": "0",
}
_MESSAGE = re.compile(r"^(?=\[(?:DEPRECATION )?WARNING\]|\[ERROR\]|ERROR!)", re.MULTILINE)
_WARNING = re.compile(r"\[(?:DEPRECATION )?WARNING\]:?\s*")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# With the line of source under it. Ansible's own libraries give these, and they bury the cause of a failure.
_PYTHON_WARNING = re.compile(r"^.*\.py:\d+: \w*Warning: .*\n?(  .*\n?)?", re.MULTILINE)


@dataclass(frozen=True)
class Setup:
    """Ansible as it is when typed in one folder."""

    environment: dict[str, str]  # whose PATH leads to it
    settings: Mapping[str, Any]  # by the names of `ansible-config dump`
    changed: frozenset[str]  # the settings that are not at their default
    warnings: tuple[str, ...]
    bundled: tuple[str, ...] = ()  # where the collections lie that came with an Ansible too old to use

    def vault_identities(self) -> list[tuple[str | None, str]]:
        """Where vault passwords come from: a file, a program or `prompt`. One from the list comes after its label."""
        file = self.settings["DEFAULT_VAULT_PASSWORD_FILE"]
        identities: list[tuple[str | None, str]] = [(None, file)] if file else []
        for written in self.settings["DEFAULT_VAULT_IDENTITY_LIST"] or ():
            source = written.split("@", 1)[-1]
            identities.append((written.removesuffix(source), source))
        return identities

    def vault_sources(self) -> list[str]:
        return [source for _, source in self.vault_identities()]


def vault_variables(identities: Iterable[tuple[str | None, str]]) -> dict[str, str]:
    """The environment variables that set these vault identities."""
    identities = list(identities)
    variables = {
        "ANSIBLE_VAULT_PASSWORD_FILE": "".join(source for label, source in identities if label is None),
        "ANSIBLE_VAULT_IDENTITY_LIST": ",".join(label + source for label, source in identities if label is not None),
    }
    return {name: value for name, value in variables.items() if value}


def find(directory: str, environment: Mapping[str, str]) -> Setup:
    """The Ansible on PATH, which has the user's collections and Python libraries, or else Encamp's own."""
    own, path = sysconfig.get_path("scripts"), environment.get("PATH", os.defpath)
    environment = {**environment, "PATH": f"{path}{os.pathsep}{own}", "ANSIBLE_NOCOLOR": "1"}
    environment.pop("ANSIBLE_FORCE_COLOR", None)
    if locale.getencoding().lower() != "utf-8":
        environment["LC_ALL"] = "C.UTF-8"  # Ansible refuses to start otherwise
    warnings: list[str] = []
    bundled: list[str] = []
    program = shutil.which("ansible-playbook", path=path)
    if program and Path(program).resolve().parent != Path(own).resolve():
        described = _run([program, "--version"], directory, environment).stdout
        version = re.search(r"(\d+)\.(\d+)", described)
        if not version or (int(version[1]), int(version[2])) < OLDEST:
            environment["PATH"] = f"{own}{os.pathsep}{path}"
        if version and (int(version[1]), int(version[2])) < OLDEST:
            warnings.append(f"{program} is Ansible {version[0]}, older than 2.16, so Encamp's own ansible-core is used")
            bundled = re.findall(r"python module location = (.*)/ansible$", described, re.MULTILINE)
    dumped = _run(["ansible-config", "dump", "--format", "json"], directory, environment)
    said, errors = messages(dumped.stderr)
    if dumped.returncode:
        raise PermanentError(f"Ansible cannot read its settings: {errors}")
    entries = [entry for entry in json.loads(dumped.stdout[dumped.stdout.index("[\n") :]) if "name" in entry]
    return Setup(
        environment,
        {entry["name"]: entry["value"] for entry in entries},
        frozenset(entry["name"] for entry in entries if entry["origin"] != "default"),
        (*warnings, *said),
        tuple(bundled),
    )


def messages(stderr: str) -> tuple[list[str], str]:
    """Parts what Ansible wrote to stderr into its warnings, each on one line, and the rest."""
    warnings, rest = [], []
    for message in _MESSAGE.split(_PYTHON_WARNING.sub("", _COLOURS.sub("", stderr))):
        if _WARNING.match(message):
            first_paragraph = message.partition("\n\n")[0]  # an excerpt of the source may follow
            warnings.append(" ".join(_WARNING.sub("", first_paragraph).split()))
        else:
            rest.append(message)
    return warnings, "".join(rest).strip()


def _run(words: list[str], directory: str, environment: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        words,
        cwd=directory,
        env={**environment, **_QUIET},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
