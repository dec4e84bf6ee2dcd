"""What the benchmarks share: timing whole commands, and mrack as a peer."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ENCAMP = str(Path(sys.executable).with_name("encamp"))
MRACK_VENV = Path(os.environ.get("TESTBED_DIR", "/var/tmp/testbed"), "mrack")

# mrack opens each attempt by sleeping for `random.choice` of a range of seconds. This draws it as 0.
_WITHOUT_SLEEP = """
import random, sys
choice = random.choice
random.choice = lambda among: 0 if isinstance(among, range) else choice(among)
from mrack.run import run
sys.exit(run())
"""
MRACK = [str(MRACK_VENV / "bin" / "python"), "-c", _WITHOUT_SLEEP]


def timed(command, folder, **variables):
    """Wall-clock seconds of a whole command, which must succeed."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return seconds


def spread(samples):
    return f"{statistics.median(samples):6.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def verdict(claim, holds):
    print(f"  {claim}: {'holds' if holds else 'MISSED'}", flush=True)
