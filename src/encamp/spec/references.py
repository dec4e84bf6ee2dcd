"""`${...}` references. They are filled in stages, so text stays escaped until the last one."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, Final

from encamp.spec.tree import Items, Map, Mark, mark_of
from encamp.values import as_text

LATER: Final = object()
"""What a lookup returns to leave a reference for a later stage."""

UNSET: Final = "${?}"
"""Stands for a variable with no value. That is reported once, and nothing that follows from it."""

_PATTERN = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_DOLLAR = "$"  # `${$}` is a dollar sign that must not join up with what follows it
_LONGEST_KEY = 256

Lookup = Callable[[str, Mark | None], Any]


def escaped(value: Any) -> Any:
    """`value` as a literal that no stage will read references from."""
    if isinstance(value, Mapping):
        return {str(key): escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(value).replace("${", "$${")


def literal(value: Any) -> Any:
    """`value` with its escapes undone, for one that is needed before any resource exists."""
    return fill(value, lambda *_: LATER, last=True)


def fill(value: Any, lookup: Lookup, *, last: bool = False, mark: Mark | None = None) -> Any:
    """A copy with references replaced. One that is a whole value keeps the type of what it names."""
    if isinstance(value, str):
        return _fill_text(value, lookup, last, mark) if "${" in value else value
    if not value and not isinstance(value, dict | list | tuple):  # most of a spec is None
        return value
    if type(value) is dict:  # a resource's spec, which has no lines to keep
        return {key: None if item is None else fill(item, lookup, last=last, mark=mark) for key, item in value.items()}
    if isinstance(value, Mapping):
        mapping = Map() if isinstance(value, Map) else {}
        for key, item in value.items():
            mapping[key] = fill(item, lookup, last=last, mark=mark_of(value, key) or mark)
        return _with_marks(mapping, value)
    if isinstance(value, list | tuple):
        items = Items() if isinstance(value, Items) else []
        for index, item in enumerate(value):
            items.append(fill(item, lookup, last=last, mark=mark_of(value, index) or mark))
        return _with_marks(items, value)
    return value


def _with_marks(copy: Any, original: Any) -> Any:
    if isinstance(copy, Map | Items):
        copy.marks = dict(original.marks)
    return copy


def _fill_text(text: str, lookup: Lookup, last: bool, mark: Mark | None) -> Any:
    whole = _PATTERN.fullmatch(text)
    if whole and whole[2] and whole[1] != _DOLLAR:
        value = lookup(whole[1].strip(), mark)
        return text if value is LATER else value

    def replace(match: re.Match[str]) -> str:
        if match[1] is None or match[1] == _DOLLAR:
            return (match[1] or "${") if last else match[0]
        value = lookup(match[1].strip(), mark) if match[2] else LATER
        if value is LATER:
            return match[0]
        written = as_text(value if last else _with_escaped_keys(value))
        if last or not text.startswith(("$", "{"), match.end()):
            return written
        stem = written.rstrip("$")
        return stem + f"${{{_DOLLAR}}}" * (len(written) - len(stem))

    return _PATTERN.sub(replace, text)


def _with_escaped_keys(value: Any) -> Any:
    """A key is never read for references, but the text that it becomes a part of is."""
    if isinstance(value, Mapping):
        return {escaped(key): _with_escaped_keys(item) for key, item in value.items()}
    return [_with_escaped_keys(item) for item in value] if isinstance(value, list | tuple) else value


def found_in(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each reference, with the dotted path of the setting that holds it. An unclosed one keeps its `${`."""
    if isinstance(value, str):
        for match in _PATTERN.finditer(value):
            if match[1] not in (None, _DOLLAR):
                yield (match[1].strip() if match[2] else match[0]), path
    elif isinstance(value, list | tuple | Mapping):
        for key, item in enumerate(value) if isinstance(value, list | tuple) else value.items():
            if item:
                yield from found_in(item, f"{path}.{key}" if path else str(key))


def split(reference: str, keys: Container[str]) -> tuple[str, str] | None:
    """The resource a reference names and the path within it. Names may hold dots, so the longest wins."""
    key = reference[:_LONGEST_KEY]
    while "." in key:
        if key in keys:
            return key, reference[len(key) + 1 :]
        key = key.rpartition(".")[0]
    return None


def dig(value: Any, path: str) -> Any:
    """What a dotted path leads to. Raises KeyError, with the names there were to choose from."""
    while path:
        if isinstance(value, list):
            head = path.partition(".")[0]
            hit = head.isdecimal() and len(head) < 10 and int(head) < len(value)
            value = {head: value[int(head)]} if hit else dict.fromkeys(map(str, range(len(value))))
        choices = value if isinstance(value, Mapping) else {}
        head, _, rest = (path, "", "") if path in choices else path.partition(".")
        if head not in choices:
            raise KeyError(head, list(choices))
        value, path = choices[head], rest
    return value
