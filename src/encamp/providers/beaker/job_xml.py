"""A machine's spec, and the job that asks Beaker for it."""

from __future__ import annotations

import shlex
from typing import TypedDict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from encamp.provider import Request
from encamp.providers.beaker import requirements
from encamp.providers.beaker.requirements import DISTRO, HOST, condition


class TaskSpec(TypedDict):
    name: str
    role: str
    params: dict[str, str]
    fetch: str | None


class MachineSpec(TypedDict):
    image: str | None
    cpus: int | None
    memory: int | None  # MiB
    user: str
    public_key: str
    # The rest are `MachineOptions`.
    arch: str
    variant: str | None
    distro_requires: list[str]
    host_requires: list[str]
    force: str | None
    duration: float | None
    whiteboard: str | None
    group: str | None
    priority: str
    retention_tag: str | None
    product: str | None
    ks_meta: str | None
    kernel_options: str | None
    kernel_options_post: str | None
    ks_append: list[str]
    authorized_keys: list[str]
    ignore_panic: bool
    tasks: list[TaskSpec]


_CHECK_INSTALL = TaskSpec(name="/distribution/check-install", role="STANDALONE", params={}, fetch=None)
_LET_IN = """\
%post
user={user}
id "$user" >/dev/null 2>&1 || useradd -m "$user"
if [ "$user" != root ]; then
    mkdir -p /etc/sudoers.d
    echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/encamp
    chmod 440 /etc/sudoers.d/encamp
fi
folder=$(getent passwd "$user" | cut -d: -f6)/.ssh
mkdir -p "$folder"
printf '%s\\n' {keys} >>"$folder/authorized_keys"
chown -R "$user:" "$folder"
chmod -R go= "$folder"
restorecon -R "$folder" || true
%end
"""


def distro(spec: MachineSpec) -> str:
    """The conditions on the distro, as XML."""
    return ElementTree.tostring(_distro(spec), "unicode")


def job(request: Request[MachineSpec], whiteboard: str, owner: str | None, seconds: int) -> str:
    spec = request.spec
    top = Element("job", _given(user=owner, group=spec["group"]))
    top.attrib |= _given(retention_tag=spec["retention_tag"], product=spec["product"])
    SubElement(top, "whiteboard").text = whiteboard
    recipe = SubElement(SubElement(top, "recipeSet", priority=spec["priority"]), "recipe", whiteboard=request.name)
    recipe.attrib |= _given(
        ks_meta=spec["ks_meta"], kernel_options=spec["kernel_options"], kernel_options_post=spec["kernel_options_post"]
    )
    SubElement(recipe, DISTRO).append(_distro(spec))
    recipe.append(_host(spec))
    if spec["ignore_panic"]:
        SubElement(recipe, "watchdog", panic="ignore")
    keys = shlex.join([spec["public_key"].strip(), *spec["authorized_keys"]])
    kickstart = SubElement(recipe, "ks_appends")
    for text in (*spec["ks_append"], _LET_IN.format(user=shlex.quote(spec["user"]), keys=keys)):
        SubElement(kickstart, "ks_append").text = text
    recipe.extend([_task(task) for task in spec["tasks"] or [_CHECK_INSTALL]])
    SubElement(recipe, "reservesys", duration=str(seconds))
    return ElementTree.tostring(top, "unicode")


def _distro(spec: MachineSpec) -> Element:
    every = Element("and")
    if spec["image"]:
        every.append(condition("distro_name", "like" if "%" in spec["image"] else "=", spec["image"]))
    if spec["variant"]:
        every.append(condition("distro_variant", "=", spec["variant"]))
    every.append(condition("distro_arch", "=", spec["arch"]))
    for written in spec["distro_requires"]:
        every.extend(requirements.parse(written, DISTRO))
    return every


def _host(spec: MachineSpec) -> Element:
    if spec["force"]:
        return Element(HOST, force=spec["force"])
    every = Element(HOST)
    for name, least in (("cpu_count", spec["cpus"]), ("memory", spec["memory"])):
        if least:
            every.append(condition(name, ">=", least))
    for written in spec["host_requires"]:
        every.extend(requirements.parse(written, HOST))
    return every


def _task(spec: TaskSpec) -> Element:
    task = Element("task", name=spec["name"], role=spec["role"])
    if spec["fetch"]:
        SubElement(task, "fetch", url=spec["fetch"])
    params = SubElement(task, "params")
    for name, value in spec["params"].items():
        SubElement(params, "param", name=name, value=value)
    return task


def _given(**attributes: str | None) -> dict[str, str]:
    return {name: value for name, value in attributes.items() if value}
