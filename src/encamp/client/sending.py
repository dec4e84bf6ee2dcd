"""Puts together what a server needs of a file. The client alone reads the disk and the environment (rule 13)."""

from __future__ import annotations

import base64
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from encamp.client.link import Link
from encamp.errors import InputError, PermanentError, Problem, SettingError
from encamp.service import wire
from encamp.service.options import Project
from encamp.spec import ansible_setup
from encamp.spec.bundle import Bundle
from encamp.spec.manifest import Source
from encamp.spec.shelves import PROJECT, SURROUNDINGS, Disk, Files
from encamp.spec.upload import pack
from encamp.text import listed


def upload_of(link: Link, name: str, project: Project) -> dict[str, Any]:
    """Returns a project as JSON. Only the server's providers know all the files it names, so they are asked."""
    source, options = project.source, project.options
    body = {
        "file": source.text,
        "file_name": source.shown,
        "source": str(source.path),
        "named": options.is_named,
        "env": source.environ(),
        "vars": dict(options.variables),
        "ttl": options.ttl,
        "replace": list(options.replace),
        "reset": options.reset,
        "time_zone": local_zone(),
    }
    bundle, sent = Bundle(str(source.path.parent)), 0
    while True:
        needs = link.call(list[wire.Need], "POST", f"/environments/{name}/needs", body, repeatable=True)
        for need in needs:
            _gather(bundle, need, source)
        if len(bundle.digests) == sent:
            return body
        outside = sorted(filter(_is_outside, bundle.digests))
        if outside:
            fix = "a server takes only files inside the file's folder, so move or link them there"
            raise InputError(Problem(f"its playbooks use {listed(outside)}; {fix}", source.shown))
        files = dict(bundle.files())
        if any(need.kind == "playbook" for need in needs):
            files.update(_surroundings(source.path.parent, files))
        sent, body["bundle"] = len(bundle.digests), base64.b64encode(pack(files)).decode()


def _surroundings(folder: Path, files: Files) -> Files:
    """What Ansible would find here beside the project: its variables, and the passwords of the project's vaults."""
    surroundings = Disk().surroundings(folder)
    more: dict[str, tuple[bytes, bool]] = {}
    if any(b"$ANSIBLE_VAULT;" in content for content, _ in files.values()):
        try:
            identities = ansible_setup.find(str(folder), os.environ).vault_identities()
        except PermanentError as error:
            raise InputError(str(error)) from None
        sent = []
        for label, source in identities:
            file = folder / Path(source).expanduser()
            if file.is_file() and not os.access(file, os.X_OK):
                more[f".encamp/vault-{len(more)}"] = (file.read_bytes(), False)
                source = f"{PROJECT}/.encamp/vault-{len(more) - 1}"
            sent.append((label, source.replace(str(folder), PROJECT)))
        surroundings["variables"].update(ansible_setup.vault_variables(sent))
    return {**more, SURROUNDINGS: (json.dumps(surroundings).encode(), False)}


def _gather(bundle: Bundle, need: wire.Need, source: Source) -> None:
    if _is_outside(bundle.relative(need.path)):  # never sent, whoever asks. The server refuses it, with its line
        return
    try:
        if need.kind == "file":
            bundle.read(need.path)
        elif need.kind == "folder":
            bundle.folder(need.path, "")
        elif need.kind == "sources":
            bundle.pack_sources(need.path, need.globs)
        else:
            bundle.playbook(need.path)
            for pattern in need.globs:
                with suppress(SettingError):  # the server says that it matches nothing, with its line
                    bundle.playbook(need.path, [pattern])
    except SettingError as error:
        is_file = os.path.isfile(Path(bundle.directory, need.path))  # noqa: PTH113 (Path's can raise)
        if is_file or need.kind in ("folder", "sources"):
            raise InputError(Problem(str(error), source.shown)) from None


def _is_outside(name: str) -> bool:
    return name.partition("/")[0] == ".."


def local_zone() -> str:
    """Returns this computer's time zone, by name if it has one, so that a time after the clocks change is right too."""
    name = os.environ.get("TZ", os.path.realpath("/etc/localtime")).rpartition("zoneinfo/")[2].lstrip(":")
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        if "/" in name:
            return ZoneInfo(name).key
    return time.strftime("%z")
