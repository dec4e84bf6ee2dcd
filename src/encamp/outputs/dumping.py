"""Writes YAML, with no aliases. A file of many hosts repeats its keys and values, so each is worked out only once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import yaml

_DUMPER: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def dump(data: Any, *, for_ansible: bool = False) -> str:
    """Returns `data` as YAML.

    `for_ansible` marks text that looks like a template, so that Ansible takes it as data (rule 12).
    """
    dumper = _DUMPER(None)

    @functools.lru_cache(maxsize=None, typed=True)
    def scalar(value: Any) -> yaml.Event:
        if for_ansible and isinstance(value, str) and any(opening in value for opening in ("{{", "{%", "{#")):
            return yaml.ScalarEvent(None, "!unsafe", (False, False), value, style='"')
        node = dumper.represent_data(value)
        # Whether it would be read back as the same type with no tag: unquoted, and quoted.
        plain, quoted = (dumper.resolve(yaml.ScalarNode, node.value, way) for way in ((True, False), (False, True)))
        return yaml.ScalarEvent(None, node.tag, (plain == node.tag, quoted == node.tag), node.value, style=node.style)

    document = [yaml.DocumentStartEvent(), *_events(data, scalar), yaml.DocumentEndEvent()]
    stream = [yaml.StreamStartEvent(), *document, yaml.StreamEndEvent()]
    return str(yaml.emit(stream, Dumper=_DUMPER, width=2**20, allow_unicode=True))


def _events(value: Any, scalar: Callable[[Any], yaml.Event]) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key, item in value.items():
            yield scalar(key)
            yield from _events(item, scalar)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | tuple):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in value:
            yield from _events(item, scalar)
        yield yaml.SequenceEndEvent()
    else:
        yield scalar(value)
