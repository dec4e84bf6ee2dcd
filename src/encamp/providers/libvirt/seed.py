"""The disk from which cloud-init reads a guest's first settings (NoCloud)."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence

import pycdlib

from encamp.providers.libvirt.specs import GuestSpec


def build(instance: str, spec: GuestSpec, macs: Sequence[str]) -> bytes:
    """An ISO image. Ours goes beside the user's data and cloud-init merges them, so that may be in any format."""
    meta_data = {"instance-id": instance, "local-hostname": spec["hostname"], "public-keys": [spec["ssh"]]}
    # This renames the image's default user, which keeps its sudo and gets the key.
    ours = {"user": {"name": spec["user"]}, **({"disable_root": False} if spec["user"] == "root" else {})}
    # Left alone, cloud-init would bring up only the first interface. That one keeps the default route.
    interfaces = {
        f"eth{number}": {
            "match": {"macaddress": mac},
            "set-name": f"eth{number}",
            "dhcp4": True,
            **({"dhcp4-overrides": {"route-metric": 2000 + number}} if number else {}),
        }
        for number, mac in enumerate(macs)
    }
    return _iso(
        {
            "meta-data": json.dumps(meta_data),
            "user-data": spec["user_data"] or "",
            "vendor-data": f"#cloud-config\n{json.dumps(ours)}\n",
            "network-config": json.dumps({"version": 2, "ethernets": interfaces}),
        }
    )


def _iso(files: Mapping[str, str]) -> bytes:
    iso, image = pycdlib.PyCdlib(), io.BytesIO()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for name, text in files.items():
        content = text.encode()
        short = f"/{name[:4].upper()}.;1"
        iso.add_fp(io.BytesIO(content), len(content), short, rr_name=name, joliet_path=f"/{name}")
    iso.write_fp(image)
    iso.close()
    return image.getvalue()
