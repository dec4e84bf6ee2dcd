"""Eight processes race for the same room, on each database."""

import subprocess
from collections import Counter
from contextlib import closing

import pytest
import sqlalchemy as sa

from encamp.store import tables
from encamp.store.store import Store
from tests.store.contract import python

pytestmark = pytest.mark.real

# In each of four windows, seven of them ask for 84 vCPUs in all, and one for a whole host. There are 48.
RACE = """
from contextlib import suppress
from encamp.errors import NoCapacityError
from encamp.pool import ledger, reservations
from encamp.pool.model import Ask, Holder, Shape
Store(pathlib.Path(opening["home"]), opening["database"]).close()  # warm, for all the forks
gate, opener = os.pipe()
wants_whole = not any([os.fork() for _ in range(3)])
store = opened()
os.close(opener), os.read(gate, 1)
ask = Ask("k", 1, 1) if wants_whole else Ask("k", 2, 2, size="small", shape=Shape(2, 1024, 0))
for start in sorted([*range(10, 50, 10)] * (1 if wants_whole else 3)):
    with suppress(NoCapacityError):
        with ledger.writing(store.database, 0) as at:
            [made] = reservations.reserve(at, Holder(None, "job", "me"), [ask], start, start + 10)
        os.write(1, f"{made.id}\\n".encode())
"""


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_racing_callers_fill_the_hosts_with_instances_and_never_overbook_one(tmp_path, url, database):
    opening = {"home": tmp_path, "database": url if database == "postgresql" else ""}
    with closing(Store(**opening)) as store:
        sizes = {"vcpus": "12", "memory_mb": "12288"}
        store.database.change(*(tables.hosts.insert().values(name=name, properties=sizes) for name in "abcd"))
        done = subprocess.run(python(RACE, opening), text=True, capture_output=True, check=True)
        rows = store.database.rows(sa.select(*tables.allocations.c["booking", "host", "starts", "vcpus"]))
    assert (done.stderr, {row.booking for row in rows}) == ("", set(done.stdout.split()))
    used = Counter()
    for row in rows:
        used[row.starts, row.host] += row.vcpus or 12
    assert list(used.values()) == [12] * 4 * 4
