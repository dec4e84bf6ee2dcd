"""Reads YAML into plain data that remembers its lines and keeps its written text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from encamp.errors import InputError, Problem
from encamp.text import suggest

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_NODES = 200_000
_LONGEST_KEY = 1024
_LONGEST_PATH = 512
_TOO_DEEP = "is nested deeper than the limit of 64 levels; flatten it"

Mark = tuple[str, int]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d{1,17})?", re.ASCII)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_MERGE = object()


class Map(dict[str, Any]):
    """A mapping with the place of each key."""

    def __init__(self) -> None:
        self.marks: dict[Any, Mark] = {}

    def put(self, key: str, value: Any, source: object) -> None:
        """Sets `key`, which keeps the place it has in `source`."""
        self[key] = value
        mark = mark_of(source, key)
        if mark:
            self.marks[key] = mark


class Items(list[Any]):
    """A list with the place of each item."""

    def __init__(self) -> None:
        self.marks: dict[Any, Mark] = {}


class Flag(str):
    """An unquoted `True` or `FALSE`: text where text is meant, and a boolean among free variables."""


def mark_of(container: object, key: object) -> Mark | None:
    return container.marks.get(key) if isinstance(container, Map | Items) else None


def marks_of(value: object, prefix: str = "") -> Iterator[tuple[str, Mark]]:
    """The place of everything below `value`, by dotted path."""
    if isinstance(value, Map | Items) and len(prefix) < _LONGEST_PATH:
        for key, item in value.items() if isinstance(value, Map) else enumerate(value):
            if key in value.marks:
                yield f"{prefix}{key}", value.marks[key]
            yield from marks_of(item, f"{prefix}{key}.")


def merged(*layers: dict[str, Any], depth: int = 1) -> Map:
    """Later layers win. Mappings within them are merged too, `depth` levels down."""
    result = Map()
    for layer in layers:
        for key, value in layer.items():
            if depth and isinstance(value, dict) and isinstance(result.get(key), dict):
                value = merged(result[key], value, depth=depth - 1)
            result.put(key, value, layer)
    return result


def without(mapping: dict[str, Any], *keys: str) -> Map:
    """A copy with neither `keys` nor keys that were left empty."""
    result = Map()
    for key, value in mapping.items():
        if key not in keys and value is not None:
            result.put(key, value, mapping)
    return result


def plain(value: Any) -> Any:
    """A copy made of built-in types alone, as it would come back from the store."""
    if value is None or type(value) is str:  # most are, and it is slow to ask what is a Mapping
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(plain(item) for item in value)
    return str(value) if isinstance(value, Flag) else value


def free_data(value: Any) -> Any:
    """Plain JSON data for values that have no schema."""
    if isinstance(value, dict):
        return {key: free_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [free_data(item) for item in value]
    return value.lower() == "true" if isinstance(value, Flag) else value


def decode(data: bytes, shown: str, or_else: str | None = None) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, which YAML tells apart as JSON does. `or_else` is for a file that is none.

    No guessing library: on short files, those take good UTF-8 for something else.
    """
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        if or_else and encoding == "utf-8":
            return data.decode(or_else, errors="replace").replace("\r\n", "\n")
        line = data.count(b"\n", 0, error.start) + 1
        message = "this is neither UTF-8 nor UTF-16 text; save the file as UTF-8"
        raise InputError(Problem(message, shown, line)) from None


def read(path: Path, shown: str, problems: list[Problem]) -> Map:
    """The file's top mapping. Problems that still leave it readable are added to `problems`."""
    return parse(text_of(path), shown, problems)


def text_of(path: Path) -> str:
    """A file's text. Raises InputError if it is missing, too large or not text."""
    shown = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = "no such file; write one with `encamp init`, or name yours with -f"
        raise InputError(Problem(hint, shown)) from None
    except OSError as error:
        raise InputError(Problem(f"cannot be read: {error.strerror}", shown)) from None
    if len(data) > MAX_BYTES:
        raise InputError(Problem("is over the limit of 4 MiB; use `count`, or move text to files", shown))
    return decode(data, shown)


def parse_any(text: str, shown: str, problems: list[Problem]) -> Any:
    """The tree of a YAML text, whatever is at its top."""
    composer = _Composer(shown, problems)
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            composer.take(event)
    except yaml.YAMLError as error:
        raise InputError(_syntax_problem(error, text, shown)) from None
    return composer.top


def parse(text: str, shown: str, problems: list[Problem]) -> Map:
    """The top mapping of a YAML text."""
    top = parse_any(text, shown, problems)
    if top is None:
        return Map()
    if not isinstance(top, Map):
        raise InputError(Problem("must be a mapping of keys, such as `machines:`", shown, 1))
    return top


def _syntax_problem(error: yaml.YAMLError, text: str, shown: str) -> Problem:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        stray = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, stray.start()) + 1 if stray else None
        return Problem("holds a control character; remove it", shown, line)
    if "nesting depth" in str(error):  # the scanner reads ahead, and can meet its own limit first
        return Problem(_TOO_DEEP, shown, mark.line + 1)
    lines = dict(enumerate(text.splitlines()))
    before, source = lines.get(mark.line - 1, ""), lines.get(mark.line, "")
    start = getattr(error, "context_mark", None)
    if "\t" in source:
        fix = "indent with spaces, not tabs"
    elif source.startswith("```"):
        fix = "remove the ``` lines of Markdown"
    elif "\xa0" in source + before:
        fix = "replace the no-break space on this line or the one above with a plain space"
    elif "${" in source:
        fix = "put quotes around a value that holds ${...}"
    elif start and start.line != mark.line:
        fix = f"check the indentation, quotes and brackets from line {start.line + 1} on"
    else:
        fix = "check the indentation, quotes and brackets"
    return Problem(f"not valid YAML: {getattr(error, 'problem', '')}; {fix}", shown, mark.line + 1)


