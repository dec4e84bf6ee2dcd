"""The backend over HTTP, and the choice between it and the one in this process."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from encamp.model import Event
    from encamp.service.backend import Backend


def is_remote() -> bool:
    return bool(os.environ.get("ENCAMP_URL"))


def open_service(
    home: Path | None = None,
    listener: Callable[[Event], None] | None = None,
    *,
    local: bool = False,
    owner: str | None = None,
) -> Backend:
    """Returns the server that ENCAMP_URL names. Without one, or with `local`, the work is done in this process.

    It reaches the caller's own environments, unless `owner` names somebody else.
    """
    if is_remote() and not local:
        from encamp.client.remote import Remote

        return Remote(home, listener, owner)
    from encamp.service.service import Service

    service = Service(home, listener)
    service.owner = owner or service.owner
    return service
