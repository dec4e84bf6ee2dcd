"""Makes the file's `images`, from a builder or from a Containerfile."""

from __future__ import annotations

import hashlib
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from encamp.provider import Observed, PermanentError, Phase, Request, in_thread
from encamp.providers.podman import helper, identity, tagged
from encamp.providers.podman.api import Api, archive_of, segment

_OCI = "application/vnd.oci.image"
_LINES_OF_A_FAILURE = 20


class BuiltImage(tagged.TaggedImage):
    """An image made of a builder's files.

    Its files are first captured in a draft, which counts as a helper, so that a kill leaves nothing.
    """

    purpose = tagged.IMAGE
    understands = frozenset({"containerfile"})

    async def create(self, request: Request) -> Observed:
        api, spec = self.provider.api, request.spec
        draft_name = tagged.name_of(tagged.HELPER, request.token)
        draft_labels = tagged.labels_for(tagged.HELPER, request.labels)
        await helper.clear(api, request.token)
        try:
            if "containerfile" in spec:
                await _build(api, spec, draft_name, draft_labels)
                base = draft_name
                own_files = await identity.baked_into(api, await helper.create(api, request.token, command=["none"]))
            else:
                builder = f"/libpod/containers/{spec['machine']}"
                await api.call("POST", f"{builder}/stop")
                await tagged.commit(api, spec["machine"], tagged.HELPER, request.token, draft_labels)
                base, own_files = (await api.get(f"{builder}/json"))["Image"], spec["host_keys"]
            # A commit takes over its container's variables, labels, ports and command, and cannot be told to drop any.
            settings = (await api.get(f"/libpod/images/{segment(base)}/json")).get("Config") or {}
            labels = {name: value for name, value in (settings.get("Labels") or {}).items() if not _is_encamps(name)}
            labels |= tagged.labels_for(self.purpose, request.labels)
            labels[identity.LABEL] = " ".join([identity.MACHINE_ID, *own_files])
            draft = await api.get(f"/libpod/images/{segment(draft_name)}/json")
            name = tagged.name_of(self.purpose, request.token)
            await api.call("POST", "/libpod/images/load", _with_settings(draft, {**settings, "Labels": labels}, name))
        finally:
            await helper.clear(api, request.token)
        made = await api.get(f"/libpod/images/{segment(name)}/json")
        return Observed(made["Id"], Phase.READY, request.labels, {})


def _is_encamps(label: str) -> bool:
    return label.startswith("encamp.")


async def _build(api: Api, spec: Mapping[str, Any], name: str, labels: Mapping[str, str]) -> None:
    options = {
        "dockerfile": json.dumps([spec["containerfile"]]),
        "t": name,
        "labels": json.dumps([f"{label}={value}" for label, value in labels.items()]),
        "layers": "false",  # a cache of steps would outlive the image
        "forcerm": "true",
    }
    context, said = await in_thread(Path(spec["context"]).read_bytes), []
    async for line in api.stream("POST", "/libpod/build", {"Content-Type": "application/x-tar"}, context, **options):
        said.append(line.get("stream", ""))
        if line.get("error"):
            end = "".join(f"\n  {each}" for each in "".join(said).splitlines()[-_LINES_OF_A_FAILURE:])
            raise PermanentError(line["error"].strip() + (f"\nIts output ends with:{end}" if end else ""))


def _with_settings(draft: Mapping[str, Any], settings: Mapping[str, Any], name: str) -> bytes:
    """An OCI archive of an image with the draft's layers. It leaves those out, as Podman has them."""
    files: dict[str, bytes] = {}

    def add(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
        data = json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{_OCI}.{kind}.v1+json", "digest": f"sha256:{digest}", "size": len(data)}

    layers = draft["RootFS"].get("Layers") or []
    config = {
        "created": draft["Created"],
        "architecture": draft["Architecture"],
        "os": draft["Os"],
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": layers},
        "history": draft["History"],
    }
    described = [{"mediaType": f"{_OCI}.layer.v1.tar", "digest": layer, "size": -1} for layer in layers]
    manifest = add("manifest", {"schemaVersion": 2, "config": add("config", config), "layers": described})
    manifest["annotations"] = {"org.opencontainers.image.ref.name": name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    files["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
    return archive_of((tarfile.TarInfo(path), data) for path, data in files.items()) + bytes(2 * tarfile.BLOCKSIZE)
