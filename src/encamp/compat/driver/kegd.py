"""Reads a `kegd.yaml` into what one step deploys and removes. All faults are InputError."""

from __future__ import annotations

import dataclasses
import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from encamp.compat.driver.base import Job
from encamp.compat.driver.cluster import namespace_of
from encamp.compat.driver.documents import document, documents, mapping, sequence, text_of
from encamp.errors import InputError, SettingError
from encamp.playbooks.transcript import PlayError
from encamp.providers.kubernetes.release_spec import check_names
from encamp.spec import references
from encamp.text import digest, suggest
from encamp.values import as_list

API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?v[a-z0-9]+")

_UNDONE_BY = {"create": "delete", "install": "uninstall", "start": "stop"}
_CLEANUPS = ("never", "success", "failure", "always")
_OF_HELM = ("chart", "name", "namespace", "values", "setfiles", "wait", "timeout", "immediateCleanupOn", "tags")
_SCRIPTS = {"checkReady": ("script", "maxAttempts", "timeoutSeconds", "intervalSeconds"), "getOutputs": ("script",)}
_TEMPLATED = ("file", "chart", "name", "namespace", "values", "set_keys", "set_files")
_LONGEST_WAIT = 3600


async def read(job: Job, name: str) -> dict[str, Any]:
    """Returns what the step deploys, its scripts, and whether it is the `last` step.

    Each of the `objects` has a `body` or is a `helm` release, and says when it goes again.
    """
    step, context, where = job.request.step.lower(), context_of(job), f"{name}: {job.request.step}"
    text = (await _rendered(job, {name: text_of(job.request.files, name)}, context, marked=True))[name]
    top = document(name, text)
    if "compose" not in top:
        raise InputError(f"{name} has no `compose`")
    entries = [mapping(each, f"{name}: compose") for each in sequence(top["compose"], f"{name}: compose")]
    entries = [entry for entry in entries if str(entry.get("name", "Create")).lower() == step]
    items = [item for entry in entries for item in _items(entry, step, context, where)]
    scripts = {key: _script(entry[key], key, where) for entry in entries for key in _SCRIPTS if entry.get(key)}
    # Twice, since a property can name a file, and the file can hold properties.
    await _fill(job, [*(item.get("helm", item) for item in items), *scripts.values()], context, name)
    paths = [path for item in items for path in _templates_of(item)]
    paths += [_path("scripts", scripts["checkReady"]["name"])] if "checkReady" in scripts else []
    texts = await _rendered(job, {path: text_of(job.request.files, path) for path in paths}, context)
    for key, script in scripts.items():
        path = _path("scripts", script["name"])
        script["text"] = texts[path] if key == "checkReady" else text_of(job.request.files, path)
    objects = [each for item in items for each in _deployed_by(item, texts, job, where)]
    return {"objects": objects, **scripts, "last": step == str(top.get("cleanupOn", "Delete")).lower()}


