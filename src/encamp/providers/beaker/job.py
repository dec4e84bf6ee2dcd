"""A job as Beaker reports it. Its whiteboard holds the labels, as `TEXT [encamp.id=... encamp.token=...]`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from xml.etree import ElementTree

from encamp.provider import Label

# Added once the reservation's end has been set. Its value is the job's id, which tells the job from a clone of it.
RESERVED = "encamp.reserved"

_LABELS = re.compile(r" ?\[(encamp\.[^\[\]]*)\]")


def whiteboard(text: str, labels: Mapping[str, str]) -> str:
    return f"{text} [{' '.join(f'{name}={value}' for name, value in labels.items())}]"


def sought(labels: Mapping[str, str]) -> str:
    """What the whiteboard of every job with these labels contains."""
    name = next((name for name in (Label.TOKEN, Label.ID, Label.ENV, Label.STORE) if name in labels), Label.TOKEN)
    return f"{name}={labels.get(name, '')}"


class Job:
    def __init__(self, xml: str) -> None:
        top = ElementTree.fromstring(xml)
        self._recipe = next(top.iter("recipe"))
        self.id = f"J:{top.attrib['id']}"
        self.recipe_id = int(self._recipe.attrib["id"])
        self.status, self.result = self._recipe.get("status"), self._recipe.get("result")
        self.system, self.distro = self._recipe.get("system"), self._recipe.get("distro")
        written = top.findtext("whiteboard", "")
        self.text = _LABELS.sub("", written)
        labels = dict(re.findall(r"(\S+)=(\S*)", ["", *_LABELS.findall(written)][-1]))
        self.has_its_end = labels.get(RESERVED) == self.id
        self.labels: dict[str, str] = labels if labels.pop(RESERVED, self.id) == self.id else {}

    @property
    def is_over(self) -> bool:
        return self.status in ("Completed", "Cancelled", "Aborted")

    @property
    def complaint(self) -> str:
        """The first words that Beaker has for what went wrong."""
        bad = (each for each in self._recipe.iter("result") if each.get("result") in ("Warn", "Fail", "Panic"))
        return next(filter(None, (" ".join((each.text or "").split()) for each in bad)), "")[:300]

    def has_token(self, token: str) -> bool:
        """The recipe has it too, for when the job's whiteboard has been rewritten."""
        return self.labels.get(Label.TOKEN) == token or self._recipe.get("whiteboard", "").endswith(f"-{token}")
