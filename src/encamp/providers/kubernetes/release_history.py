"""Helm's own record of a release: a Secret for each revision. Reading it takes no helm, and gives its labels too."""

from __future__ import annotations

import base64
import functools
import json
import zlib
from dataclasses import dataclass

from encamp.provider import Label, PermanentError
from encamp.providers.kubernetes.api import Api, Object, item

_LARGEST = 64 * 2**20


@dataclass
class Revision:
    secret: Object

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.secret["metadata"]["labels"])

    @property
    def name(self) -> str:
        return self.labels["name"]

    @property
    def namespace(self) -> str:
        return str(self.secret["metadata"]["namespace"])

    @property
    def path(self) -> str:
        return item(_secrets(self.namespace), self.secret["metadata"]["name"])

    @property
    def number(self) -> int:
        return int(self.labels["version"])

    @property
    def status(self) -> str:
        return self.labels["status"]

    @property
    def token(self) -> str | None:
        """The token of the resource that installed it. Helm hands labels on from one revision to the next."""
        return self.labels.get(Label.TOKEN)

    @property
    def is_a_false_start(self) -> bool:
        """Whether it is an install that never came to its end, and so holds nobody's work."""
        return self.number == 1 and self.status in ("pending-install", "failed")

    @functools.cached_property
    def content(self) -> Object:
        """Its `chart`, `config`, `manifest`, `hooks` and `info`."""
        try:
            packed = base64.b64decode(base64.b64decode(self.secret["data"]["release"]))
            return dict(json.loads(zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(packed, _LARGEST)))
        except (KeyError, TypeError, ValueError, zlib.error, RecursionError):
            name = self.secret["metadata"]["name"]
            raise PermanentError(f"Helm's record, the Secret {name} in {self.namespace}, cannot be read") from None

    @property
    def hooks(self) -> list[Object]:
        return list(self.content.get("hooks") or ())


async def history(api: Api, namespace: str, name: str, *, whole: bool = False) -> list[Revision]:
    """The revisions, the latest last. Unless it is to be `whole`, without those that have been superseded."""
    chosen = f"owner=helm,name={name}" + ("" if whole else ",status!=superseded")
    found = await api.listing(_secrets(namespace), labelSelector=chosen)
    return sorted(map(Revision, found), key=lambda revision: revision.number)


async def latest(api: Api, namespace: str, name: str) -> Revision | None:
    return next(reversed(await history(api, namespace, name)), None)


def _secrets(namespace: str) -> str:
    return f"{item('/api/v1/namespaces', namespace)}/secrets"