def _items(entry: Mapping[str, Any], step: str, context: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    undone_by = str(entry.get("cleanupOn") or _UNDONE_BY.get(step, "")).lower()
    unique_by = map(str, sequence(entry.get("uniqueBy"), f"{where}: uniqueBy"))
    unique = {name: fingerprint(name, context) for name in unique_by}
    items = []
    for item in (mapping(each, f"{where}: deploy") for each in sequence(entry.get("deploy"), f"{where}: deploy")):
        kind = "helm" if "helm" in item else "objects"
        given = mapping(item.get(kind), f"{where}: {kind}")
        if kind == "objects" and not isinstance(given.get("file"), str):
            raise InputError(f"{where}: each item of `deploy` needs `objects: {{file: NAME}}`, or `helm`")
        at_once = str(item.get("immediateCleanupOn") or given.get("immediateCleanupOn") or "Never").lower()
        if at_once not in _CLEANUPS:
            raise InputError(f"{where}: immediateCleanupOn must be Never, Success, Failure or Always")
        what = {"helm": _helm(given, f"{where}: helm")} if kind == "helm" else {"file": given["file"]}
        items.append({**what, "undone_by": undone_by, "unique": unique, "at_once": at_once})
    return items


def _helm(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    _refuse_others(given, _OF_HELM, where)
    values, set_files = as_list(given.get("values") or []), mapping(given.get("setfiles"), f"{where}: setfiles")
    names = [given.get("chart"), given.get("name"), *values, *set_files.values()]
    if not all(name and isinstance(name, str) for name in names):
        raise InputError(f"{where} needs a `chart` and a `name`, and names of files in `values` and `setfiles`")
    if str(given.get("wait") or False).lower() not in ("true", "false"):
        raise InputError(f"{where}: wait must be true or false")
    return {
        "chart": given["chart"],
        "name": given["name"],
        "namespace": str(given.get("namespace") or ""),
        "values": list(values),
        "set_keys": list(map(str, set_files)),
        "set_files": list(set_files.values()),
        "wait": str(given.get("wait")).lower() == "true",
        "timeout": _number(given, "timeout", 300, where, least=1),
    }


def _script(given: Any, key: str, where: str) -> dict[str, Any]:
    where = f"{where}: {key}"
    settings = {"script": given} if isinstance(given, str) else mapping(given, where)
    _refuse_others(settings, _SCRIPTS[key], where)
    if not isinstance(settings.get("script"), str):
        raise InputError(f"{where} needs `script: NAME`")
    return {
        "name": settings["script"],
        "attempts": _number(settings, "maxAttempts", 10, where),
        "interval": _number(settings, "intervalSeconds", 5, where),
        "timeout": min(_number(settings, "timeoutSeconds", 300, where, least=1), _LONGEST_WAIT),
    }


def _refuse_others(given: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    for key in given:
        if key not in known:
            raise InputError(f"{where}: unknown key {key!r}; {suggest(str(key), known)}")


def _number(given: Mapping[str, Any], key: str, default: int, where: str, least: float = -math.inf) -> float:
    written = str(default if given.get(key) is None else given[key])
    if not re.fullmatch(r"-?\d{1,9}(\.\d+)?", written) or float(written) < least:
        raise InputError(f"{where}: {key} must be a number" + (f", and at least {least}" if least > 0 else ""))
    return float(written)


async def _fill(job: Job, settings: list[dict[str, Any]], context: Mapping[str, Any], name: str) -> None:
    """Renders in place the settings that may be templates."""
    places: list[tuple[Any, Any]] = []
    for each in settings:
        for key in (key for key in _TEMPLATED if key in each):
            places += [(each[key], n) for n in range(len(each[key]))] if isinstance(each[key], list) else [(each, key)]
    templates = {f"{name} setting {n}": holder[key] for n, (holder, key) in enumerate(places, 1)}
    texts = await _rendered(job, templates, context)
    for (holder, key), label in zip(places, templates, strict=True):
        holder[key] = texts[label]


def _path(folder: str, name: str) -> str:
    return posixpath.normpath(f"{folder}/{name}")


def _templates_of(item: Mapping[str, Any]) -> list[str]:
    if "helm" in item:
        return [_path("helm", name) for name in (*item["helm"]["values"], *item["helm"]["set_files"])]
    return [_path("objects", item["file"])]


def _deployed_by(item: Mapping[str, Any], texts: Mapping[str, str], job: Job, where: str) -> list[dict[str, Any]]:
    if "helm" in item:
        return [{**item, "helm": _release(item["helm"], texts, job, f"{where}: helm")}]
    file = _path("objects", item["file"])
    return [
        {**item, "body": _checked(body, file)}
        for each in documents(file, texts[file])
        for body in (sequence(each.get("items"), file) if each.get("kind") == "List" else [each])
    ]


def _release(helm: Mapping[str, Any], texts: Mapping[str, str], job: Job, where: str) -> dict[str, Any]:
    chart, namespace = _path("helm", helm["chart"]), helm["namespace"]
    if chart not in job.request.files.contents:
        raise InputError(f"driverFiles has no {chart}; put the archive of `helm package` there")
    try:
        check_names(helm["name"] or " ", namespace)
    except SettingError as error:
        raise InputError(f"{where}: {error}") from None
    if any(not key or re.search(r"[=,\0]", key) for key in helm["set_keys"]):
        raise InputError(f"{where}: a key of `setfiles` is a value's path, such as tls.key, with no '=' or ','")
    set_files = zip(helm["set_keys"], helm["set_files"], strict=True)
    return {
        **helm,
        "chart": chart,
        "namespace": namespace or namespace_of(job.request.location["properties"]),
        "values": [texts[_path("helm", name)] for name in helm["values"]],
        "set_files": {key: texts[_path("helm", name)] for key, name in set_files},
    }


def fingerprint(name: str, context: Mapping[str, Any]) -> str:
    """A digest of a property that pairs an addition with its removal. The value itself may be a secret."""
    for among in (context["request_properties"], context):
        with suppress(KeyError):
            return digest(str(references.dig(among, name)))[:16]
    return ""


def context_of(job: Job) -> dict[str, Any]:
    properties = job.request.properties
    name, identity = (str(properties.system[key]) for key in ("resourceName", "resourceId"))
    first, *rest = name.split("__")
    short = "-".join([first, *rest[-1:]])
    shorter = "-".join(re.sub("(?i)[aeiou]", "", part) or part for part in (first, *rest[-1:]))
    choices = {
        ("resource",): [*(f"{each}-{identity}" for each in (name, short, shorter)), identity],
        ("resource", "id"): [identity],
        ("resource", "name"): [name, short, shorter],
    }
    safe = {}
    for words, texts in choices.items():
        for ending in ("label", "subdomain", "sd"):
            value = safe_name(texts, dots=ending != "label")
            safe["_".join([*words, ending])] = safe["resource" + "".join(map(str.title, [*words[1:], ending]))] = value
    return dataclasses.replace(properties, system={**properties.system, **safe}).context()


def safe_name(choices: list[str], *, dots: bool = False, longest: int | None = None) -> str:
    """The first of `choices` that fits, as a DNS label or, with `dots`, a subdomain."""
    longest = longest or (253 if dots else 63)
    for text in choices:
        name = re.sub("[^a-z0-9.-]", "", re.sub("[ _]" if dots else "[ _.]", "-", text.lower()))
        name = re.sub(r"([.-])\1", r"\1", name).strip(".-")
        if 0 < len(name) <= longest:
            return name
    return f"{name[: longest - 9].rstrip('.-')}-{digest(choices[0])[:8]}".lstrip("-")


def _checked(given: Any, file: str) -> dict[str, Any]:
    body = mapping(given, file)
    metadata = mapping(body.get("metadata"), f"{file}: metadata")
    mapping(metadata.get("annotations"), f"{file}: metadata.annotations")
    is_named = all(each and isinstance(each, str) for each in (body.get("kind"), metadata.get("name")))
    if not (is_named and API_VERSION.fullmatch(str(body.get("apiVersion")))):
        raise InputError(f"{file}: each object needs an apiVersion, a kind and a metadata.name")
    return body


async def _rendered(
    job: Job, templates: dict[str, str], context: Mapping[str, Any], *, marked: bool = False
) -> dict[str, str]:
    if not any(re.search(r"!\{[{%]" if marked else r"\{[{%#]", text) for text in templates.values()):
        return templates
    try:
        return await job.runner().render(templates, context, marked=marked)
    except PlayError as error:
        raise InputError(str(error)) from None
