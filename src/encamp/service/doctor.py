"""Says what works here, and how to mend the rest."""

from __future__ import annotations

import importlib.metadata
import shutil

from encamp.engine.context import describe
from encamp.engine.pacing import together
from encamp.service.providers import Directory
from encamp.service.report import Finding
from encamp.service.runtime import Runtime
from encamp.text import Redactor

_SECONDS = 15.0
_PATIENCE = 3.0  # enough for a service that has just been started


async def examine(runtime: Runtime, directory: Directory, *, everything: bool) -> list[Finding]:
    """Contacts only the providers that are declared, used or stored, unless told to try every installed one."""
    ssh = shutil.which("ssh")
    basics = [
        Finding(name="state", ok=True, required=True, message=str(runtime.store.home)),
        Finding(name="ssh", ok=bool(ssh), required=True, message=ssh or "install the OpenSSH client"),
        Finding(
            name="ansible", ok=True, required=True, message=f"ansible-core {importlib.metadata.version('ansible-core')}"
        ),
    ]
    types = runtime.clouds.catalog.types
    in_use = [*directory.declared, *directory.used, *(site.name for site in directory.stored)]
    names = dict.fromkeys([*in_use, *(name for name in types if everything or name == "local")])
    return basics + await together(examine_provider(runtime, directory, name) for name in names)


async def examine_provider(runtime: Runtime, directory: Directory, name: str) -> Finding:
    required = name in directory.declared or name in directory.used
    try:
        cloud = runtime.clouds.at(directory.sites(name)[0])
        message = await cloud.call(cloud.provider.diagnose, timeout=_SECONDS, patience=_PATIENCE)
    except Exception as error:  # a broken plug-in is a finding too
        return Finding(name=name, ok=False, required=required, message=Redactor(directory.secrets)(describe(error)))
    return Finding(name=name, ok=True, required=required, message=message)
