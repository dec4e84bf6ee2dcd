"""mrack's state file. For Encamp's own hosts it is a report: the truth about them is in the store."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import ValidationError

from encamp.compat.mrack import files, shapes
from encamp.errors import InputError, Problem
from encamp.text import digest

ACTIVE, DELETED = "active", "deleted"
Entry = dict[str, Any]


def raw(entry: Entry, key: str) -> dict[str, Any]:
    """A part of its `rawdata`: "mrack_req" for what was asked for, "encamp" for the environment that it is in."""
    part = entry["rawdata"].get(key) if isinstance(entry["rawdata"], dict) else None
    return part if isinstance(part, dict) else {}


def line(entry: Entry) -> str:
    password = "***" if entry["password"] else None
    words = [entry[key] for key in ("status", "operating_system", "host_id", "name")]
    text = " ".join(map(str, [*words, " ".join(entry["ip_addrs"]), entry["username"], password]))
    error = json.dumps(entry["error"], indent=4, sort_keys=True)
    return f"{text}\nError: Host finished with error(s): {error}" if entry["error"] else text


def environment_name(path: str) -> str:
    """A name made from the state file's path alone, so `destroy` finds what `up` made before it wrote the file."""
    file = files.located(path).resolve()
    folder = re.sub(r"[^a-z0-9]+", "-", file.parent.name.lower())[:20].strip("-")
    return "-".join(filter(None, ("mrack", folder, digest(str(file))[:8])))


class StateFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._content = self._read()
        self.hosts: dict[str, Entry] = {entry["name"]: entry for entry in self._content.get("hosts", ())}

    def _read(self) -> dict[str, Any]:
        fix = "mend it, or move it away and remove its hosts by hand"
        try:
            content: dict[str, Any] = json.loads(files.located(self.path).read_bytes().strip() or "{}")
            shapes.State.model_validate(content)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise InputError(f"cannot read the state file {self.path}: {error.strerror}") from None
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "it"
            raise InputError(Problem(f"is no mrack state: {place} {files.complaint(fault)}", self.path)) from None
        except (ValueError, RecursionError) as error:
            raise InputError(Problem(f"is not valid JSON ({error}); {fix}", self.path)) from None
        return content

    @property
    def active(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.hosts.items() if entry["status"] == ACTIVE and entry["ip_addrs"]}

    @property
    def undeleted(self) -> list[Entry]:
        return [entry for entry in self.hosts.values() if entry["status"] != DELETED]

    def save(self) -> None:
        content = _as_json({**self._content, "hosts": list(self.hosts.values())})
        files.write(self.path, json.dumps(content, indent=2, sort_keys=True, default=str))


def _as_json(value: Any) -> Any:
    """A copy with text for keys, as YAML has keys that JSON can neither hold nor sort."""
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, list) else value
