"""Small helpers for the words in messages and labels."""

from __future__ import annotations

import bisect
import difflib
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

_MOST_CANDIDATES = 100
_NOT_IN_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_TERMINAL_CODES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and the clipboard
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # any other control character, but for tabs and line ends
)


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    """The known name that `wrong` is most likely a slip for."""
    as_written = {name.lower(): name for name in known}
    names, wrong = sorted(as_written), wrong.lower()[:100]
    if len(names) > 2 * _MOST_CANDIDATES:  # comparing is slow, so only its neighbours in the alphabet
        middle = bisect.bisect(names, wrong)
        names = names[max(middle - _MOST_CANDIDATES, 0) : middle + _MOST_CANDIDATES]
    longer = [name for name in names if len(wrong) > 2 and name.startswith(wrong)]
    matches = difflib.get_close_matches(wrong, names, n=1) or longer
    return as_written[matches[0]] if matches else None


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, or else a list of them."""
    names = sorted(known)
    near = nearest(wrong, names)
    if near:
        return f"did you mean {near!r}?"
    return f"choose from {listed(names, 40)}" if names else "there are none"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Such as `a, b, c and 4 more`."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Such as `1 machine` or `3 machines`."""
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


def is_one_line(text: str) -> bool:
    """Unlike `str.isprintable`, this takes no-break spaces, joiners, and letters newer than this Python."""
    return not _NOT_IN_A_LINE.search(text)


def without_terminal_codes(text: str) -> str:
    """What a machine or task said, made safe to show: a terminal would obey its escape codes."""
    return _TERMINAL_CODES.sub("", re.sub(r"\r+(?!\r*\n)", " ", text))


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


class Lines:
    """Gives `take` the whole lines among bytes that come in pieces, without their ends. One may be cut at `longest`."""

    def __init__(self, take: Callable[[list[bytes]], None], longest: int | None = 2**20) -> None:
        self._take, self._longest, self._begun = take, longest, bytearray()

    def add(self, piece: bytes) -> None:
        *lines, rest = piece.split(b"\n")
        if lines:
            lines[0] = bytes(self._begun + lines[0])
            self._begun.clear()
            self._take(lines)
        if self._longest is None or len(self._begun) < self._longest:
            self._begun += rest

    def finish(self) -> None:
        if self._begun:
            self.add(b"\n")


def _escaped_forms(text: str) -> set[str]:
    """How `text` looks between the quotes of JSON, Python, YAML and the shell."""
    quoted = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text), ascii(text))
    return {
        *(each[1:-1] for each in quoted),
        repr(f'"{text}')[2:-1],  # within text that has both kinds of quote
        text.replace("'", "''"),
        text.replace("'", "'\"'\"'"),
    }


class Redactor:
    """Hides secrets by value, also in the escaped forms that tools print."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            lines = [line.strip() for line in secret.splitlines() if len(line.strip()) > 7]
            once = _escaped_forms(secret)
            twice = {form for each in once for form in _escaped_forms(each)}  # such as JSON within Ansible's JSON
            self._forms.update(form for form in (secret, secret.strip(), *once, *twice, *lines) if form.strip())
        if self._forms:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._forms, key=len, reverse=True))))

    def message(self, text: str) -> str:
        """`text` as it may be shown: with neither secrets nor terminal codes, which may stand within a secret."""
        shown: str = self(without_terminal_codes(self(text)))
        return shown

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
