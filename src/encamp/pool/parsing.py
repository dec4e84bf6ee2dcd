"""Reads a requirement, as text or in Blazar's JSON form. It is parsed, and never evaluated as code."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NoReturn

from encamp.pool.requirements import ANY_HOST, OPERATORS, Comparison, Joined, Not, Requirement

MAX_BYTES = 8 * 1024
MAX_DEPTH = 32

_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>"[^"]*"|'[^']*')|(?P<symbol>[=!<>]=|[=<>()\[\],])"""
    r"""|(?P<word>[0-9.]+[ ](?i:[kmgtp]i?b)\b|[\w$+.:/@-]+)|(?P<stray>\S))"""
)
_NAME = re.compile(r"\$?([^\W\d][\w.:-]*)")
_OTHER_NAMES = {"hypervisor_hostname": "name"}  # Blazar's
_KEYWORDS = ("and", "or", "not", "in")
_EXAMPLE = 'such as memory_mb >= 65536 and gpu in ["a100", "h100"]'
_TOO_DEEP = f"the requirement is nested deeper than the limit of {MAX_DEPTH} levels; flatten it"


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Requirement:
    """Raises ValueError, with the place and the fix."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise ValueError("the requirement is over the limit of 8 KiB; give the hosts a property that says it")
    text = text.strip()
    if not text.startswith("["):
        return _Parser(text).whole() if text else ANY_HOST
    try:
        return _from_json(json.loads(text, parse_int=str, parse_float=str, parse_constant=str), 1)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f'this starts like JSON, but is not ({error}); write it as [">=", "$vcpus", "8"]') from None


def property_name(word: object) -> str | None:
    """Returns `word` as a property's name is stored, or None if it can be none."""
    found = _NAME.fullmatch(word) if isinstance(word, str) and word.lower() not in _KEYWORDS else None
    if not found:
        return None
    name = found[1].lower()
    return _OTHER_NAMES.get(name, name)


def _from_json(node: Any, depth: int) -> Requirement:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    match node:
        case []:
            return ANY_HOST
        case ["and" | "or" as word, *parts] if parts:
            return Joined(word, tuple(_from_json(part, depth + 1) for part in parts))
        case ["not", inner]:
            return Not(_from_json(inner, depth + 1))
        case [str(sign), str(subject), *values] if subject.startswith("$") and (name := property_name(subject)):
            values = values[0] if sign == "in" and len(values) == 1 and isinstance(values[0], list) else values
            texts = [json.dumps(value) if isinstance(value, bool) else value for value in values]
            if texts and all(isinstance(value, str) and value for value in texts):
                if sign == "in":
                    return Joined("or", tuple(Comparison(name, "==", value) for value in texts))
                if len(texts) == 1 and (sign in OPERATORS or sign == "="):
                    return Comparison(name, "==" if sign == "=" else sign, texts[0])
    raise ValueError(f'{str(node)[:80]} is no requirement; write [">=", "$vcpus", "8"], or join some with "and"')


class _Parser:
    """Recursive descent. `not` binds tightest, then `and`, then `or`."""

    def __init__(self, text: str) -> None:
        self._tokens = list(_TOKEN.finditer(text))
        self._next = 0

    def whole(self) -> Requirement:
        requirement = self._joined("or", 1)
        if self._next < len(self._tokens):
            self._refuse("`and` or `or`")
        return requirement

    def _peek(self, group: str) -> str | None:
        return self._tokens[self._next][group] if self._next < len(self._tokens) else None

    def _take(self, *wanted: str) -> str | None:
        found = self._peek("symbol") or (self._peek("word") or "").lower()
        if found not in wanted:
            return None
        self._next += 1
        return found

    def _refuse(self, expected: str) -> NoReturn:
        found = "its end"
        if self._next < len(self._tokens):
            token = self._tokens[self._next]
            found = f"{token[0].strip()!r} at character {token.start(token.lastgroup or 0) + 1}"
        raise ValueError(f"expected {expected} in the requirement, and found {found}; write it {_EXAMPLE}")

    def _joined(self, word: str, depth: int) -> Requirement:
        parts: list[Requirement] = []
        while not parts or self._take(word):
            parts.append(self._joined("and", depth) if word == "or" else self._single(depth))
        return parts[0] if len(parts) == 1 else Joined(word, tuple(parts))

    def _single(self, depth: int) -> Requirement:
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if self._take("not"):
            return Not(self._single(depth + 1))
        if self._take("("):
            inner = self._joined("or", depth + 1)
            return inner if self._take(")") else self._refuse("a closing bracket")
        name = property_name(self._peek("word")) or self._refuse("a property's name")
        self._next += 1
        if sign := self._take(*OPERATORS, "="):
            return self._comparison(name, "==" if sign == "=" else sign)
        negated = self._take("not")
        if not self._take("in"):
            self._refuse("`in`" if negated else "==, !=, <, <=, >, >= or `in`")
        closing = {"[": "]", "(": ")"}[self._take("[", "(") or self._refuse("a list in brackets")]
        parts: list[Requirement] = []
        while not parts or self._take(","):
            parts.append(self._comparison(name, "!=" if negated else "=="))
        return Joined("and" if negated else "or", tuple(parts)) if self._take(closing) else self._refuse(closing)

    def _comparison(self, name: str, sign: str) -> Comparison:
        quoted, word = self._peek("quoted"), self._peek("word")
        if not quoted and (not word or word.lower() in _KEYWORDS):
            self._refuse("a value")
        self._next += 1
        return Comparison(name, sign, quoted[1:-1] if quoted else word or "", quoted=bool(quoted))
