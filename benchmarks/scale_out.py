# Needs: postgres temporal
"""Workers on one machine: 200 environments amid failures, and the throughput of 1, 2 and 4 workers."""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.measuring import verdict
from encamp.testing._cloud import Weather
from tests.real.scale_out import storm
from tests.real.scale_out.fleet import RESOURCES, fleet_in

SLOW_CLOUD = Weather(latency=2.0, build=5.0)  # the most that a call, and a machine's boot, take


def amid_failures(count, folder):
    print(f"{count} environments on 4 workers and 2 servers, amid failures")
    start = time.perf_counter()
    with fleet_in(folder, storm.WEATHER, servers=2, workers=4, flags=["--takeover", "15s"]) as fleet:
        storm.ride_out(
            fleet, count, lambda words: print(f"  {time.perf_counter() - start:4.0f} s  {words}", flush=True)
        )
        twins, leaks = fleet.cloud.ask(lambda cloud: (cloud.twins, cloud.alive()))
    verdict("all finish, with no leak, twin or double booking", not twins and not leaks)


def throughput(count, workers, folder):
    """Environments a minute, from the first request until the last is ready."""
    with fleet_in(folder, SLOW_CLOUD, workers=workers) as fleet, ThreadPoolExecutor(4) as callers:
        start, before = time.perf_counter(), _cpu_seconds(fleet)
        psutil.cpu_percent()
        list(callers.map(fleet.up, [f"env-{number}" for number in range(count)]))
        fleet.finish()
        seconds, busy, cpu = time.perf_counter() - start, psutil.cpu_percent(), _cpu_seconds(fleet) - before
        assert len(fleet.cloud.ask(lambda cloud: cloud.alive())) == count * RESOURCES
    rate = count / seconds * 60
    print(
        f"  {workers}: {seconds:5.1f} s, {rate:4.0f} a minute; {cpu / count * 1000:.0f} ms of a worker's CPU each",
        end="",
    )
    print(f", and this machine was {busy:.0f}% busy", flush=True)
    return rate


def _cpu_seconds(fleet):
    return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in fleet.workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failing", type=int, default=200, help="environments amid failures, or 0")
    parser.add_argument("--timed", type=int, default=120, help="environments for each throughput, or 0")
    arguments = parser.parse_args()
    scratch = tempfile.mkdtemp(prefix="encamp-scale-out-")  # kept after a failure, for its logs
    if arguments.failing:
        amid_failures(arguments.failing, Path(tempfile.mkdtemp(dir=scratch)))
    if count := arguments.timed:
        print(f"{count} environments of {RESOURCES} resources by number of workers, at default settings;")
        print(f"calls take up to {SLOW_CLOUD.latency:.0f} s, and boots up to {SLOW_CLOUD.build:.0f} s")
        one, two, four = (throughput(count, workers, Path(tempfile.mkdtemp(dir=scratch))) for workers in (1, 2, 4))
        verdict(f"more workers are quicker ({two / one:.2f} and {four / one:.2f} times one)", one < two < four)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
