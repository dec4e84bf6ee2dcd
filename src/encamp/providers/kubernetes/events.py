"""Why a pod or a claim is stuck, which often only its Events say."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Sequence
from datetime import datetime

from encamp.provider import Observed, Phase, Query
from encamp.providers.kubernetes.api import Api, Object

_SECONDS_TO_START = 10.0  # until then a wait is usual, and not worth a further call


async def explained(api: Api, query: Query, found: list[Observed], objects: Iterable[Object]) -> list[Observed]:
    """Adds its latest warning to each awaited one that is stuck, if the user may list Events."""
    awaited = {request.id for request in query.expected}
    pending = {each.id for each in found if each.phase == Phase.PENDING and each.id in awaited}
    stuck = {
        each["metadata"]["name"]: _names(each)
        for each in objects
        if each["metadata"]["name"] in pending and _age(each["metadata"]) > _SECONDS_TO_START
    }
    if not stuck:
        return found
    warnings = await api.listing_if_allowed(api.path("events"), fieldSelector="type=Warning") or []
    warnings.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", reverse=True)
    return [_with_warning(each, stuck.get(each.id, ()), warnings) for each in found]


def _age(metadata: Object) -> float:
    return time.time() - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()


def _names(found: Object) -> list[str]:
    """Returns an object's name, and those of a pod's claims.

    One that binds late fails only once its pod waits for it.
    """
    claims = (volume.get("persistentVolumeClaim") for volume in found["spec"].get("volumes") or ())
    return [found["metadata"]["name"], *(claim["claimName"] for claim in claims if claim)]


def _with_warning(observed: Observed, names: Sequence[str], warnings: Sequence[Object]) -> Observed:
    for event in warnings:
        # The pod's own status has the scheduler's words, and a failed pull's.
        if event["involvedObject"].get("name") in names and event.get("reason") not in ("FailedScheduling", "Failed"):
            said = " ".join(str(event.get("message", "")).split())
            return dataclasses.replace(observed, message=f"{observed.message} ({event.get('reason')}: {said})")
    return observed
