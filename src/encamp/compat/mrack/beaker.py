"""A Beaker host's settings, as mrack looks them up and as Encamp's provider takes them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pydantic import ValidationError

from encamp.compat.mrack import files, shapes
from encamp.compat.mrack.job import Host, first
from encamp.providers.beaker import requirements
from encamp.providers.beaker.client_conf import SITES_FILE

_DEFAULTS = {
    "retention_tag": "audit",
    "product": "[internal]",
    "whiteboard": "This job has been created using mrack.",
    "priority": "Normal",
    "tasks": [{"name": "/distribution/dummy", "role": "STANDALONE", "params": ["RSTRNT_DISABLED=10_avc_check"]}],
    "distro_tags": [],
}
_AS_THEY_ARE = ("arch", "variant", "ks_meta", "kernel_options", "kernel_options_post", "retention_tag", "product")


def login_file() -> str | None:
    """The one file that mrack logs in with, if it has one."""
    return os.environ.get("BEAKER_CONF") or (SITES_FILE if Path(SITES_FILE).exists() else None)


def request(host: Host) -> dict[str, Any]:
    """What the host asks for, under the names of mrack's state file. Raises ValueError for a value of a wrong form."""
    own = host.own.get("beaker") or {}
    distro, variant = _distro_and_variant(host)

    def setting(name: str, table: str | None = None, key: object = None) -> Any:
        return first(host.lookup(name, table or name, key, own), _DEFAULTS.get(name))

    by_os = "kernel_options kernel_options_post retention_tag product whiteboard priority tasks ks_append watchdog"
    found = {
        **{name: setting(name) for name in [*by_os.split(), "pubkey", "pubkeys"]},
        "distro": distro,
        "meta_distro": "distro" in host.own,
        "variant": variant,
        "arch": host.own.get("arch", "x86_64"),
        "job_owner": own.get("beaker_job_owner"),
        "job_group": own.get("beaker_job_group"),
        "ks_meta": setting("ks_meta", "kickstart_metadata"),
        "hostRequires": setting("hostRequires", key=host.own["group"]),
        "distro_tags": setting("distro_tags", key=distro),
    }
    try:
        shapes.BeakerRequest.model_validate(found)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"its `{'.'.join(map(str, fault['loc']))}` {files.complaint(fault)}") from None
    return found


def _distro_and_variant(host: Host) -> tuple[Any, Any]:
    distro, variants = first(host.lookup("distro", "distros"), host.os), host.section.get("distro_variants")
    if "beaker_variant" in host.own:
        return distro, host.own["beaker_variant"]
    if not variants:
        return distro, "BaseOS" if host.os.startswith(("rhel-8", "rhel-9")) else "Server"
    for pattern, variant in variants.items():
        if re.match(".*".join(map(re.escape, str(pattern).split("%"))), str(distro)):
            return pattern, variant  # mrack then asks for the pattern, and not for the distro that it matched
    return distro, variants.get("default")


def options(asked: Mapping[str, Any], seconds: Any) -> dict[str, Any]:
    """The machine's settings under `beaker`. Raises ValueError for a `hostRequires` that Beaker would not follow."""
    host = _element(requirements.HOST, asked["hostRequires"])
    # Beaker passes over the conditions of a forced host.
    conditions = [] if host.get("force") else [ElementTree.tostring(each, "unicode") for each in host]
    try:
        requirements.parse(f"<and>{''.join(conditions)}</and>", requirements.HOST)
    except ValueError as error:
        raise ValueError(f"its `hostRequires`: {error}") from None
    return {
        **{name: " ".join(str(asked[name] or "").split("\n")).strip() or None for name in _AS_THEY_ARE},
        "distro_requires": [f"distro_tag = {tag}" for tag in asked["distro_tags"]],
        "host_requires": [each.replace("&gt;", ">") for each in conditions],
        "force": host.get("force"),
        "duration": seconds and f"{seconds}s",
        "whiteboard": " ".join(str(asked["whiteboard"]).split()) or None,
        "group": asked["job_group"],
        "priority": None if asked["priority"] == "Normal" else asked["priority"],
        "ks_append": _kickstart(asked["ks_append"]),
        "ignore_panic": (asked["watchdog"] or {}).get("panic") == "ignore" or None,
        "tasks": list(map(_task, asked["tasks"])),
    }


def _element(name: str, content: Any) -> Element:
    """A key that starts with `_` is an attribute, and any other an element."""
    element = Element(name)
    for part in content if isinstance(content, list) else [content or {}]:
        if not isinstance(part, dict):
            raise ValueError(f"its `hostRequires` has a plain value under {name!r}; write {{_value: VALUE}}")
        for key, value in part.items():
            if str(key).startswith("_"):
                element.set(key[1:], str(value))
            else:
                element.append(_element(str(key), value))
    return element


def _kickstart(written: Any) -> list[str]:
    def section(kind: str, text: str | None) -> str | None:
        return f"{kind}\n{text}\n%end" if text and not text.startswith(kind) else text

    if isinstance(written, dict):
        parts = [section("%pre", written.get("pre-install")), written.get("script")]
        return list(filter(None, [*parts, section("%post", written.get("post-install"))]))
    return ["\n".join(["%post", *map(str, written), "%end"])] if written else []


def _task(written: Mapping[str, Any]) -> dict[str, Any]:
    params = dict(each.split("=", 1) for each in written.get("params") or ())
    task = {"name": written["name"], "role": written.get("role"), "params": params, "fetch": written.get("fetch_url")}
    return {name: value for name, value in task.items() if value}
