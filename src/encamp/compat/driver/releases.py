"""The `helm` items of a `kegd.yaml`, as releases of the Kubernetes provider's."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.compat.driver import documents
from encamp.compat.driver.base import Job
from encamp.errors import InputError, PermanentError
from encamp.playbooks import sandbox
from encamp.providers.kubernetes import helm, release_history, release_objects
from encamp.providers.kubernetes.api import Api, Object
from encamp.providers.kubernetes.release import HelmRelease
from encamp.providers.kubernetes.release_objects import Address, Finder
from encamp.providers.kubernetes.release_spec import MARGIN, ReleaseSpec
from encamp.spec.restrictions import SandboxLimits

TYPE = "Helm"  # of a release's entry in the topology


class DriverRelease(HelmRelease):
    async def lacks_namespace(self, namespace: str) -> bool:
        return False  # a package that wants one deploys it, and then has it removed


class SandboxedHelm(helm.Helm):
    """A chart can make helm read files and take any amount of memory, and this one is a caller's (rule 13)."""

    def __init__(self, api: Api, job: Job) -> None:
        super().__init__(api, job.folder)
        self._runner = job.runner()

    def command(self, folder: Path) -> list[str]:
        program, limits = Path(helm.program()).resolve(), self._runner.limits or SandboxLimits()
        limited = f'ulimit -d {limits.memory // 1024}; ulimit -f {limits.output // 512}; exec "$0" "$@"'
        confined = sandbox.command(folder, readable=[program], hidden=self._runner.hidden)
        return [*confined, "/bin/sh", "-c", limited, str(program)]

    def environment(self) -> Mapping[str, str]:
        return {"HOME": str(sandbox.HOME), "PATH": "/usr/bin:/bin"}


def require(location: Mapping[str, Any]) -> None:
    """Raises InputError unless this server can run the helm that the location asks for."""
    version = next(filter(None, map(location.get, ("helm.version", "helmVersion", "helm_version"))), "")
    if str(version).lstrip("v").startswith("2"):
        raise InputError(f"the location asks for Helm {version}, and only Helm 3 and 4 are supported")
    try:
        helm.program()
        sandbox.require()
    except PermanentError as error:
        raise InputError(f"this server cannot run helm: {error}") from None


def spec_of(job: Job, item: Mapping[str, Any]) -> ReleaseSpec:
    chart = base64.b64encode(job.request.files.contents[item["chart"]]).decode()
    return {
        "name": item["name"],
        "namespace": item["namespace"],
        "chart": {"chart.tgz": chart},
        "repository": None,
        "version": None,
        "values_files": item["values"],
        "values": {},
        "set_files": item["set_files"],
        "adds_values": job.id,
        "wait": item["wait"],
        "timeout": item["timeout"] + MARGIN,
    }


async def objects(api: Api, namespace: str, name: str) -> list[Object]:
    """Returns the objects of the release's last revision that exist."""
    last, finder = await release_history.latest(api, namespace, name), Finder(api)
    bodies = await release_objects.bodies([last.content.get("manifest", "")] if last else [])
    found = [await finder.find(Address.of(body, namespace)) for body in bodies]
    return [each[1] for each in found if each]


async def described(api: Api, namespace: str, name: str) -> Object | None:
    """A release as a script sees it."""
    last = await release_history.latest(api, namespace, name)
    if last is None:
        return None
    content = last.content
    info = {
        "name": name,
        "namespace": namespace,
        "revision": last.number,
        "status": last.status,
        "lastDeployed": content["info"].get("last_deployed"),
        "userSuppliedValues": content.get("config") or {},
        "computedValues": _over(content["chart"].get("values") or {}, content.get("config") or {}),
        "manifest": await asyncio.to_thread(documents.documents, f"the release {name}", content.get("manifest", "")),
    }
    return {"info": info, "objects": await objects(api, namespace, name)}


def _over(defaults: Any, given: Any) -> Any:
    """Merges values as Helm does: a null takes a default away."""
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    merged = {**defaults, **{key: _over(defaults.get(key), value) for key, value in given.items()}}
    return {key: value for key, value in merged.items() if not (value is None and key in defaults and key in given)}
