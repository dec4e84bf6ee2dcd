"""What `/metrics` shows. No label names an owner or an environment."""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_REGISTRY)

REQUESTS = Histogram(
    "encamp_http_request_seconds", "Time to answer a request.", ("method", "route", "status"), registry=_REGISTRY
)
OPERATIONS = Histogram(
    "encamp_operation_seconds",
    "Time from an operation's acceptance to its end.",
    ("action", "status"),
    buckets=(0.1, 1, 5, 15, 60, 300, 900, 3600),
    registry=_REGISTRY,
)
ORPHANS = Counter("encamp_orphans_removed", "Orphaned resources that were swept.", registry=_REGISTRY)
DRIFTS = Counter("encamp_drifts", "Times that an environment was found to have drifted.", registry=_REGISTRY)
_ENVIRONMENTS = Gauge("encamp_environments", "Live environments, as recorded.", ("status",), registry=_REGISTRY)
_UNFINISHED = Gauge("encamp_operations_unfinished", "Operations that have not ended.", ("status",), registry=_REGISTRY)


def exposition(environments: Iterable[str], operations: Iterable[str]) -> bytes:
    """Takes the status of each."""
    for gauge, statuses, always in (
        (_ENVIRONMENTS, environments, ("ready",)),
        (_UNFINISHED, operations, ("queued", "running")),
    ):
        gauge.clear()
        for status, count in {**dict.fromkeys(always, 0), **Tally(statuses)}.items():
            gauge.labels(status).set(count)
    return generate_latest(_REGISTRY)
