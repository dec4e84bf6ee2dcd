"""The service through a server, for when ENCAMP_URL is set."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from collections.abc import Callable

    from encamp.model import Event
    from encamp.service.service import Service


def is_remote() -> bool:
    return bool(os.environ.get("ENCAMP_URL"))


def open_service(
    home: Path | None = None, listener: Callable[[Event], None] | None = None, *, local: bool = False
) -> Service:
    """A `Remote` has all of the service's operations, which a test holds, and neither its store nor its clouds."""
    if is_remote() and not local:
        from encamp.client.remote import Remote

        return cast("Service", Remote(home, listener))
    from encamp.service.service import Service

    return Service(home, listener)
