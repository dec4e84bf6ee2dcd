"""What Encamp writes on libvirt's objects: their labels, and whatever else a listing must know without any state."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from encamp.provider import Label, Request
from encamp.providers.libvirt.virsh import element

NAMESPACE = "urn:encamp:1"
HEADING = "encamp"
TAG = f"{{{NAMESPACE}}}notes"
_IDS = uuid.UUID("6d1c0f0e-5b0a-4c53-9d5e-656e63616d70")

Notes = dict[str, Any]


def id_for(token: str) -> str:
    """The UUID of what is made with this token. As it is known beforehand, a repeated create can make no twin."""
    return str(uuid.uuid5(_IDS, token))


def new(request: Request, **more: object) -> Notes:
    return {"labels": dict(request.labels), **more}


def as_text(notes: Notes, heading: str = HEADING) -> str:
    return json.dumps({heading: notes})


def as_metadata(notes: Notes) -> Element:
    return element("metadata", element(TAG, as_text(notes)))


def read(xml: Element, heading: str = HEADING) -> Notes:
    """The notes on a domain, a network or a secret. Somebody's clone of ours has another UUID, and so has none."""
    try:
        notes: Notes = json.loads(xml.findtext(f"metadata/{TAG}") or xml.findtext("description") or "")[heading]
        return notes if id_for(notes["labels"][Label.TOKEN]) == xml.findtext("uuid") else {}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def labels(xml: Element) -> Mapping[str, str]:
    found: Mapping[str, str] = read(xml).get("labels", {})
    return found
