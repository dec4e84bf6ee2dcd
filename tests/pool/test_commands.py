"""The pool's commands mean the same in this process and through a server."""

import asyncio
import dataclasses
import json
import re
from contextlib import aclosing

from encamp.client import open_service
from encamp.errors import InputError
from encamp.pool import changes, queries
from encamp.pool.command import PoolChange, PoolQuery
from tests.server.rig import Server

START = "2090-01-02T09:00:00Z"
COMMANDS = [
    changes.AddHost("a", {"gpu": "a100"}),
    changes.AddHost("a"),
    changes.ImportHosts({"b": {"rack": "7"}, "c": {}}),
    changes.ImportHosts({"never": {}}, dry_run=True),
    changes.ImportHypervisors("pool"),
    changes.ChangeHost("b", {"rack": ""}, quarantine="smoke"),
    changes.ChangeHost("no such?#host", release=True),
    changes.Heal(),
    changes.ChangeRules({"max_length": "1d"}, owner="bob"),
    changes.PlanMaintenance(["a"], START, 3600, "firmware"),
    changes.CancelMaintenance("unknown"),
    changes.RemoveHosts(["c"]),
    queries.ListHosts(),
    queries.ListHosts("gpu == a100"),
    queries.FindWindow(600, after=START),
    queries.GetCalendar(START, 7200),
    queries.GetRules(),
]


async def outcomes(home):
    """Each command's result or refusal, as text, with the random id of the maintenance window left out."""
    found = []
    async with aclosing(open_service(home)) as backend:
        for command in COMMANDS:
            try:
                text = json.dumps(await backend.pool.execute(command), default=dataclasses.asdict)
            except InputError as error:
                text = f"{type(error).__name__}: {error}"
            found.append(re.sub(r'(?<="id": ")\w+|(?<=choose from )\w{10}$', "ID", text))
    return found


def test_every_command_has_one_outcome_both_ways_and_each_change_is_audited(tmp_path, monkeypatch):
    assert set(map(type, COMMANDS)) == {*PoolQuery.__subclasses__(), *PoolChange.__subclasses__()}
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("ENCAMP_OWNER", "admin")
    here = asyncio.run(outcomes(tmp_path / "state"))
    window = {"start": "2090-01-02T10:00:00Z", "end": "2090-01-02T10:10:00Z", "hosts": ["a"]}
    assert json.loads(here[-3]) == {**window, "instances": {}, "partly_booked": []}

    with Server(tmp_path / "server") as server:
        admin = server.caller("admin", admin=True)
        monkeypatch.setenv("ENCAMP_URL", admin.url)
        monkeypatch.setenv("ENCAMP_TOKEN", admin.token)
        assert asyncio.run(outcomes(tmp_path / "client")) == here
        trail = [(each["action"], each["subject"]) for each in admin.get("audit")["items"]]
    assert [each for each in reversed(trail) if each[0].startswith("pool.")] == [
        ("pool.add", "a"),
        ("pool.import", "b c"),
        ("pool.import", "never"),
        ("pool.set", "b"),
        ("pool.heal", ""),
        ("pool.rules", "max_length"),
        ("pool.maintenance", "a"),
        ("pool.remove", "c"),
    ]
