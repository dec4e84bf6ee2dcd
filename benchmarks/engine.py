# Needs:
"""The engine alone, on an instant provider: CPU time and peak memory of `up` and `down`. Exits 1 on a missed target."""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL, LARGE = 1_000, 10_000


def file_of(resources):
    """A quarter each are volumes and attachments; the rest are machines on one network."""
    disks = resources // 4
    lines = ["name: bench", "defaults: {provider: memory, ready: none, networks: [net]}", "networks: {net: {}}"]
    lines += ["volumes:", *(f"  data-{index}: {{}}" for index in range(1, disks + 1))]
    lines += ["machines:", f"  db: {{count: {disks}, volumes: ['data-${{index}}']}}"]
    return "\n".join([*lines, f"  web: {{count: {resources - 3 * disks - 1}}}"])


async def measure(resources, folder):
    from encamp.cli import collect_seldom
    from encamp.service.service import Service, UpOptions
    from encamp.testing._cloud import MemoryCloud
    from encamp.testing._memory import provider_for

    os.environ["XDG_CONFIG_HOME"] = str(folder)
    collect_seldom()
    folder.mkdir(exist_ok=True)
    (folder / "encamp.yaml").write_text(file_of(resources))
    cloud = MemoryCloud()
    service = Service(folder / "state", None, {"memory": provider_for(main=cloud)})
    started = time.process_time()
    await service.up(folder, UpOptions())
    up = time.process_time() - started
    assert len(cloud.alive()) == resources
    await service.down("bench")
    down = time.process_time() - started - up
    assert not cloud.alive()
    await service.aclose()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"up": up, "down": down, "peak": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=int, help="measure this many resources in this process, and print JSON")
    if only := parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(8, Path(folder, "first")))  # which imports the rest. `everyday` times Python's start
            print(json.dumps(asyncio.run(measure(only, Path(folder, "timed")))))
        return 0
    print("resources  up (CPU s)  down (CPU s)  peak (MiB)")
    seconds = {}
    for size in (SMALL, LARGE):
        found = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.engine", "--only", str(size)]))
        print(f"{size:9}{found['up']:12.2f}{found['down']:14.2f}{found['peak']:12.0f}", flush=True)
        seconds[size] = found["up"] + found["down"]
    targets = [
        ("CPU-seconds for 1,000, up and down", seconds[SMALL], 5),
        ("times that for 10,000", seconds[LARGE] / seconds[SMALL], 12),
        ("MiB for 10,000, the cloud included", found["peak"], 300),
    ]
    for what, value, most in targets:
        print(f"{value:6.1f} {what} (at most {most}): {'met' if value <= most else 'MISSED'}")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
