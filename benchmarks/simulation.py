# Needs:
"""Crash safety, by the simulations in `tests/simulation`. Exits 1 on any fault, or if it cannot find one."""

import argparse
import functools
import gc
import itertools
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulation import crashes, experiments, histories

FAULTS = ("lost", "leak", "twin", "foreign", "stuck", "half", "unfinished", "paused", "hidden", "rebuilt", "in use")
FAULTS += ("shared",)
SHIPPED = "as shipped"
# What can be taken out of the engine, and the faults that must then be found.
BREAKAGES = {
    "crashes": {
        "without rule 2": (crashes.without_rule_2, ("leak", "twin")),
        "without rule 3": (crashes.without_rule_3, ("leak", "twin")),
    },
    "histories": {
        "without consent": (histories.without_consent, ("lost",)),
        "without proof": (histories.without_proof, ("lost", "leak", "twin")),
    },
    "experiments": {},
    "drills": {
        broken.__name__.replace("_", " "): (broken, (fault,)) for broken, (_, fault) in experiments.BREAKAGES.items()
    },
}
STORIES_AT_ONCE = {"crashes": 1, "histories": 25, "experiments": 8, "drills": 1}  # a few seconds' work


def play_crashes(seeds, stride):
    with crashes.bench() as bench:
        for seed in seeds:
            for schedule in bench.schedules(seed)[seed % stride :: stride]:
                outcome = bench.play(schedule)
                if outcome.killed:
                    yield str(schedule), outcome.faults


def play_histories(seeds, stride, kind=histories.Story):
    with histories.stories(kind) as story:
        for seed in seeds:
            for turn, faults in enumerate(story(seed).schedules()):
                yield f"story {seed}, turn {turn}", faults
                if faults:  # every later turn would find the same again
                    break


def play_drills(seeds, stride):
    with histories.stories(experiments.Drill) as story:
        for seed in seeds:
            drill = story(seed)
            for number, faults in enumerate(drill.schedules(stride)):
                yield f"drill {seed} ({drill.plot}), step {seed % stride + number * stride}", faults


PLAYERS = {
    "crashes": play_crashes,
    "histories": play_histories,
    "experiments": functools.partial(play_histories, kind=experiments.Experiment),
    "drills": play_drills,
}


def play_stories(simulation, engine, seeds):
    """Each schedule's name and faults. A broken engine takes a sample of the steps, so as to see more stories."""
    with nullcontext() if engine == SHIPPED else BREAKAGES[simulation][engine][0]():
        return list(PLAYERS[simulation](seeds, 1 if engine == SHIPPED else 7))


def play(pool, options, simulation, engine, least):
    """Plays whole stories until there have been `least` schedules, prints a row, and counts the faults."""
    seeds, stories, played = itertools.count(options.seed), 0, []
    if simulation == "drills" and engine != SHIPPED:
        seeds = experiments.seeds_of(experiments.BREAKAGES[BREAKAGES[simulation][engine][0]][0])
    while len(played) < least:
        batches = [list(itertools.islice(seeds, STORIES_AT_ONCE[simulation])) for _ in range(options.processes)]
        stories += sum(map(len, batches))
        for batch in pool.map(play_stories, itertools.repeat(simulation), itertools.repeat(engine), batches):
            played += batch
            for name, faults in batch:
                if faults and engine == SHIPPED:
                    print(f"  {name}: {faults}", flush=True)
        broken = sum(bool(faults) for _, faults in played)
        print(f"{len(played)} of {least}, {broken} broken", end="\r", file=sys.stderr, flush=True)
    counts = Counter(fault for _, faults in played for fault in faults)
    columns = "".join(f"{counts[fault]:{len(fault) + 2}}" for fault in FAULTS)
    print(f"{simulation:13}{engine:21}{stories:8}{len(played):10}{columns}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000, help="the least number of their schedules to run")
    parser.add_argument("--crashes", type=int, default=10_000, help="the same, for kills at every step")
    parser.add_argument("--experiments", type=int, default=20_000, help="for histories with snapshots and the like")
    parser.add_argument("--drills", type=int, default=5_000, help="for kills at every step of those commands")
    parser.add_argument("--seed", type=int, default=0, help="of the first story")
    parser.add_argument("--processes", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()
    started, holds = time.monotonic(), True
    print(f"{'':34}{'stories':>8}{'schedules':>10}" + "".join(f"  {fault}" for fault in FAULTS))
    with ProcessPoolExecutor(options.processes, initializer=gc.freeze) as pool:
        for simulation in ("histories", "crashes", "experiments", "drills"):
            least = getattr(options, simulation)
            if not least:
                continue
            holds &= not play(pool, options, simulation, SHIPPED, least)
            for engine, (_, expected) in BREAKAGES[simulation].items():
                found = play(pool, options, simulation, engine, min(least, 50 if simulation == "drills" else 500))
                holds &= any(found[fault] for fault in expected)
    print(f"{time.monotonic() - started:.0f} s, {options.processes} at a time")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
