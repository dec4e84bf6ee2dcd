# Needs: frameworks molecule-plugins podman
"""`molecule create` and `destroy` for five containers: this driver and molecule-plugins' for Podman, in turns."""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.measuring import spread, timed, verdict
from tests.real.frameworks import install_wheel, program

COUNT = 5
# The other driver starts no sshd and waits for no login, so `connection: exec` is the closer match.
DRIVERS = {
    "podman": ("podman", {"pre_build_image": True}),
    "encamp, ssh": ("molecule-encamp", {"provider": "podman"}),
    "encamp, exec": ("molecule-encamp", {"provider": "podman", "connection": "exec", "command": "catatonit -P"}),
}


def lay_out(folder, driver, keys):
    image = os.environ["TESTBED_SSHD_IMAGE"]
    platforms = [{"name": f"bench-{os.getpid()}-{number}", "image": image, **keys} for number in range(COUNT)]
    file = folder / "molecule" / "default" / "molecule.yml"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"driver": {"name": driver}, "platforms": platforms}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, names, molecule = parser.parse_args().rounds, list(DRIVERS), program("molecule")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    creates, destroys = {name: [] for name in names}, {name: [] for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        base, plugins = Path(scratch), os.environ["TESTBED_MOLECULE_PLUGINS"]
        variables = {
            "PATH": f"{molecule.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{install_wheel(base)}{os.pathsep}{plugins}",
            "ANSIBLE_COLLECTIONS_PATH": plugins,
            "ANSIBLE_HOME": str(base / "ansible"),
            "ENCAMP_HOME": str(base / "state"),
        }
        folders = {name: base / f"role{number}" for number, name in enumerate(names)}
        for name in names:
            lay_out(folders[name], *DRIVERS[name])
        for number in range(1 + rounds):  # the first compiles Python, and does not count
            for name in names[number % len(names) :] + names[: number % len(names)]:
                try:
                    creates[name].append(timed([molecule, "create"], folders[name], **variables))
                finally:
                    destroys[name].append(timed([molecule, "destroy"], folders[name], **variables))
    print(f"{COUNT} containers, median (range) of {rounds} rounds")
    both = {}
    for name in names:
        both[name] = statistics.median(map(sum, zip(creates[name][1:], destroys[name][1:], strict=True)))
        print(f"  {name:14}create {spread(creates[name][1:])}   destroy {spread(destroys[name][1:])}")
    for name in names[1:]:
        ratio = both["podman"] / both[name]
        verdict(f"{name} is twice as fast ({ratio:.2f} times)", ratio >= 2)


if __name__ == "__main__":
    main()
