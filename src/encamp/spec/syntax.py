"""Finds broken YAML and Jinja in playbooks and templates. Nothing in them is run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from encamp.errors import Problem

_MOST_NODES = 200_000


def yaml_problems(name: str, content: bytes, *, templates: bool = False) -> list[Problem]:
    """Checks a file's YAML. With `templates`, the Jinja in its values is checked too."""
    return _read(name, content, templates)[1]


def playbook_problems(name: str, content: bytes, *, templates: bool = False) -> list[Problem]:
    plays, problems = _read(name, content, templates)
    if problems or _is_vault(content) or (isinstance(plays, yaml.SequenceNode) and plays.value):
        return problems
    return [Problem("a playbook is a list of plays; start it with `- hosts: all`", name, 1)]


def imports(content: bytes) -> Iterator[tuple[str, int]]:
    """The playbooks that a sound playbook imports, each with its line."""
    plays = _read("", content, False)[0]
    if not isinstance(plays, yaml.SequenceNode):
        return
    for play in plays.value:
        if not isinstance(play, yaml.MappingNode):
            continue
        for key, value in play.value:
            if str(key.value).endswith("import_playbook") and isinstance(value, yaml.ScalarNode):
                yield value.value, value.start_mark.line + 1


def template_problems(name: str, content: bytes, *, plain_jinja: bool = False) -> list[Problem]:
    """Checks a template's Jinja. `plain_jinja` is for a template that Encamp renders, without Ansible's filters."""
    text = as_text(content)
    if text is None or text.startswith("#jinja2:"):  # which sets other delimiters
        return []
    return list(_jinja_problems(name, text, 1, plain_jinja))


def holds_a_template(value: Any) -> bool:
    """Whether any text in this data is an expression that Jinja could render."""
    if isinstance(value, dict | list):
        return any(map(holds_a_template, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "{{" in value and not any(_jinja_problems("", value, 1, False))


def as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content or _is_vault(content) else content.decode()
    except UnicodeDecodeError:
        return None


def load_all(content: bytes | str, *, as_text: bool = False) -> list[Any]:
    """Each document as JSON data. Raises ValueError, also for aliases that stand for more than the limit."""
    try:
        documents = list(yaml.load_all(content, Loader=yaml.BaseLoader if as_text else _JsonLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause, line = _cause(error)
        raise ValueError(cause + (f" (line {line})" if line else "")) from None
    waiting, left = list(documents), _MOST_NODES
    while waiting:
        value = waiting.pop()
        inside = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        left -= len(inside)
        if left < 0:
            raise ValueError("it is over the limit of 200,000 values once its aliases are expanded")
        waiting += inside
    return documents


def load(content: bytes | str, *, as_text: bool = False) -> Any:
    return next(iter(load_all(content, as_text=as_text)), None)


class _JsonLoader(yaml.SafeLoader):
    """Gives nothing that JSON cannot hold: dates stay as they were written."""


for _tag in ("timestamp", "binary"):
    _JsonLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_JsonLoader.add_constructor("tag:yaml.org,2002:set", lambda *_: None)


def _is_vault(content: bytes) -> bool:
    return content.startswith(b"$ANSIBLE_VAULT")


def _cause(error: Exception) -> tuple[str, int | None]:
    mark = getattr(error, "problem_mark", None)
    cause = getattr(error, "problem", None) or "it is not UTF-8 text, or is nested too deep"
    return f"not valid YAML: {cause}; check the indentation and quotes", mark and mark.line + 1


def _read(name: str, content: bytes, templates: bool) -> tuple[yaml.Node | None, list[Problem]]:
    if _is_vault(content):
        return None, []
    try:
        top = yaml.compose(content, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause, line = _cause(error)
        return None, [Problem(cause, name, line)]
    if not templates:
        return top, []
    problems: list[Problem] = []
    for scalar in _templated(top):
        # Ansible takes a backslash in a quoted string as it stands, and Jinja would not.
        text = re.sub(r"\\.", "x", scalar.value)
        problems += _jinja_problems(name, text, scalar.start_mark.line + 1 + (scalar.style in ("|", ">")), False)
    return top, problems


def _templated(top: yaml.Node | None) -> Iterator[yaml.ScalarNode]:
    waiting, seen = [top] if top else [], set()
    while waiting:
        node = waiting.pop()
        if id(node) in seen or node.tag in ("!unsafe", "!vault"):
            continue
        seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            waiting += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.ScalarNode) and re.search(r"\{[{%]", node.value) and node.value[:8] != "#jinja2:":
            yield node


def _jinja_problems(name: str, text: str, first_line: int, plain_jinja: bool) -> Iterator[Problem]:
    import jinja2  # slow to import, and most files have no package

    parser = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
    try:
        filters = list(parser.parse(text).find_all(jinja2.nodes.Filter))
    except jinja2.TemplateSyntaxError as error:
        yield Problem(f"not valid Jinja: {error.message}", name, first_line + error.lineno - 1)
    except RecursionError:
        yield Problem("not valid Jinja: it is nested too deep", name, first_line)
    else:
        for used in (used for used in filters if plain_jinja and used.name not in parser.filters):
            fix = "Encamp renders this file with Jinja's own filters; put Ansible's inside {% raw %}"
            yield Problem(f"there is no filter {used.name!r}: {fix}", name, first_line + used.lineno - 1)
