# Needs:
"""Crash safety: kills `up` and `down` at every step, on all cores. Exits 1 on any fault, or if it cannot find one."""

import argparse
import itertools
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulation import crashes

FAULTS = ("leak", "twin", "foreign", "stuck")
RULES = {"all rules": nullcontext, "rule 2 broken": crashes.without_rule_2, "rule 3 broken": crashes.without_rule_3}


def play_story(rules, seed, stride):
    with crashes.bench() as bench, RULES[rules]():
        return [(schedule, bench.play(schedule)) for schedule in bench.schedules(seed)[seed % stride :: stride]]


def play(pool, rules, least, seeds, stride):
    """Whole stories, until there have been `least` schedules that ended in a kill."""
    played, stories = [], 0
    while len(played) < least:
        # No story has more than a few hundred schedules, so this overshoots by little.
        batch = list(itertools.islice(seeds, max(os.cpu_count() or 1, (least - len(played)) * stride // 300)))
        stories += len(batch)
        for story in pool.map(play_story, itertools.repeat(rules), batch, itertools.repeat(stride)):
            played += [(schedule, outcome) for schedule, outcome in story if outcome.killed]
    counts = crashes.tally(outcome for _, outcome in played)
    print(f"{rules:14}{stories:8}{len(played):10}" + "".join(f"{counts[fault]:9}" for fault in FAULTS), flush=True)
    return played, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000, help="the least number to run with all rules")
    parser.add_argument("--seed", type=int, default=0, help="of the first story")
    parser.add_argument("--stride", type=int, default=1, help="take every Nth schedule (odd), for more stories")
    options = parser.parse_args()
    started = time.monotonic()
    print(f"{'':14}{'stories':>8}{'schedules':>10}" + "".join(f"{fault:>9}" for fault in FAULTS))
    with ProcessPoolExecutor() as pool:
        played, counts = play(pool, "all rules", options.schedules, itertools.count(options.seed), options.stride)
        broken = [
            play(pool, rules, min(options.schedules // 10, 500), itertools.count(options.seed), 7)[1]
            for rules in list(RULES)[1:]
        ]
    for schedule, outcome in [each for each in played if each[1].faults][:10]:
        print(schedule, outcome.faults)
    print(f"{time.monotonic() - started:.0f} s on {os.cpu_count()} cores")
    return 1 if counts or not all(found["leak"] + found["twin"] for found in broken) else 0


if __name__ == "__main__":
    sys.exit(main())
