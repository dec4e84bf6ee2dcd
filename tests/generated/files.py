"""Hypothesis strategies for encamp.yaml. The keys and their shapes come from the file's published schema."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hypothesis import strategies as st

from encamp.spec.catalog import Catalog
from encamp.spec.schema import json_schema

SCHEMA = json_schema(Catalog(Path("unused")))

# What YAML, JSON, Jinja, a shell or Encamp's own references might take for something other than text.
TRAPS = (
    *("", " ", " padded ", "two\nlines\n", "\r\n", "\t", "\x1b[31m", "\x85", "\xa0", "\u2028", "\ufeff", "\\", "'\""),
    *("no", "on", "~", "null", "True", "007", "8.10", "1e3", "0x1F", "1_000", "12:30", "2024-03-15", "=", "<<"),
    *("- a", "a: b", "#", "*a", "&a", "!a", "%s", "[", "{}", "{{ 6 * 7 }}", "{% if", "{#", "`id`", "$(id)", "$", "$$"),
    *("${", "$${", "${vars.x}", "${$}", "}", "Zoë Dvořák", "Zoe\u0308", "東京", "👩\u200d🎨", "x" * 300),
)
texts = st.sampled_from(TRAPS) | st.text(max_size=8) | st.lists(st.sampled_from(TRAPS), max_size=3).map("".join)
lines = texts.filter(lambda text: text and all(each >= " " and each != "\x7f" for each in text))
words = st.sampled_from(["a", "db", "web-1", "Web", "x_y", "a.b", "007", "8.10", "no", "1e3", "null", "x" * 40])
identifiers = st.sampled_from(["a", "b", "no", "x_1", "Big"])
numbers = st.integers(-(10**17), 10**17) | st.integers(-9999, 9999).map(lambda hundredths: hundredths / 100)
durations = st.sampled_from(["45m", "90 min", "4h", "1h30m", "2d", "1 week"])


@dataclass(frozen=True)
class Value:
    """What is written in the file, and what must arrive."""

    written: Any
    meant: Any


def literal(value):
    return Value(value.replace("${", "$${") if isinstance(value, str) else value, value)


def listed(items):
    return Value([item.written for item in items], [item.meant for item in items])


def mapped(items):
    return Value({key: item.written for key, item in items.items()}, {key: item.meant for key, item in items.items()})


def free_data(references):
    """Nested data. `references` holds the value of each thing that it may refer to, by name."""

    def whole(name):
        return Value(f"${{{name}}}", references[name])

    def within(before, name, after):
        value = references[name]
        spelt = value if isinstance(value, str) else json.dumps(value)
        return Value(f"{before.written}<${{{name}}}{after.written}", f"{before.meant}<{spelt}{after.meant}")

    names, text = st.sampled_from(sorted(references)), texts.map(literal)
    scalars = (st.none() | st.booleans() | numbers).map(literal)
    return st.recursive(
        text | scalars | names.map(whole) | st.builds(within, text, names, text),
        lambda inner: st.lists(inner, max_size=3).map(listed) | st.dictionaries(texts, inner, max_size=3).map(mapped),
        max_leaves=5,
    )


def variables(references):
    return st.dictionaries(identifiers, free_data(references), min_size=1, max_size=3).map(mapped)


def definition(name):
    return SCHEMA if name == "Header" else SCHEMA["$defs"][name]


@functools.cache
def _defined(name, depth):
    return allowed_by(definition(name), depth)


# The schema says "text" of names, sizes, addresses and paths alike, so these give each a chance to be right.
_PLAUSIBLE = st.sampled_from(
    [
        *("a", "b", "all", "4h", "10GiB", "10.0.0.0/24", "10.0.0.5", "::1", "8080:80", "/srv", "site.yml", "cpus > 1"),
        *("${vars.a}", "${index}", "${machines.a.address}", "${networks.a.id}", "${configure.site.outputs.x}"),
    ]
)
_ANYTHING = free_data({"vars.a": None}).map(lambda value: value.written)
_BY_TYPE = {
    "string": st.one_of(_PLAUSIBLE, _PLAUSIBLE, words, texts),
    "integer": st.integers(-1, 3) | st.sampled_from([22, 65536, 2**64]),
    "number": numbers,
    "boolean": st.booleans(),
    "null": st.none(),
}


def allowed_by(schema, depth=4):
    """Values of the shape that a part of the schema allows. Many are wrong in ways that no schema can tell."""
    if "$ref" in schema:
        return _defined(schema["$ref"].rpartition("/")[2], depth)
    if "const" in schema or "enum" in schema:
        return st.sampled_from(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        first, *others = (allowed_by(each, depth) for each in schema["anyOf"])
        return st.booleans().flatmap(lambda usual: first if usual else st.one_of(first, *others))
    kinds = schema.get("type", ())
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if "object" in kinds and depth:
        return _mappings(schema, depth - 1)
    if "array" in kinds and depth:
        return st.lists(allowed_by(schema.get("items", {}), depth - 1), max_size=2)
    return st.one_of([_BY_TYPE[kind] for kind in kinds if kind in _BY_TYPE] or [_ANYTHING])


def _mappings(schema, depth):
    if not schema.get("properties"):
        values = schema.get("additionalProperties")
        keys = st.sampled_from("ab") | words | texts
        return st.dictionaries(keys, allowed_by(values if isinstance(values, dict) else {}, depth), max_size=2)
    return some_of(schema, schema["properties"].keys(), depth)


def some_of(schema, keys, depth=3):
    """A mapping with the required keys and a few of `keys`. With many at once, one would always be wrong."""
    value_of = functools.cache(lambda key: allowed_by(schema["properties"][key], depth))
    chosen = st.lists(st.sampled_from(sorted(keys)), max_size=3) if keys else st.just([])
    return chosen.flatmap(
        lambda some: st.fixed_dictionaries({key: value_of(key) for key in (*schema.get("required", ()), *some)})
    )


def valid_settings(name, meanings):
    """Settings that `meanings` has right values for. Where it has None, the schema's own choices are all right."""
    properties = definition(name)["properties"]
    optional = {
        key: allowed_by(properties[key]["anyOf"][0]) if values is None else values for key, values in meanings.items()
    }
    assert optional.keys() <= properties.keys()
    return st.fixed_dictionaries({}, optional={key: values.map(literal) for key, values in optional.items()}).map(
        mapped
    )


