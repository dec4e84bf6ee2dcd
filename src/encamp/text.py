"""Small helpers for the words in messages and labels."""

from __future__ import annotations

import bisect
import difflib
import hashlib
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

_MOST_CANDIDATES = 100


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    """The known name that `wrong` is most likely a slip for."""
    names, wrong = sorted(known), wrong.lower()[:100]
    if len(names) > 2 * _MOST_CANDIDATES:  # comparing is slow, so only its neighbours in the alphabet
        middle = bisect.bisect(names, wrong)
        names = names[max(middle - _MOST_CANDIDATES, 0) : middle + _MOST_CANDIDATES]
    longer = (name for name in names if len(wrong) > 2 and name.startswith(wrong))
    return next(iter(difflib.get_close_matches(wrong, names, n=1) or longer), None)


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, or else a list of them."""
    names = sorted(known)
    if near := nearest(wrong, names):
        return f"did you mean {near!r}?"
    return f"choose from {listed(names, 40)}" if names else "there are none"


def listed(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def span(seconds: float) -> str:
    """A duration in its two largest units, such as `3h 20m`."""
    rest, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return " ".join(parts[:2]) or "0s"


def timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def digest(value: Any) -> str:
    """A fingerprint of bytes or of JSON data."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def label_value(text: str) -> str:
    """`text` as every cloud accepts it. Where it must change, a digest keeps different texts apart."""
    if re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", text):
        return text
    kept = re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:54].strip("._-")
    return f"{kept}-{digest(text)[:8]}".lstrip("-")


class Redactor:
    """Hides secrets by value, also in the escaped forms that tools print."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            lines = [line.strip() for line in secret.splitlines() if len(line.strip()) > 7]
            escaped = (json.dumps(secret)[1:-1], repr(secret)[1:-1], secret.replace("'", "'\"'\"'"))
            self._forms.update(form for form in (secret, secret.strip(), *escaped, *lines) if form.strip())
        if self._forms:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._forms, key=len, reverse=True))))

    def __call__(self, value: Any) -> Any:
        """A copy of text or JSON data with every secret replaced by `***`."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self._pattern.sub("***", value)
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        return "***" if str(value) in self._forms else value
