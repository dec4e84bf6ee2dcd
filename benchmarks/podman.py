# Needs: mrack podman
"""Systemd containers up to SSH login and down again: Encamp, a bare script and mrack, taking turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import ENCAMP, MRACK, spread, timed, verdict

BARE = [sys.executable, str(Path(__file__).with_name("bare_podman.py"))]


def lay_out(folder, count):
    image = os.environ["TESTBED_SYSTEMD_IMAGE"]
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    hosts = [{"name": f"node-{number}.bench.test", "os": "debian", "group": "node"} for number in range(count)]
    files = {
        "encamp.yaml": {"name": "bench", "machines": {"node": {"provider": "podman", "image": image, "count": count}}},
        "metadata.yaml": {"provider": "podman", "domains": [{"name": "bench.test", "hosts": hosts}]},
        "provisioning-config.yaml": {
            "ssh_key_filename": "key",
            "users": {"default": "root"},
            "python": {"default": "/usr/bin/python3"},
            "podman": {
                "images": {"debian": image},
                "pubkey": "key.pub",
                "default_network": "mrack",
                "podman_options": {},
            },
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return {
        "bare": ([*BARE, "up", str(count), "key"], [*BARE, "down"]),
        "encamp": ([ENCAMP, "up"], [ENCAMP, "down"]),
        "mrack": ([*MRACK, "up", "-m", "metadata.yaml"], [*MRACK, "destroy", "-m", "metadata.yaml"]),
    }


def compare(count, rounds, names):
    ups, downs = {name: [] for name in names}, {name: [] for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commands = lay_out(folder, count)
        for number in range(rounds):
            # Each round starts with another tool, so that none always meets the warmer machine.
            for name in names[number % len(names) :] + names[: number % len(names)]:
                home = {"ENCAMP_HOME": str(folder / f"state-{number}")}
                try:
                    ups[name].append(timed(commands[name][0], folder, **home))
                finally:
                    downs[name].append(timed(commands[name][1], folder, **home))
    print(f"{count} systemd containers, median (range) of {rounds} rounds")
    for name in names:
        print(f"  {name:7} up {spread(ups[name])}   down {spread(downs[name])}")
    ratio = statistics.median(ups["encamp"]) / statistics.median(ups["bare"])
    extra = statistics.median(downs["encamp"]) - statistics.median(downs["bare"])
    verdict(f"up is {ratio:.2f} times the bare script's (at most 1.1)", ratio <= 1.1)
    verdict(f"down takes {extra:+.2f} s beside the bare script's (within 1 s)", extra <= 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10, 50])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-mrack", action="store_true")
    chosen = parser.parse_args()
    for size in chosen.counts:
        compare(size, chosen.rounds, ["bare", "encamp"] + ([] if chosen.without_mrack else ["mrack"]))