@dataclass(frozen=True)
class File:
    """A valid file, and what must come of it."""

    document: dict
    environ: dict
    machines: dict  # each machine's settings as they are meant, by name
    outputs: dict
    step_variables: dict


@st.composite
def valid_files(draw, *, with_a_step=False):
    """Static machines that are never logged in to, so that an example takes no process and no network."""
    outside = draw(texts.filter(lambda text: "\0" not in text))
    declared = draw(variables({"env.OUTSIDE": outside}))
    references = {"env.OUTSIDE": outside}
    references.update((f"vars.{name}", value) for name, value in declared.meant.items() if value is not None)
    header = {"version": None, "on_failure": None, "name": words, "ttl": durations, "retries": st.integers(0, 3)}
    document = {**draw(valid_settings("Header", header)).written, "vars": declared.written, "machines": {}}
    document["defaults"] = {"provider": "static", "ready": "none"}
    machines = {}
    for number, key in enumerate(draw(st.lists(words, min_size=1, max_size=3, unique=True)), 1):
        meanings = {"role": lines, "os": lines, "user": words, "domain": words, "timeout": durations}
        settings = draw(valid_settings("Machine", {**meanings, "groups": st.lists(identifiers.map("g{}".format))}))
        own, count = draw(variables(references)), draw(st.none() | st.integers(1, 2))
        address, port = f"192.0.2.{number}", draw(st.integers(1, 65535))
        written = {**settings.written, "address": address, "ssh": {"port": port}, "count": count}
        document["machines"][key] = written | {"vars": own.written | ({"place": "${index}"} if count else {})}
        for index in range(1, (count or 1) + 1):
            name = f"{key}-{index}" if count else key
            meant = own.meant | ({"place": index} if count else {})
            machines[name] = {**settings.meant, "address": address, "port": port, "vars": meant}
            references.update({f"machines.{name}.address": address, f"machines.{name}.port": port})
    outputs, for_step = draw(variables(references)), draw(variables(references) if with_a_step else st.just(mapped({})))
    document["outputs"] = outputs.written
    if with_a_step:
        document["configure"] = [{"playbook": "site.yml", "vars": {"given": for_step.written}}]
    return File(document, {"OUTSIDE": outside}, machines, outputs.meant, for_step.meant)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text):
        """Quotes a `tRUE`, which Encamp reads as a flag. PyYAML's single quotes lose some line breaks."""
        needs_quotes = text.lower() in ("true", "false") or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)


@st.composite
def saved(draw, document):
    """The document as bytes, in one of the ways that people write and editors save."""
    style = {"default_flow_style": draw(st.sampled_from([False, None, True])), "allow_unicode": draw(st.booleans())}
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, **style)
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))).encode(
        draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    )
