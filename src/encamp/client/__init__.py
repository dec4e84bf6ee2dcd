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
    home: Path | None = None, listener: Callable[[Event], None] | None = None, *, local: bool = False
) -> Backend:
    """Returns the server that ENCAMP_URL names. Without one, or with `local`, the work is done in this process."""
    if is_remote() and not local:
        from encamp.client.remote import Remote

        return Remote(home, listener)
    from encamp.service.service import Service

    return Service(home, listener)
