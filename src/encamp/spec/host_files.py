"""Reads hosts for the pool from a CSV file, a YAML file or an Ansible inventory."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from encamp.errors import InputError, Problem
from encamp.pool.host_changes import check_host_name, check_property
from encamp.spec import spreadsheet, tree
from encamp.spec.spreadsheet import Row
from encamp.text import is_one_line
from encamp.values import absolute

MAX_BYTES = 16 * 2**20

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_EXCEL_CSV = "cp1252"  # what Excel's plain "CSV" is in the West
_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_YAML_LINE = re.compile(r"^(- |[\w-]+:(\s|$))", re.MULTILINE)
_GROUP_KEYS = {"hosts", "children", "vars"}
_SECRET = re.compile("pass(word|wd|phrase)?(_|$)|secret|token", re.IGNORECASE)
_LOGIN = {
    "ansible_ssh_host": "address",
    "ansible_host": "address",
    "ansible_ssh_port": "port",
    "ansible_port": "port",
    "ansible_ssh_user": "user",
    "ansible_user": "user",
    "ansible_private_key_file": "key",
    "ansible_ssh_private_key_file": "key",
}
_ANSIBLE_SECONDS = 300

Warn = Callable[[str], None]


def read_hosts(file: str, warn: Warn = lambda text: None) -> dict[str, dict[str, str]]:
    """Each host's properties, by name. Raises InputError with every problem, and warns of what it leaves out."""
    hosts: dict[str, dict[str, str]] = {}
    lines: dict[str, int] = {}
    problems = []
    for row in _rows(Path(file), file, warn):
        name = row.cells.pop("name")
        if name.lower() in lines:
            problems.append(Problem(f"{name} is on line {lines[name.lower()]} too; keep one", file, row.line or None))
        lines[name.lower()] = row.line
        try:
            hosts[check_host_name(name)] = {check_property(key, value): value for key, value in row.cells.items()}
        except ValueError as error:
            problems.append(Problem(str(error), file, row.line or None))
            continue
        if hosts[name].get("key"):
            hosts[name]["key"] = absolute(hosts[name]["key"], Path(file).absolute().parent)
    if problems or not hosts:
        raise InputError(problems or Problem("has no hosts in it", file))
    return hosts


def _rows(path: Path, shown: str, warn: Warn) -> list[Row]:
    """Goes by the file's suffix, and without a known one by what is in it."""
    if path.is_dir():
        return _from_ansible(path, shown, warn)
    text, suffix = _text(path, shown), path.suffix.lower()
    if suffix in (".csv", ".tsv") or (suffix not in (*_YAML_SUFFIXES, ".ini") and spreadsheet.has_header(text)):
        return spreadsheet.read(text, shown)
    is_yaml = suffix in _YAML_SUFFIXES or (suffix != ".ini" and _YAML_LINE.search(text))
    if not is_yaml or "!vault" in text:
        return _from_ansible(path, shown, warn)
    document = _yaml(text, shown)
    if isinstance(document, dict) and any(_is_group(value) for value in document.values()):
        return _from_ansible(path, shown, warn)
    if isinstance(document, dict) and list(document) == ["hosts"]:
        document = document["hosts"]
    return list(_from_yaml(document or {}, shown))


