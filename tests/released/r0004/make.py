"""Made state.sql and cloud.json. It runs with the Python of a checkout of 26774c0, and with no later one."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import aclosing
from pathlib import Path

from encamp.environments.service import Service, UpOptions

from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for

HERE = Path(__file__).parent


async def up(base, cloud):
    async with aclosing(Service(base / "state", print, {"memory": provider_for(main=cloud)})) as service:
        await service.up(base / "project", UpOptions())


def run(base, *words):
    program = Path(sys.executable).with_name("encamp")
    return subprocess.check_output([program, *words], cwd=base / "project", text=True)


with tempfile.TemporaryDirectory() as folder:
    base, cloud = Path(folder).resolve(), MemoryCloud()
    shutil.copytree(HERE, base, dirs_exist_ok=True)
    os.environ.update(ENCAMP_HOME=str(base / "state"), ENCAMP_OWNER="tester", WORD="hush-hush", HOME=folder)
    asyncio.run(up(base, cloud))
    run(base, "pool", "add", "node-1", "address=192.0.2.11")
    run(base, "up", "-f", "booked.yaml")
    token = json.loads(run(base, "token", "create", "--owner", "alice", "--json"))["token"]
    dump = "\n".join(sqlite3.connect(base / "state" / "state.db").iterdump())
    (HERE / "state.sql").write_text(dump.replace(str(base), "{base}") + "\n", "utf-8")
    things = [
        {name: getattr(each, name) for name in ("id", "kind", "name", "labels", "spec")} for each in cloud.alive()
    ]
    (HERE / "cloud.json").write_text(json.dumps({"things": things, "token": token}, indent=1) + "\n")
