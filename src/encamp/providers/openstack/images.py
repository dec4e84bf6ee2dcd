"""Images and flavors, by name or id."""

from __future__ import annotations

import re
from typing import Any

from encamp.provider import Lookups, SettingError, listed, suggest
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.collection import ApiCollection
from encamp.providers.openstack.hypervisors import BOOKED_BY

# Few images say whom they let in, but their names give the distribution away. The first that matches counts.
_USERS = {
    "coreos|flatcar": "core",
    "alma": "almalinux",
    "ubuntu|bionic|focal|jammy|noble|resolute": "ubuntu",
    "debian|bullseye|bookworm|trixie": "debian",
    r"centos\D?[678](?!\d|.?stream)": "centos",
    r"archlinux|\barch\b": "arch",
    **{name: name for name in ("fedora", "rocky", "cirros", "freebsd", "opensuse", "sles", "alpine")},
}
_REFUSES_ED25519 = re.compile(r"cirros\W?0\.[0-5](?!\d)|(?<![a-z])fips")


async def image(api: Api, lookups: Lookups, name: str, setting: str = "image") -> dict[str, Any]:
    images = ApiCollection(api.glance, "image", "/images", "images", {"limit": 500})

    async def require(wanted: str) -> Item:
        try:
            return await images.require(wanted, setting)
        except SettingError:
            # Glance lists these only on request, and for a reason: any project can publish one under any name.
            shared = [each for each in await images.all(name=wanted, visibility="community") if each["name"] == wanted]
            if not shared:
                raise
        which = listed(f"{each['id']} of the project {each.get('owner')}" for each in shared)
        raise SettingError(setting, f"{wanted!r} names a community image: {which}; if you trust it, give its id")

    found = await lookups.pin("image", name, require)
    if found["status"] != "active":
        raise SettingError(setting, f"the image {name!r} is {found['status']}, so nothing can boot from it")
    least = {"min_disk": found.get("min_disk") or 0, "min_ram": found.get("min_ram") or 0}
    return {"id": found["id"], **least, **_described(found, found["name"])}


async def in_volume(api: Api, volume: str) -> dict[str, Any]:
    """What Cinder has kept of the image that filled a volume."""
    found = (await api.cinder.call("GET", f"/volumes/{volume}"))["volume"].get("volume_image_metadata") or {}
    return _described(found, found.get("image_name"))


def _described(properties: Item, name: str | None) -> dict[str, Any]:
    given = (properties.get("os_admin_user"), properties.get("image_original_user"))
    named = next((user for user in given if user not in (None, "", "none")), None)
    words = f"{properties.get('os_distro')} {name}".lower()
    return {
        "user": named or next((user for pattern, user in _USERS.items() if re.search(pattern, words)), None),
        "named_user": named,
        "refuses_ed25519": bool(_REFUSES_ED25519.search(words)),
        "properties": {key: value for key, value in properties.items() if key.startswith("meta_")},
    }


async def flavor(api: Api, lookups: Lookups, name: str | None) -> Item:
    flavors = ApiCollection(api.nova, "flavor", "/flavors/detail", "flavors", filters_by_name=False)
    if name is None:
        known = [each["name"] for each in await lookups.once("flavors", flavors.all)]
        raise SettingError("size", f"an OpenStack machine needs a flavor; {suggest('', known)}")
    found = await lookups.pin("flavor", name, lambda name: flavors.require(name, "size"))
    # A server's callers share one project, so Nova would let one take the instances that another has booked.
    booking = found.get("extra_specs", {}).get(BOOKED_BY)
    if booking and all(each.token != booking for each in lookups.held):
        raise SettingError(
            "size", f"the flavor {name!r} is of another environment's booking; book instances of your own"
        )
    return found
