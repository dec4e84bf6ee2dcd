# Needs: mrack openstack
"""Servers up to SSH login and down again: Encamp beside a bare script, and how often Encamp asks while it waits."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import openstack

from benchmarks.measuring import ENCAMP, MRACK, spread, timed, verdict
from tests.real.openstack.proxy import Proxy

# As a module: run as a script, it would take this file for the SDK.
BARE = [sys.executable, "-m", "benchmarks.bare_openstack"]
ROOT = str(Path(__file__).parent.parent)


def lay_out(folder, count):
    key = os.environ["TESTBED_SSH_KEY"]
    machine = {"image": "blank", "size": "small", "count": count, "ssh": {"key": key}}
    machine["resolve_names"] = False  # a second login to each machine, for work that the others do not do
    providers = {"openstack": {"management_network": "private"}}
    hosts = [{"name": f"node-{number}.bench.test", "os": "debian", "group": "node"} for number in range(count)]
    files = {
        "encamp.yaml": {"name": "bench", "providers": providers, "machines": {"node": machine}},
        "metadata.yaml": {"provider": "openstack", "domains": [{"name": "bench.test", "hosts": hosts}]},
        "provisioning-config.yaml": {
            "ssh_key_filename": key,
            "users": {"default": "cloud-user"},
            "python": {"default": "/usr/bin/python3"},
            "openstack": {
                "profile": "testbed-admin",
                "images": {"debian": "blank"},
                "flavors": {"default": "small"},
                "networks": {"pool": ["public"]},
                "default_network": "pool",
                "keypair": "mrack-bench",
                "pubkey": f"{key}.pub",
                "resolve_host": False,
            },
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    mrack = ["env", "-u", "OS_CLOUD", *MRACK]  # it needs an administrator
    return {
        "bare": ([*BARE, "up", str(count), key], [*BARE, "down"]),
        "encamp": ([ENCAMP, "up"], [ENCAMP, "down"]),
        "mrack": ([*mrack, "up", "-m", "metadata.yaml"], [*mrack, "destroy", "-m", "metadata.yaml"]),
    }


def compare(folder, count, rounds, names):
    ups, downs = {name: [] for name in names}, {name: [] for name in names}
    commands = lay_out(folder, count)
    for number in range(rounds):
        # Each round starts with another tool, so that none always meets the warmer cloud.
        for name in names[number % len(names) :] + names[: number % len(names)]:
            variables = {"ENCAMP_HOME": str(folder / f"state-{number}"), "PYTHONPATH": ROOT}
            try:
                ups[name].append(timed(commands[name][0], folder, **variables))
            finally:
                downs[name].append(timed(commands[name][1], folder, **variables))
    print(f"{count} servers, median (range) of {rounds} rounds")
    for name in names:
        print(f"  {name:7} up {spread(ups[name])}   down {spread(downs[name])}")
    for what, samples, most in (("up", ups, 1.1), ("down", downs, 1.2)):
        ratio = statistics.median(samples["encamp"]) / statistics.median(samples["bare"])
        verdict(f"{what} is {ratio:.2f} times the bare script's (at most {most})", ratio <= most)


def reads_per_second(folder, count):
    """From the first create until the command ends, counted by a proxy in front of every service."""
    region = openstack.config.OpenStackConfig().get_one()
    proxy, clouds = Proxy(region.get_session()), folder / "clouds.yaml"
    clouds.write_text(json.dumps({"clouds": {region.name: {"auth": region.config["auth"], **proxy.overrides}}}))
    lay_out(folder, count)
    variables = {**os.environ, "ENCAMP_HOME": str(folder / "watched"), "OS_CLIENT_CONFIG_FILE": str(clouds)}
    try:
        timed([ENCAMP, "up"], folder, **variables)
        began = proxy.seen("POST .*/servers$")[0].time
        reads = [call.time for call in proxy.seen("^GET") if call.time > began]
    finally:
        subprocess.run([ENCAMP, "down"], cwd=folder, env=variables, capture_output=True, check=True)
        proxy.close()
    print(f"  {count:3} servers: {len(reads)} reads in {max(reads) - began:.1f} s")
    return len(reads) / (max(reads) - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--watched", type=int, nargs=2, default=[5, 20], metavar=("FEW", "MANY"))
    parser.add_argument("--with-mrack", action="store_true", help="adds over a minute a round")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # This comes first, as it also warms the cloud up.
        print("Read calls while waiting")
        few, many = (reads_per_second(Path(scratch), count) for count in chosen.watched)
        verdict(f"{many:.2f} a second for many, beside {few:.2f} for few (at most 1.1 times)", many <= 1.1 * few)
        compare(Path(scratch), chosen.count, chosen.rounds, ["bare", "encamp"] + ["mrack"] * chosen.with_mrack)
