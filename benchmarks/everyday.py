# Needs: isolate
"""Everyday commands on two `local` machines, beside those of the first release, which is taken from git."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import spread, timed, verdict

RELEASE, ROUNDS = "26774c0", 9
COMMANDS = ["status"], ["up"], ["exec", "all", "--", "true"]
LIBRARIES = [sys.executable, "-c", "import asyncio, click, pydantic.main, sqlalchemy.dialects.sqlite, yaml"]


def prepared(folder, source):
    """A function that times a command of the Encamp in `source`, in a state of its own."""
    folder.mkdir()
    (folder / "encamp.yaml").write_text("machines: {box: {provider: local, count: 2}}\n")
    variables = {"PYTHONPATH": str(source), "ENCAMP_HOME": str(folder / "state")}
    return lambda words: timed([sys.executable, "-m", "encamp", *words], folder, **variables)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        subprocess.run(f"git archive {RELEASE} src | tar -xC {top}", shell=True, check=True)
        ours, released = prepared(top / "ours", Path("src").resolve()), prepared(top / "released", top / "src")
        try:
            for words in (["up"], *COMMANDS):  # also writes the bytecode
                ours(words), released(words)
            for words in COMMANDS:
                now, then = zip(*((ours(words), released(words)) for _ in range(ROUNDS)), strict=True)
                print(f"{words[0]}, median (range) of {ROUNDS} rounds")
                print(f"  now     {spread(now)}\n  {RELEASE} {spread(then)}")
                ratio = statistics.median(now) / statistics.median(then)
                verdict(f"{ratio:.2f} times the release (at most 0.5)", ratio <= 0.5)
            print(f"Python and the libraries alone {spread([timed(LIBRARIES, top) for _ in range(ROUNDS)])}")
        finally:
            ours(["down"]), released(["down"])
