"""The files that `bkr` logs in with. They are read when needed, so no password is stored."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from encamp.provider import PermanentError

SITES_FILE = "/etc/beaker/client.conf"
USERS_FILE = "~/.beaker_client/config"

_KEYS = r"\b(HUB_URL|AUTH_METHOD|USERNAME|PASSWORD|ACCESS_TOKEN|PROXY_USER|CA_CERT|SSL_VERIFY|KRB_[A-Z]+)\b"
# The lines look like Python, but `bkr` keeps a backslash in a string as it is.
_LINE = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2)[^\\])*)\2|(\w+))\s*(?:#.*)?""")
_CONSTANTS = {"True": True, "False": False, "None": None, "1": True, "0": False}


def read(config: str) -> dict[str, Any]:
    """The settings in `config`, over the site's."""
    settings: dict[str, Any] = {"AUTH_METHOD": "krbv", "SSL_VERIFY": True}
    for path in (Path(SITES_FILE), Path(config)):
        try:
            _add(path, settings)
        except OSError as error:
            is_usual = path in (Path(SITES_FILE), Path(USERS_FILE).expanduser())
            if not (is_usual and isinstance(error, FileNotFoundError)):
                raise PermanentError(f"cannot read {path}: {error.strerror}; check the provider's `config`") from None
        except UnicodeError:
            raise PermanentError(f"{path} is not UTF-8; save it as that") from None
    if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", str(settings.get("HUB_URL"))):
        raise PermanentError(f'{config} names no Beaker; give it a line such as HUB_URL = "https://beaker.example.com"')
    return settings


def _add(path: Path, settings: dict[str, Any]) -> None:
    for number, line in enumerate(map(str.strip, path.read_text("utf-8-sig").split("\n")), 1):
        match, named = _LINE.fullmatch(line), {**settings, **_CONSTANTS}
        if match and (match[2] or match[4] in named):
            settings[match[1]] = match[3] if match[2] else named[match[4]]
        elif key := re.search(_KEYS, line.partition("#")[0]):  # the line is not shown, as it may hold the password
            form = "True, or False" if key[1] == "SSL_VERIFY" else '"text"'
            raise PermanentError(f"{path}:{number}: write it as {key[1]} = {form}")
        elif line.startswith("from "):
            raise PermanentError(f"{path}:{number}: Encamp follows no import; put those settings in this file")
