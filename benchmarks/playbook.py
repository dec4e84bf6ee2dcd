# Needs: podman
"""A 20-task playbook on containers: as a package's step, also with Mitogen, and by `ansible-playbook`, taking turns."""

import argparse
import json
import resource
import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import ENCAMP, spread, timed

PLAYBOOK = str(Path(ENCAMP).with_name("ansible-playbook"))


def tasks():
    for number in range(4):
        place = f"/tmp/bench-{number}"
        yield {"file": {"path": place, "state": "directory"}}
        yield {"copy": {"dest": f"{place}/name", "content": "{{ inventory_hostname }}"}}
        yield {"lineinfile": {"path": f"{place}/name", "line": "one more"}}
        yield {"stat": {"path": f"{place}/name"}}
        yield {"command": f"rm -r {place}"}  # so that every run has the same work to do


def cpu_seconds():
    """Of the commands that have ended, which leaves out what ran in the containers."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def compare(folder, count, rounds):
    machine = {"provider": "podman", "image": "localhost/testbed-sshd", "count": count}
    (folder / "encamp.yaml").write_text(
        json.dumps({"name": "bench-playbook", "machines": {"node": machine}, "configure": [{"package": "app"}]})
    )
    (folder / "app").mkdir()
    (folder / "app" / "Work.yml").write_text(json.dumps([{"hosts": "all", "tasks": list(tasks())}]))
    (folder / "defaults.cfg").touch()  # so that neither reads this machine's own settings
    variables = {"ENCAMP_HOME": str(folder / "state"), "ANSIBLE_CONFIG": str(folder / "defaults.cfg")}
    variables["LC_ALL"] = "C.UTF-8"
    commands = {
        "encamp": ([ENCAMP, "do", "Work"], {}),
        "encamp, Mitogen": ([ENCAMP, "do", "Work"], {"ANSIBLE_STRATEGY": "mitogen_linear"}),
        "ansible-playbook": ([PLAYBOOK, "-i", "hosts.yaml", "app/Work.yml"], {}),
    }
    seconds, cpu = {name: [] for name in commands}, {name: [] for name in commands}
    try:
        timed(["sh", "-c", '"$0" up >hosts.yaml', ENCAMP], folder, **variables)
        for number in range(rounds):
            for name, (command, settings) in sorted(commands.items(), reverse=bool(number % 2)):
                # Each run opens its own connections, as each of Encamp's does.
                sockets = {"ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder / f"sockets-{number}")}
                before = cpu_seconds()
                seconds[name].append(timed(command, folder, **variables, **sockets, **settings))
                cpu[name].append(cpu_seconds() - before)
    finally:
        timed([ENCAMP, "down"], folder, **variables)
    print(f"20 tasks on {count} containers, median (range) of {rounds} rounds")
    for name, samples in seconds.items():
        print(f"  {name:17} {spread(samples)}, with {statistics.median(cpu[name]):.0f} s of CPU outside the containers")
    ratio = statistics.median(seconds["ansible-playbook"]) / statistics.median(seconds["encamp"])
    print(f"  Encamp is {ratio:.2f} times as fast as ansible-playbook with its defaults")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), chosen.count, chosen.rounds)
