import asyncio
from contextlib import closing

import pytest

from encamp.client import open_service
from encamp.errors import PermanentError
from encamp.sync.mirroring import Outcome
from encamp.sync.on_request import Syncer


def test_a_watch_goes_on_after_its_first_sync_has_failed(lab, monkeypatch):
    outcomes, events = [PermanentError("some files vanished"), Outcome(1, 0)], []

    async def mirror(route, wanted, reading):
        await reading
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def listen(event):
        events.append(event.message)
        if not outcomes:
            raise asyncio.CancelledError

    monkeypatch.setattr("encamp.sync.on_request.mirror", mirror)
    lab.write("", "src/file")
    with (
        lab.up("machines: {box: {sync: [{from: src, to: app}]}}") as env,
        closing(open_service(listener=listen)) as backend,
        pytest.raises(asyncio.CancelledError),
    ):
        asyncio.run(Syncer(backend, env.name).watch())
    assert events == ["box: cannot sync src to app: some files vanished", "app: 1 file sent, 0 deleted"]
