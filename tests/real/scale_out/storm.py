"""Brings environments up and down while workers are killed and frozen, and PostgreSQL and Temporal restart."""

import itertools
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from encamp.model import Label
from encamp.pool.ledger import Ledger
from encamp.pool.model import MAINTENANCE, Ask, Booking, Holder, PoolHost
from encamp.store import tables
from encamp.testing._cloud import Weather
from tests.real.postgres.bed import bed
from tests.real.scale_out.fleet import FILE, PATIENCE, RESOURCES
from tests.support import eventually

WEATHER = Weather(latency=0.3, build=3.0, lag=1.0, throttles=0.02, lost_replies=0.02)
HOSTS = 5
BOOKING = """
lease: {start: earliest, for: 1h}
machines: {metal: {provider: pool, count: 2}}
"""


def ride_out(fleet, count, say=lambda words: None):
    """`count` environments on the cloud, and a quarter as many that compete for the pool."""
    names, leases = [f"env-{n}" for n in range(count)], [f"lease-{n}" for n in range(count // 4)]
    _stock_the_pool(fleet)
    mixed = [name for n, lease in enumerate(leases) for name in (*names[4 * n : 4 * n + 4], lease)]
    mixed += names[4 * len(leases) :]
    files = {name: BOOKING if name in leases else FILE for name in mixed}

    _amid_trouble(fleet, lambda name: fleet.up(name, files[name]), mixed, "restart", say)
    stored = {each.name: each for each in fleet.store.environments()}
    assert {name: each.status for name, each in stored.items()} == {
        **dict.fromkeys(names, "ready"),
        **dict.fromkeys(leases, "scheduled"),
    }
    alive = fleet.cloud.ask(lambda cloud: cloud.alive())
    assert Counter(thing.labels[Label.ENV] for thing in alive) == dict.fromkeys(names, RESOURCES)
    recorded = {record.id for name in names for record in fleet.store.records(stored[name].id).values()}
    assert {thing.id for thing in alive} == recorded
    _check_bookings(fleet, leases)
    say(f"{count} ready and {len(leases)} scheduled; the cloud has exactly what the records say")

    _amid_trouble(fleet, fleet.down, mixed, "forget", say)
    assert {each.status for each in fleet.store.environments()} == {"down"}
    assert fleet.cloud.ask(lambda cloud: (cloud.alive(), cloud.twins)) == ([], [])
    assert [row.id for row in fleet.rows(tables.bookings.select())] == ["closed"]
    say("all down, with no leak, and no twin at any time")


def _amid_trouble(fleet, submit, names, temporal, say):
    """Each blow comes with a share of the operations, so that it always meets work under way."""
    shares = (names[start * len(names) // 4 : (start + 1) * len(names) // 4] for start in range(4))

    def caught_in_the_act():
        """Sends a share, and returns a worker that has just asked the cloud to make or delete something."""
        share, seen = next(shares), len(fleet.cloud.calls)
        submitted.extend(submitting.submit(submit, name) for name in share)

        def find():
            acts = [pid for pid, _, verb in fleet.cloud.calls[seen:] if verb in ("create", "delete")]
            writers = fleet.writers()
            acting = [each for each in fleet.workers if each.pid in acts[-3:] and writers[each.pid]]
            return len(acts) >= len(share) // 2 and acting and (acting[0], writers[acting[0].pid])

        return eventually(find, PATIENCE)

    submitted = []
    with ThreadPoolExecutor(4) as submitting:
        frozen, held = caught_in_the_act()
        frozen.send_signal(signal.SIGSTOP)
        fleet.workers.remove(frozen)
        say(f"froze a worker that was changing {held}")

        killed, held = caught_in_the_act()
        killed.kill()
        fleet.workers.remove(killed)
        fleet.add_worker()
        say(f"killed a worker that was changing {held}")

        for service, how in (("postgres", "restart"), ("temporal", temporal)):
            caught_in_the_act()
            bed(service, how)
            say(f"{service}: {how}")
        for each in submitted:
            each.result()
    fleet.finish()

    calls, woken = len(fleet.cloud.calls), time.time()
    restarts = frozen.log.read_text().count("restarted")
    frozen.send_signal(signal.SIGCONT)
    fleet.said(frozen, f"(?s)(restarted.*?){{{restarts + 1}}}worker started")
    fleet.workers.append(frozen)
    stale = [verb for pid, born, verb in fleet.cloud.calls[calls:] if pid == frozen.pid and born < woken]
    assert not stale, f"the frozen worker woke and called the cloud: {stale}"
    say("the frozen worker woke, made no call, and joined again")


def _stock_the_pool(fleet):
    """Closed until tomorrow, so that every lease is booked and none starts."""
    with fleet.store.database.writing() as connection:
        ledger = Ledger(connection, time.time())
        hosts = {slot: f"metal-{slot}" for slot in range(1, HOSTS + 1)}
        for name in hosts.values():
            ledger.put_host(PoolHost(name, {"name": name}))
        ask, holder = Ask("", HOSTS, HOSTS), Holder(None, "closed", "operator")
        ledger.put(Booking("closed", holder, ask, ledger.now, ledger.now + 86400, MAINTENANCE, hosts))


def _check_bookings(fleet, leases):
    booked = fleet.store.read(lambda connection: Ledger(connection, time.time()).bookings(owner="ann"))
    assert sorted((each.holder.name, len(each.hosts)) for each in booked) == sorted((name, 2) for name in leases)
    for one, other in itertools.combinations(booked, 2):
        at_once = one.start < other.end and other.start < one.end
        assert not (at_once and set(one.hosts.values()) & set(other.hosts.values())), (one, other)
