"""Images and flavors, by name or id."""

from __future__ import annotations

from typing import Any

from encamp.provider import Lookups, SettingError, suggest
from encamp.providers.openstack.api import Api, Item
from encamp.providers.openstack.collection import ApiCollection

# Few images say whom they let in, but their names give the distribution away.
_USERS = {
    "coreos": "core",
    "alma": "almalinux",
    **{name: name for name in ("ubuntu", "debian", "fedora", "rocky", "cirros", "freebsd")},
}


async def image(api: Api, lookups: Lookups, name: str, setting: str = "image") -> dict[str, Any]:
    images = ApiCollection(api.glance, "image", "/images", "images", {"limit": 500})
    found = await lookups.pin("image", name, lambda name: images.require(name, setting))
    if found["status"] != "active":
        raise SettingError(setting, f"the image {name!r} is {found['status']}, so nothing can boot from it")
    words = f"{found.get('os_distro')} {found['name']}".lower()
    return {
        "id": found["id"],
        "user": found.get("os_admin_user") or next((user for word, user in _USERS.items() if word in words), None),
        "named_user": found.get("os_admin_user"),
        "properties": {key: value for key, value in found.items() if key.startswith("meta_")},
    }


async def flavor(api: Api, lookups: Lookups, name: str | None) -> Item:
    flavors = ApiCollection(api.nova, "flavor", "/flavors/detail", "flavors", filters_by_name=False)
    if name is None:
        known = [each["name"] for each in await lookups.once("flavors", flavors.all)]
        raise SettingError("size", f"an OpenStack machine needs a flavor; {suggest('', known)}")
    return await lookups.pin("flavor", name, lambda name: flavors.require(name, "size"))
