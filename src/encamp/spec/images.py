"""The `images` section. Each entry becomes an action, whose spec holds the file of the machine that builds it."""

from __future__ import annotations

import dataclasses
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import Field, model_validator

from encamp.errors import InputError, SettingError
from encamp.records import Node
from encamp.spec import references, tree
from encamp.spec.bundle import Bundle, Listing
from encamp.spec.entries import Entry
from encamp.spec.manifest import Manifest
from encamp.spec.validation import Checker
from encamp.text import digest
from encamp.values import Duration, Line, Settings, as_list

IMAGE = "image"  # the kind of the action, and the kind that the provider protocol sets aside for what it builds

# A builder has no use for these of the file's `defaults`, and may not set them.
_NOT_FOR_A_BUILDER = ("image", "count", "fallback", "external", "volumes", "ports", "sync", "resolve_names")
_COPIES = re.compile(r"^\s*(?:COPY|ADD)\s+(.*)", re.IGNORECASE | re.MULTILINE)


class Image(Settings):
    """An image that is built once, and shared by your environments. It takes a machine's keys too, for its builder."""

    source: Line | None = Field(None, alias="from", description="The image to start from.")
    configure: list[Any] = Field(default_factory=list, description="The steps to run on it.")
    containerfile: Line | None = Field(None, description="In place of `from` and `configure`, on Podman.")
    keep: Duration = Field(7 * 86400.0, description="It expires once it has been unused for so long.")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Image:
        if bool(self.containerfile) == bool(self.source or self.configure) or bool(self.source) != bool(self.configure):
            raise ValueError("needs either `from` with steps under `configure`, or a `containerfile`")
        return self


OWN_KEYS = [field.alias or name for name, field in Image.model_fields.items()]


def node_for(
    entry: Entry,
    provider: str,
    site: str,
    manifest: Manifest,
    checker: Checker,
    compile_: Callable[[Manifest], list[Node]],
) -> Node | None:
    """The action for an entry, or None after noting its problems. `compile_` returns a builder's steps."""
    origin, written = entry.origin(), tree.without(entry.settings)
    image = checker.read(Image, tree.without(written, *(written.keys() - set(OWN_KEYS))), origin)
    for key in written.keys() & _NOT_FOR_A_BUILDER:
        checker.add(origin, key, "write `from`" if key == "image" else "means nothing to an image; remove it")
    if image is None:
        return None
    spec: dict[str, Any] = {"provider": site, "keep": image.keep}
    try:
        if image.containerfile:
            for key in sorted(written.keys() - {*OWN_KEYS, "provider"}):
                raise SettingError(key, "is for a builder, and a `containerfile` needs none; remove it")
            spec["recipe"] = _context(references.literal(image.containerfile), manifest.bundle)
        else:
            document = _builders_file(entry, provider, manifest.document)
            spec |= _steps(document, manifest, compile_)
    except SettingError as error:
        checker.add(origin, error.setting, str(error))
        return None
    except InputError as error:
        checker.problems += [
            dataclasses.replace(each, message=_renamed(each.message, entry)) for each in error.problems
        ]
        return None
    return Node(entry.key, IMAGE, None, spec, origin, why_again="its base or its steps have changed", repeats=True)


def _renamed(message: str, entry: Entry) -> str:
    message = re.sub(
        rf"^machines\.{re.escape(entry.name)}(\.image)?\b", lambda at: entry.key + ".from" * bool(at[1]), message
    )
    return re.sub(r"^configure\b", f"{entry.key}.configure", message)


def _builders_file(entry: Entry, provider: str, document: dict[str, Any]) -> tree.Map:
    """A file with one machine, the steps, and its own copies of the networks and groups that it names."""
    defaults, providers = document.get("defaults"), document.get("providers")
    declared = providers.get(provider) if isinstance(providers, dict) else None
    layers = [defaults, declared.get("defaults") if isinstance(declared, dict) else None]
    own = tree.without(entry.settings, *OWN_KEYS, *_NOT_FOR_A_BUILDER)
    builder = tree.merged(*(tree.without(each, *_NOT_FOR_A_BUILDER) for each in layers if isinstance(each, dict)), own)
    builder.update(provider=provider, resolve_names=False, image=entry.settings["from"])
    builder.marks["image"] = tree.mark_of(entry.settings, "from") or entry.mark or ("", 0)
    file = tree.Map()
    file.update(machines={entry.name: builder}, configure=entry.settings["configure"])
    if isinstance(declared, dict):
        file["providers"] = {provider: tree.without(declared, "defaults")}
    for section in ("networks", "security_groups"):
        entries = document.get(section)
        named = [each.get("network") if isinstance(each, dict) else each for each in as_list(builder.get(section, []))]
        if isinstance(entries, dict):  # without their ranges, which the environment's own will have
            file[section] = {name: tree.without(each or {}, "cidr") for name, each in entries.items() if name in named}
    return file


def _steps(document: tree.Map, manifest: Manifest, compile_: Callable[[Manifest], list[Node]]) -> dict[str, Any]:
    # Its references are the environment's, and are filled in before it is built.
    checked = references.fill(document, lambda *_: "pending")
    builder = dataclasses.replace(manifest, document=checked, problems=[], is_builder=True)
    steps = compile_(builder)
    others = [[step.spec.get("files"), step.spec.get("text")] for step in steps if step.kind != "playbook"]
    [machine] = checked["machines"].values()
    with suppress(KeyError):
        others.append([digest(manifest.bundle.read(references.dig(machine, "user_data.file")))])
    return {
        "recipe": {"document": document, "others": digest(others)},
        # Apart, since an edit to these counts only if it bears on what a playbook has read.
        "playbooks": {
            step.key: {"files": step.spec["files"], "project": step.spec["project"]}
            for step in steps
            if step.kind == "playbook"
        },
    }


def _context(path: str, bundle: Bundle) -> dict[str, Any]:
    """A Containerfile with what it copies, by their paths from its folder. An edit beside them builds nothing."""
    path = bundle.relative(path)
    text, top = bundle.read(path, "containerfile").decode(errors="replace"), posixpath.dirname(path) or "."
    files: Listing = {}
    for name in (posixpath.basename(path), ".containerignore", ".dockerignore", *_copied(text)):
        source = posixpath.join(top, name.lstrip("/"))
        with suppress(SettingError):  # the build says what is missing
            files |= bundle.folder(source, "containerfile") or bundle.file(source)
    inside = {posixpath.relpath(name, top): each for name, each in files.items()}
    files = {name: each for name, each in inside.items() if not name.startswith("../")}
    return {"containerfile": references.escaped(posixpath.basename(path)), "files": files}


def _copied(text: str) -> Iterator[str]:
    text = re.sub(r"\\[ \t]*\r?\n", " ", text)
    if "--mount=" in text:
        yield "."
    for line in _COPIES.findall(text):
        try:
            words = [word.strip('[],"') for word in shlex.split(line)]
        except ValueError:
            words = [".", ""]
        if not any(word.startswith("--from") for word in words):
            sources = [word for word in words if word and not word.startswith("--")][:-1]
            yield from ("." if set(source) & set("*?[$") else source for source in sources)
