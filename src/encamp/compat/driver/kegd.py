"""Reads a `kegd.yaml` into what one step deploys and removes. All faults are InputError."""

from __future__ import annotations

import dataclasses
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from encamp.compat.driver.base import Job
from encamp.compat.driver.documents import document, documents, mapping, sequence, text_of
from encamp.errors import InputError
from encamp.playbooks.transcript import PlayError
from encamp.spec import references
from encamp.text import digest

NO_HELM = "Helm is not supported; render the chart with `helm template`, and deploy the result as `objects`"
API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?v[a-z0-9]+")

_UNDONE_BY = {"create": "delete", "install": "uninstall", "start": "stop"}
_UNSUPPORTED = {"checkReady": "readiness scripts", "getOutputs": "output scripts"}
_CLEANUPS = ("never", "success", "failure", "always")


async def read(job: Job, name: str) -> dict[str, Any]:
    """Returns the step's `objects`, each with its `body` and when it goes again, and whether it is the `last` step."""
    step, context = job.request.step.lower(), context_of(job)
    text = (await _rendered(job, {name: text_of(job.request.files, name)}, context, marked=True))[name]
    top = document(name, text)
    if "compose" not in top:
        raise InputError(f"{name} has no `compose`")
    entries = [mapping(each, f"{name}: compose") for each in sequence(top["compose"], f"{name}: compose")]
    items = [
        item
        for entry in entries
        if str(entry.get("name", "Create")).lower() == step
        for item in _items(entry, step, context, f"{name}: {job.request.step}")
    ]
    chosen = await _rendered(job, {f"{name} item {n}": item.pop("file") for n, item in enumerate(items, 1)}, context)
    files = [posixpath.normpath(f"objects/{file}") for file in chosen.values()]
    manifests = await _rendered(job, {file: text_of(job.request.files, file) for file in files}, context)
    objects = [
        {**item, "body": _checked(body, file)}
        for item, file in zip(items, files, strict=True)
        for each in documents(file, manifests[file])
        for body in (sequence(each.get("items"), file) if each.get("kind") == "List" else [each])
    ]
    return {"objects": objects, "last": step == str(top.get("cleanupOn", "Delete")).lower()}


def _items(entry: Mapping[str, Any], step: str, context: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    for key, what in _UNSUPPORTED.items():
        if entry.get(key):
            raise InputError(f"{where}: {what} (`{key}`) are not supported; remove it")
    undone_by = str(entry.get("cleanupOn") or _UNDONE_BY.get(step, "")).lower()
    unique_by = map(str, sequence(entry.get("uniqueBy"), f"{where}: uniqueBy"))
    unique = {name: fingerprint(name, context) for name in unique_by}
    items = []
    for item in (mapping(each, f"{where}: deploy") for each in sequence(entry.get("deploy"), f"{where}: deploy")):
        if "helm" in item:
            raise InputError(f"{where}: {NO_HELM}")
        objects = mapping(item.get("objects"), f"{where}: objects")
        if not isinstance(objects.get("file"), str):
            raise InputError(f"{where}: each item of `deploy` needs `objects: {{file: NAME}}`")
        at_once = str(item.get("immediateCleanupOn") or objects.get("immediateCleanupOn") or "Never").lower()
        if at_once not in _CLEANUPS:
            raise InputError(f"{where}: immediateCleanupOn must be Never, Success, Failure or Always")
        items.append({"file": objects["file"], "undone_by": undone_by, "unique": unique, "at_once": at_once})
    return items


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
