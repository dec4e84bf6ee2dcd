"""mrack.conf: where the other files are."""

from __future__ import annotations

import configparser
import os
from dataclasses import dataclass

from encamp.compat.mrack import files
from encamp.errors import InputError, Problem

OUTPUTS = {
    "ansible-inventory": "mrack-inventory.yaml",
    "pytest-multihost": "pytest-multihost.yaml",
    "pytest-mh": "pytest-mh.yaml",
}
_PLACES = ("mrack.conf", "~/.mrack/mrack.conf", "/etc/mrack/mrack.conf")
_YES, _NO = ("yes", "true", "t", "y", "1"), ("no", "false", "f", "n", "0")


@dataclass(frozen=True)
class Conf:
    state: str
    provisioning: str
    metadata: str | None
    outputs: dict[str, str]
    require_owner: bool
    network_spread: str


def read(path: str | None, provisioning: str | None, state: str | None) -> Conf:
    """The settings of the first mrack.conf that is found, with the command line's over them."""
    path = path or next((place for place in _PLACES if os.path.exists(files.located(place))), None)  # noqa: PTH110
    given = _section(path) if path else {}
    require_owner = given.get("require-owner", "no").lower()
    if require_owner not in _YES + _NO:
        raise InputError(Problem(f"require-owner: must be true or false, not {require_owner!r}", path))
    return Conf(
        state=state or given.get("mrackdb") or ".mrackdb.json",
        provisioning=provisioning or given.get("provisioning-config") or "provisioning-config.yaml",
        metadata=given.get("metadata"),
        outputs={name: given.get(name) or default for name, default in OUTPUTS.items()},
        require_owner=require_owner in _YES,
        network_spread=given.get("network-spread", "allow").lower(),
    )


def _section(path: str) -> dict[str, str]:
    parser = configparser.ConfigParser()
    try:
        parser.read_file(files.read_text(path, "configuration").splitlines(), path)
        return dict(parser.items("mrack"))
    except (configparser.NoSectionError, configparser.MissingSectionHeaderError):
        raise InputError(Problem("has no [mrack] section; put that line before its settings", path)) from None
    except configparser.Error as error:
        raise InputError(Problem(f"is not a valid INI file: {' '.join(error.message.split())}", path)) from None
