# Needs: mrack
"""`encamp --help` beside `mrack --help`."""

import statistics
import tempfile

from benchmarks.measuring import ENCAMP, MRACK_VENV, spread, timed, verdict

ROUNDS = 9

if __name__ == "__main__":
    samples = {ENCAMP: [], str(MRACK_VENV / "bin" / "mrack"): []}
    with tempfile.TemporaryDirectory() as folder:  # mrack writes a log where it runs
        for _ in range(ROUNDS):
            for program, times in samples.items():
                times.append(timed([program, "--help"], folder))
    ours, theirs = samples.values()
    print(f"--help, median (range) of {ROUNDS} rounds\n  encamp {spread(ours)}\n  mrack  {spread(theirs)}")
    ratio = statistics.median(theirs) / statistics.median(ours)
    verdict(f"{ratio:.1f} times faster (at least 15)", ratio >= 15)
