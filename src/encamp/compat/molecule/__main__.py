"""What the driver's playbooks run: `python -m encamp.compat.molecule create|destroy REQUEST`."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import encamp
from encamp.client import is_remote
from encamp.compat.composed import Composed
from encamp.compat.molecule import platforms


def _warn(event: encamp.Event) -> None:
    if event.level == "warning":
        print(f"{event.resource}: {event.message}".removeprefix(": "))


def create(request: dict[str, Any]) -> None:
    file = Path(request["file"]) if request["file"] else None
    source = Composed(request["machines"], Path(request["origin"]), file, request["ttl"])
    if not is_remote():  # a server chooses among its own providers
        platforms.refuse_local_by_default(source.manifest({}, {}).document, request["origin"])
    try:
        environment = encamp.up(source, name=request["name"], on_event=_warn)
    except encamp.EncampError as error:
        sys.exit(source.explain(error, "platform"))
    Path(request["pointer"]).write_text(str(environment.inventory))


def destroy(request: dict[str, Any]) -> None:
    with suppress(encamp.NotFoundError):  # `molecule test` begins with this
        encamp.attach(request["name"], on_event=_warn).down()
    Path(request["pointer"]).unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        {"create": create, "destroy": destroy}[sys.argv[1]](json.loads(Path(sys.argv[2]).read_bytes()))
    except encamp.EncampError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
