# Needs:
"""Booking and the earliest window in a large, busy pool, on SQLite. Exits 1 on a missed target."""

import argparse
import dataclasses
import random
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from encamp.errors import NoCapacityError
from encamp.pool import ledger as ledgers
from encamp.pool import reservations
from encamp.pool.model import SCHEDULED, Ask, Holder, Shape
from encamp.store.pool_tables import allocations, bookings, hosts
from encamp.store.store import Store

HOUR = 3600
WHERE = 'memory_mb >= 64GiB and (gpu == "a100" or gpu == "h100")'
FOUR = Ask("machines.m", 4, 4, WHERE)
SHAPE = Shape(4, 8192, 40)
TWENTY = Ask("bookings.b", 20, 20, WHERE, size=str(SHAPE), shape=SHAPE)


def fill(store, host_count, now):
    """Ten bookings a host, of 2 to 24 hours, with up to 12 hours between them. Returns the last end.

    On every other host they are of two instances, and overlap.
    """
    dice, rows, last = random.Random(1), {hosts: [], bookings: [], allocations: []}, now
    for place in range(host_count):
        name, is_shared = f"host-{place:05}", place % 2
        ask = dataclasses.asdict(dataclasses.replace(TWENTY if is_shared else FOUR, least=1))
        part = SHAPE._asdict() if is_shared else dict.fromkeys(Shape._fields)
        sizes = {"memory_mb": str(dice.choice((32768, 65536, 131072))), "vcpus": str(dice.choice((16, 32, 64)))}
        sizes["local_gb"] = "2000"
        properties = {"name": name, "address": f"{name}.test", "gpu": dice.choice(("a100", "h100", "none")), **sizes}
        rows[hosts].append({"name": name, "properties": properties})
        end = now
        for booking in (f"{name}-{number}" for number in range(10)):
            start = max(end + dice.randint(0, 12 * HOUR) - is_shared * 2 * HOUR, now)
            window = {"starts": start, "ends": (end := start + dice.randint(2 * HOUR, 24 * HOUR))}
            holder = {"name": booking, "owner": f"user-{dice.randrange(100)}"}
            rows[bookings].append({"id": booking, "state": SCHEDULED, "ask": ask, **holder, **window})
            for slot in range(1, 2 + is_shared):
                rows[allocations].append({"booking": booking, "slot": slot, "host": name, **window, **part})
        last = max(last, end)
    with store.database.writing() as connection:
        for table, values in rows.items():
            connection.execute(table.insert(), values)
    return last


def milliseconds(work, runs):
    samples = []
    for run in range(runs):
        began = time.perf_counter()
        work(run)
        samples.append((time.perf_counter() - began) * 1000)
    return samples


def measure(store, host_count, runs):
    """Each sample is a transaction of its own, which reads the hosts anew and matches them all."""
    now = int(time.time())
    last = fill(store, host_count, now)

    def book(run, ask=FOUR, length=HOUR):
        start = now + 24 * HOUR + (last - now) // 2 * run // runs  # all through the busy part
        with ledgers.writing(store.database, now) as ledger:
            made = reservations.reserve(ledger, Holder(None, f"new-{run}", "me"), [ask], start, start + length)
        assert len(made[0].hosts) == ask.least

    def earliest(ask, length):
        with ledgers.reading(store.database, now) as ledger:
            assert len(reservations.find_opening(ledger, [ask], length).hosts[0]) == ask.least

    def refuse(_):
        with suppress(NoCapacityError), ledgers.writing(store.database, now) as ledger:
            reservations.reserve(ledger, Holder(None, "late", "me"), [FOUR], now, now + 48 * HOUR)
            raise AssertionError("there should be no room")

    every = Ask("machines.m", host_count, host_count)
    target, whole, counted = host_count / 20, [], []
    for run in range(runs):  # in turns, so that both meet the same load
        whole += milliseconds(lambda _, run=run: book(run), 1)
        counted += milliseconds(lambda _, run=run: book(run, TWENTY), 1)
    return [
        ("book 4, with the commit", whole, target),
        ("book 20 instances", counted, 3 * statistics.median(whole)),
        ("earliest 2 days for 20 instances", milliseconds(lambda _: earliest(TWENTY, 48 * HOUR), runs), None),
        ("earliest 2 days on 4 hosts", milliseconds(lambda _: earliest(FOUR, 48 * HOUR), runs), 2 * target),
        ("earliest hour on all hosts", milliseconds(lambda _: earliest(every, HOUR), runs), 2 * target),
        ("refuse 4, and name that window", milliseconds(refuse, runs), None),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--runs", type=int, default=15)
    arguments, missed = parser.parse_args(), False
    for host_count in arguments.hosts:
        print(f"{host_count:,} hosts, {10 * host_count:,} bookings: median ms (least to most)")
        # Not /tmp, which may be in memory, where a commit costs nothing.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, closing(Store(Path(folder))) as store:
            for what, samples, target in measure(store, host_count, arguments.runs):
                median = statistics.median(samples)
                verdict = f"  at most {target:.0f}: {'met' if median <= target else 'MISSED'}" if target else ""
                print(f"  {what:34}{median:7.1f} ({min(samples):.1f} to {max(samples):.1f}){verdict}", flush=True)
                missed |= bool(target and median > target)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
