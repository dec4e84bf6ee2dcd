"""Sorts the services' answers into the three kinds of error. Each service words its errors differently."""

from __future__ import annotations

import html
import json
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from encamp.provider import NoCapacityError, PermanentError, TransientError

_LONGEST_MESSAGE = 600
# Over quota is a 403 in Nova, a 413 in Cinder, a 409 in Neutron and a 400 in Heat, so only the words tell.
_NO_ROOM = re.compile(
    r"No valid host|NoValidHost|Quota exceeded|OverQuota|exceeds allowed .* quota|Maximum number of .* exceeded"
    r"|No more IP addresses|No fixed IP addresses|Unable to find any IP address|maximum stacks per tenant"
    r"|Could not find any available weighted backend|No valid backend|is over a limit for",
    re.IGNORECASE,
)


class RefusalError(PermanentError):
    """A refusal with its status, for the callers to whom some are no failure."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoServiceError(RefusalError):
    def __init__(self, message: str) -> None:
        super().__init__(501, message)


def as_no_capacity(said: str) -> NoCapacityError | None:
    # Nova also says "No valid host" after its hosts had room, and each failed to build the server.
    return NoCapacityError(said) if _NO_ROOM.search(said) and "Exceeded max" not in said else None


def classify(service: str, status: int, body: str, retry_after: str | None) -> Exception:
    said = message_in(body)
    message = f"{service} answered {status}" + (f": {said}" if said else "")
    if status < 500 and as_no_capacity(said):
        return NoCapacityError(f"{service}: {said}")
    if "larger than maximum allowed limit" in said:  # Cinder asks for a retry, though none can pass
        return RefusalError(status, message)
    if status in (401, 408, 412, 429) or (status == 413 and retry_after):
        return TransientError(message, refused=True, retry_after=_seconds(retry_after))
    if status >= 500:
        return TransientError(message, retry_after=_seconds(retry_after))
    return RefusalError(status, message)


def message_in(body: str) -> str:
    try:
        said = _message(json.loads(body)) or body
    except ValueError:
        said = html.unescape(re.sub(r"(?is)<(head|script|style)\b.*?</\1>|<[^>]*>", " ", body[:20_000]))
    return " ".join(said.split())[:_LONGEST_MESSAGE].rstrip(".")


def _message(document: Any) -> str | None:
    if isinstance(document, list):
        return next(filter(None, map(_message, document)), None)
    if not isinstance(document, dict):
        return None
    own = (document[key] for key in ("message", "detail") if isinstance(document.get(key), str))
    return _message(list(document.values())) or next(own, None)


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after or retry_after.strip().isdecimal():
        return float(retry_after) if retry_after else None
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    except ValueError:
        return None
