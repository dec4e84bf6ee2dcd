# Needs: kubernetes
"""Pods up to Ready and down again: Encamp and a bare script, taking turns."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import ENCAMP, spread, timed, verdict

BARE = [sys.executable, "-P", str(Path(__file__).with_name("bare_kubernetes.py"))]


def lay_out(folder, count):
    pod = {"provider": "kubernetes", "image": os.environ["TESTBED_K8S_SSHD_IMAGE"], "connection": "exec"}
    commands = {"bare": ([*BARE, "up", str(count)], [*BARE, "down"])}
    # The bare script stops at Ready, as `ready: none` does. By default Encamp also runs a command in each pod.
    for name, ready in (("encamp", "none"), ("+ login", "login")):
        file = folder / f"{ready}.yaml"
        file.write_text(json.dumps({"name": "bench", "machines": {"pod": {**pod, "count": count, "ready": ready}}}))
        commands[name] = ([ENCAMP, "up", "-f", file], [ENCAMP, "down", "-f", file])
    return commands


def compare(count, rounds):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commands = lay_out(folder, count)
        names = list(commands)
        ups, downs = {name: [] for name in names}, {name: [] for name in names}
        for number in range(rounds):
            # Each round starts with another tool, so that none always meets the warmer machine.
            for name in names[number % len(names) :] + names[: number % len(names)]:
                home = {"ENCAMP_HOME": str(folder / f"state-{number}")}
                try:
                    ups[name].append(timed(commands[name][0], folder, **home))
                finally:
                    downs[name].append(timed(commands[name][1], folder, **home))
    print(f"{count} pods, median (range) of {rounds} rounds")
    for name in names:
        print(f"  {name:7} up {spread(ups[name])}   down {spread(downs[name])}")
    ratio = statistics.median(ups["encamp"]) / statistics.median(ups["bare"])
    verdict(f"up is {ratio:.2f} times the bare script's (at most 1.1)", ratio <= 1.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    chosen = parser.parse_args()
    compare(chosen.count, chosen.rounds)
