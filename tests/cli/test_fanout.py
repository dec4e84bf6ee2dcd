import json
import sys
import tracemalloc

from encamp.cli import fanout
from encamp.errors import OperationError
from encamp.model import Host, Route
from encamp.ssh.remote import Result


def test_exec_prints_as_json_more_than_it_holds_in_memory(tmp_path, monkeypatch):
    async def run(route, line, stdin, sinks):
        if route.address == "away":
            raise OperationError('it is "away"')
        for piece in [*[b"x" * 2**16] * 2**8, b"\xc3", b"\xa9\r\n\xff"]:
            sinks[0](piece)
        sinks[1](b'"\\')
        return Result(0, "", "")

    monkeypatch.setenv("ENCAMP_HOME", str(tmp_path))
    monkeypatch.setattr(fanout.remote, "run", run)
    monkeypatch.setattr(fanout, "execute", lambda work, live: fanout.asyncio.run(work(None)))
    hosts = [Host(name=name, hostname=name, provider="lab", route=Route(name)) for name in ("loud", "away")]
    with (tmp_path / "out").open("w") as out:
        monkeypatch.setattr(sys, "stdout", out)
        tracemalloc.start()
        status = fanout.run_everywhere(hosts, ["true"], None, as_json=True)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    loud = {"machine": "loud", "status": 0, "stdout": "x" * 2**24 + "é\r\n\ufffd", "stderr": '"\\'}
    away = {"machine": "away", "status": 255, "stdout": "", "stderr": 'it is "away"'}
    is_as_dumped = (tmp_path / "out").read_text() == json.dumps([loud, away], indent=2) + "\n"
    assert (status, is_as_dumped) == (1, True)
    assert peak < 2**23
