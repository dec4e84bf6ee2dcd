# Needs: isolate
"""On a real sshd: commands beside fresh `ssh`, a sync beside plain rsync, and `exec` on long lines."""

import statistics
import tempfile
import time
from pathlib import Path

import encamp
from benchmarks.measuring import ENCAMP, spread, timed, verdict

CALLS, FILES, ROUNDS = 100, 10_000, 7
FILE = """
machines:
  box:
    provider: static
    address: 10.0.0.1
    user: root
    ssh: {key: "${env.TESTBED_SSH_KEY}"}
    sync: [{from: tree, to: tree}]
"""


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def commands(env, folder):
    box = env.machines["box"]
    ours = seconds(lambda: [box.run("true") for _ in range(CALLS)])
    fresh = sum(timed(["ssh", "-F", "ssh_config", "box", "true"], folder) for _ in range(CALLS))
    print(f"{CALLS} commands\n  machine.run {ours:6.2f} s\n  fresh ssh   {fresh:6.2f} s")
    verdict(f"{fresh / ours:.1f} times as fast (at least 5)", fresh / ours >= 5)


def sync(env, folder):
    rsync = ["rsync", "--archive", "--delete", "--rsh", "ssh -F ssh_config", "tree/", "box:plain"]
    timed(rsync, folder)
    ours, plain = [], []
    for number in range(ROUNDS):
        (folder / "tree/0/0.py").write_text(text := "#" * number)
        ours.append(seconds(env.sync))
        plain.append(timed(rsync, folder))
        assert env.machines["box"].run("cat tree/0/0.py plain/0/0.py").stdout == 2 * text
    print(f"one file changed of {FILES:,}, median (range) of {ROUNDS} rounds")
    print(f"  env.sync {spread(ours)}\n  rsync    {spread(plain)}")
    ratio = statistics.median(ours) / statistics.median(plain)
    verdict(f"{ratio:.2f} times rsync (at most 1.5)", ratio <= 1.5)


def long_lines(env, folder):
    def line_of(megabytes):
        line = f"head -c {megabytes}000000 /dev/zero | tr '\\0' x"
        return timed(
            [ENCAMP, "exec", "-e", env.name, "all", "--", "sh", "-c", line], folder, ENCAMP_HOME=str(folder / "state")
        )

    short, long = line_of(20), line_of(80)
    print(f"exec of one line\n  20 MB {short:6.2f} s\n  80 MB {long:6.2f} s")
    verdict(f"{long / short:.1f} times as long for 4 times the bytes (at most 4)", long / short <= 4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(FILES):
            file = folder / "tree" / str(number // 100) / f"{number % 100}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"NUMBER = {number}\n" * 50)
        (folder / "tree/.gitignore").write_text("__pycache__/\n*.pyc\n.venv/\nbuild/\ndist/\n*.egg-info/\n.coverage\n")
        (folder / "encamp.yaml").write_text(FILE)
        with encamp.up(folder, home=folder / "state") as env:
            (folder / "ssh_config").write_text(env.output("ssh-config"))
            for measure in commands, sync, long_lines:
                measure(env, folder)