def _text(path: Path, shown: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(Problem(f"cannot be read: {error.strerror}", shown)) from None
    if len(data) > MAX_BYTES:
        raise InputError(Problem("is over the limit of 16 MiB; import it in parts", shown))
    if data.startswith(_WORKBOOKS):
        raise InputError(Problem("is a workbook; save its sheet as CSV, and import that", shown))
    text = tree.decode(data, shown, or_else=_EXCEL_CSV if path.suffix.lower() in _TABLE_SUFFIXES else None)
    if "\0" in text:
        raise InputError(Problem("is not text; give a CSV file, a YAML file or an Ansible inventory", shown))
    return text.replace("\r", "\n")


def _yaml(text: str, shown: str) -> Any:
    problems: list[Problem] = []
    document = tree.parse_any(text, shown, problems)
    if problems:
        raise InputError(problems)
    return document


def _is_group(value: object) -> bool:
    if not (isinstance(value, dict) and value.keys() <= _GROUP_KEYS):
        return False
    return any(isinstance(part, dict) for part in value.values())


def _from_yaml(document: Any, shown: str) -> Iterator[Row]:
    """A mapping from names to properties, or a list of hosts that each have a `name`."""
    form = "write each host as `node-1: {address: 192.0.2.1, memory_mb: 65536}`"
    if not isinstance(document, dict | list):
        raise InputError(Problem(f"is no list of hosts; {form}", shown))
    for key, entry in document.items() if isinstance(document, dict) else enumerate(document):
        line = (tree.mark_of(document, key) or (shown, 0))[1]
        if isinstance(document, list) and isinstance(entry, str):
            entry = {"name": entry}
        if not isinstance(entry, dict | None):
            raise InputError(Problem(f"{entry!r:.80} is no host; {form}", shown, line))
        cells = {"name": key} if isinstance(key, str) else {}
        for name, value in (entry or {}).items():
            if isinstance(value, dict | list):
                raise InputError(Problem(f"{name} must be one value: a property has no parts", shown, line))
            if value is not None:
                cells[name.lower()] = _as_text(tree.free_data(value))
        if "name" not in cells:
            raise InputError(Problem("this host has no `name`; give it one", shown, line))
        yield Row(line, cells)


def _as_text(value: object) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _from_ansible(path: Path, shown: str, warn: Warn) -> list[Row]:
    """The hosts of an inventory. Ansible itself reads it, so ranges and host_vars mean what they mean there."""
    settings = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true", "ANSIBLE_NOCOLOR": "1", "LC_ALL": "C.UTF-8"}
    words = [sys.executable, "-P", "-m", "ansible", "inventory", "--list", "-i", str(path.absolute())]
    try:
        done = subprocess.run(
            words, env={**os.environ, **settings}, input=b"", capture_output=True, timeout=_ANSIBLE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InputError(Problem(f"Ansible did not read it within {_ANSIBLE_SECONDS} seconds", shown)) from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:600]
        raise InputError(Problem(f"is neither a table with a `name` column nor an inventory: {said}", shown))
    groups = json.loads(done.stdout)
    variables = groups.pop("_meta", {}).get("hostvars", {})
    left_out: dict[str, str] = {}
    rows = {
        name: Row(0, {**_properties(variables.get(name, {}), left_out), "name": name})
        for name in _members(groups, "all")
    }
    for name, reason in sorted(left_out.items()):
        warn(f"{shown}: the variable {name} is left out: {reason}")
    for group in sorted(groups.keys() - {"all", "ungrouped"}):
        for name in _members(groups, group):
            rows[name].cells[f"group.{group}"] = "true"
    return list(rows.values())


def _members(groups: Mapping[str, Any], name: str) -> list[str]:
    group = groups.get(name, {})
    return [*group.get("hosts", ()), *(host for child in group.get("children", ()) for host in _members(groups, child))]


def _properties(variables: Mapping[str, Any], left_out: dict[str, str]) -> dict[str, str]:
    """A host's variables as properties. `left_out` gains the reason for each that cannot be one."""
    properties = {}
    # Later ones win: the login over a variable that is itself called `user`, and then as `_LOGIN` is ordered.
    for name in (*(name for name in variables if name not in _LOGIN), *(name for name in _LOGIN if name in variables)):
        value = variables[name]
        if isinstance(value, dict):
            value = value.get("__ansible_unsafe", value)
        if value is None or (name.startswith("ansible_") and name not in _LOGIN):
            continue
        reason = _why_no_property(name, value)
        if reason:
            left_out[name] = reason
        else:
            properties[_LOGIN.get(name, name)] = _as_text(value)
    return properties


def _why_no_property(name: str, value: object) -> str | None:
    if _SECRET.search(name) or (isinstance(value, dict) and "__ansible_vault" in value):
        return "it may be a secret, and everybody can read properties"
    if name in ("provider", "key", "name"):
        return "the pool gives that name a meaning of its own"
    if isinstance(value, dict | list):
        return "a property has no parts"
    if "{{" in _as_text(value):
        return "it is a template"
    return None if is_one_line(_as_text(value)) else "it is not one line of text"