def _scalar(event: yaml.ScalarEvent) -> Any:
    """Typed only where the type gives the written text back, so `8.10`, `007` and `no` stay text."""
    text = event.value
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text.lower() in ("true", "false"):
        return text == "true" if text.islower() else Flag(text)
    if _NUMBER.fullmatch(text) and json.dumps(json.loads(text)) == text:
        return json.loads(text)
    return text


@dataclass
class _Open:
    """A mapping or list whose end has not been read yet."""

    value: Map | Items
    anchor: str | None
    line: int
    nodes_before: int
    characters_before: int
    height: int = 1
    key: Any = None
    key_line: int = 0
    inherited: Map | None = None


class _Composer:
    """Builds the tree from the parser's events, so the limits hold before any recursion or expansion."""

    def __init__(self, shown: str, problems: list[Problem]) -> None:
        self.top: Any = None
        self._shown, self._problems = shown, problems
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # value, nodes, characters, height
        self._nodes = self._characters = 0

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise self._refusal(f"the tag {tag} means nothing here; remove it or quote the value", line)
        if isinstance(event, yaml.ScalarEvent):
            self._take_scalar(event, line)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = suggest(event.anchor or "", self._anchors) if self._anchors else "quote it if it is text"
                raise self._refusal(f"*{event.anchor} names no finished anchor above it; {hint}", line)
            value, nodes, characters, height = self._anchors[event.anchor]
            self._count(nodes, characters, height, line)
            self._place(value, height, line)
        elif isinstance(event, yaml.CollectionStartEvent):
            value = Map() if isinstance(event, yaml.MappingStartEvent) else Items()
            self._count(1, 0, 1, line)
            self._open.append(_Open(value, event.anchor, line, self._nodes - 1, self._characters))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())

    def _take_scalar(self, event: yaml.ScalarEvent, line: int) -> None:
        self._count(1, len(event.value), 0, line)
        value = _scalar(event)
        if event.anchor:
            self._anchors[event.anchor] = (value, 1, len(event.value), 0)
        if self._open and isinstance(self._open[-1].value, Map) and self._open[-1].key is None:
            value = _MERGE if event.value == "<<" and not event.style else event.value
        self._place(value, 0, line)

    def _close(self, done: _Open) -> None:
        value = done.value
        if done.inherited and isinstance(value, Map):
            value = merged(done.inherited, value, depth=0)
        if done.anchor:
            size = (self._nodes - done.nodes_before, self._characters - done.characters_before)
            self._anchors[done.anchor] = (value, *size, done.height)
        self._place(value, done.height, done.line)

    def _count(self, nodes: int, characters: int, height: int, line: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._characters > MAX_BYTES:
            raise self._refusal("is over the limit of 4 MiB once aliases are expanded; move text to files", line)
        if self._nodes > MAX_NODES:
            limit = "is over the limit of 200,000 nodes once aliases are expanded; use `count` and `defaults`"
            raise self._refusal(limit, line)
        if len(self._open) + height > MAX_DEPTH:
            raise self._refusal(_TOO_DEEP, line)

    def _place(self, value: Any, height: int, line: int) -> None:
        if not self._open:
            if self.top is not None and value is not None:
                raise self._refusal("a second YAML document starts here; remove the `---` above it", line)
            self.top = self.top if value is None else value
            return
        parent = self._open[-1]
        parent.height = max(parent.height, height + 1)
        if isinstance(parent.value, Items):
            parent.value.marks[len(parent.value)] = (self._shown, line)
            parent.value.append(value)
        elif parent.key is None:
            if value is not _MERGE and not isinstance(value, str):
                raise self._refusal("a key must be text; put quotes around a value that starts with {", line)
            if isinstance(value, str) and len(value) > _LONGEST_KEY:
                raise self._refusal("a key is over the limit of 1,024 characters; shorten it", line)
            parent.key, parent.key_line = value, line
        else:
            self._set(parent, parent.value, value)
            parent.key = None

    def _set(self, parent: _Open, mapping: Map, value: Any) -> None:
        key, line = parent.key, parent.key_line
        if key is _MERGE:
            sources = value if isinstance(value, list) else [value]
            if not all(isinstance(source, Map) for source in sources):
                raise self._refusal("`<<` takes a mapping or a list of them, such as `<<: *base`", line)
            parent.inherited = merged(*reversed(sources), parent.inherited or {}, depth=0)
        elif key in mapping:
            message = f"duplicate key {key!r}, first given on line {mapping.marks[key][1]}; remove or rename one"
            self._problems.append(Problem(message, self._shown, line))
        else:
            mapping[key] = value
            mapping.marks[key] = (self._shown, line)

    def _refusal(self, message: str, line: int) -> InputError:
        return InputError([*self._problems, Problem(message, self._shown, line)])
