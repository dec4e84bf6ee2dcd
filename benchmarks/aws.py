# Needs: mrack aws
"""AWS machines up to SSH login and down again, on the bed: the calls and seconds of Encamp and of mrack."""

import argparse
import json
import os
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measuring import ENCAMP, MRACK, spread, timed, verdict
from tests.real.aws.bed import DEBIAN, Account

COMMANDS = {
    "encamp": ([ENCAMP, "up"], [ENCAMP, "down"]),
    "mrack": ([*MRACK, "up", "-m", "metadata.yaml"], [*MRACK, "destroy", "-m", "metadata.yaml"]),
}


def lay_out(folder, count):
    """mrack is given its key pair. Encamp makes one, and a security group, and their calls count against it."""
    key = os.environ["TESTBED_SSH_KEY"]
    machine = {"provider": "aws", "image": DEBIAN, "count": count, "ssh": {"key": key}}
    machine["resolve_names"] = False  # a second login to each machine, for work that mrack does not do
    hosts = [{"name": f"node-{number}.bench.test", "os": "debian", "group": "node"} for number in range(count)]
    files = {
        "encamp.yaml": {"name": "bench", "machines": {"node": machine}},
        "metadata.yaml": {"provider": "aws", "domains": [{"name": "bench.test", "hosts": hosts}]},
        "provisioning-config.yaml": {
            "ssh_key_filename": key,
            "users": {"default": "admin"},
            "python": {"default": "/usr/bin/python3"},
            "aws": {
                "images": {"debian": DEBIAN},
                "keypair": "mrack",
                "security_groups": [],
                "credentials_file": "unused",
                "profile": "default",
                "instance_tags": {},
                "options": {"flavor": "t3.micro", "disksize": 15},
            },
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def one_life(name, count, **behaviour):
    """The seconds and the calls of up, and then of down, in a new account."""
    account, results = Account(), []
    account.ec2.import_key_pair(
        KeyName="mrack", PublicKeyMaterial=Path(f"{os.environ['TESTBED_SSH_KEY']}.pub").read_bytes()
    )
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch), count)
        account.behave(**behaviour)
        for command, expected in zip(COMMANDS[name], (count, 0), strict=True):
            account.calls()
            seconds = timed(command, scratch, AWS_ACCESS_KEY_ID=account.number, ENCAMP_HOME=f"{scratch}/state")
            results.append((seconds, Counter(call["action"] for call in account.calls())))
            if (running := len(account.instances())) != expected:
                raise SystemExit(f"{name} left {running} machines, not {expected}")
    return results


def judge_calls(count, ups, downs):
    creates = max(calls["RunInstances"] for calls in ups)
    others = max(calls.total() - calls["RunInstances"] for calls in ups)
    down = max(calls.total() for calls in downs)
    verdict(f"up makes {creates} create calls (at most {count})", creates <= count)
    verdict(f"up makes {others} other calls (at most 25)", others <= 25)
    verdict(f"down makes {down} calls (at most 10)", down <= 10)


def compare(count, rounds, latency):
    ups, downs = {name: [] for name in COMMANDS}, {name: [] for name in COMMANDS}
    for number in range(rounds):
        for name in sorted(COMMANDS, reverse=bool(number % 2)):
            up, down = one_life(name, count, latency=latency)
            ups[name].append(up)
            downs[name].append(down)
    # A machine that is pending at its first look costs mrack a wait of 15 s, which would flatter Encamp.
    print(f"{count} machines that boot at once, {latency * 1000:.0f} ms a call, median (range) of {rounds} rounds")
    for name in COMMANDS:
        for phase, samples in (("up", ups[name]), ("down", downs[name])):
            most = max(calls.total() for _, calls in samples)
            print(f"  {name:7} {phase:4} {spread([seconds for seconds, _ in samples])}   {most:3} calls")
    judge_calls(count, *([calls for _, calls in samples["encamp"]] for samples in (ups, downs)))
    ours, theirs = (statistics.median(seconds for seconds, _ in ups[name]) for name in COMMANDS)
    verdict(f"up is {theirs / ours:.1f} times faster than mrack without its sleep (at least 3)", theirs >= 3 * ours)


def alone(count, seconds):
    """Listings go on for as long as the wait does, whatever the number of machines."""
    print(f"{count} machines that take {seconds:.0f} s to boot and as long to end, Encamp alone")
    (_, up), (_, down) = one_life("encamp", count, transition=seconds, lag=0.5)
    creates = up.pop("RunInstances")
    print(f"  up makes {creates} create calls and {up.total()} others; down makes {down.total()} calls")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency", type=float, default=0.0, help="seconds added to each call")
    parser.add_argument("--boot", type=float, default=30.0, help="seconds to boot in the last part; 0 leaves it out")
    chosen = parser.parse_args()
    if chosen.rounds:
        compare(chosen.count, chosen.rounds, chosen.latency)
    if chosen.boot:
        alone(chosen.count, chosen.boot)
