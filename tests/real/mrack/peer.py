"""The real mrack, and how its results are held against ours."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.compat.mrack.jobs import OUTPUTS, STATE, stored

# It sleeps for up to a minute before it starts, and for many seconds between looks.
_IMPATIENT = """
import asyncio, random, sys
choice, sleep = random.choice, asyncio.sleep
random.choice = lambda among: 0 if isinstance(among, range) else choice(among)
asyncio.sleep = lambda seconds, *rest: sleep(min(seconds, 1), *rest)
from mrack.run import run
sys.exit(run())
"""


def program(name):
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    assert os.environ.get("TESTBED_MRACK"), "$TESTBED_MRACK is not set: run these with `make test-real`"
    return str(Path(os.environ["TESTBED_MRACK"], "bin", name))


def run(project, *command):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(command, cwd=project.folder, env=project.environ, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def real_mrack(project, *arguments):
    return run(project, program("python"), "-c", _IMPATIENT, *arguments)


def add_key(project):
    """As `key` and `key.pub`: the one that the namespace's sshd lets in."""
    for ending in ("", ".pub"):
        shutil.copy(os.environ["TESTBED_SSH_KEY"] + ending, project.folder / f"key{ending}")


def results(project):
    """The text of each output, and the state, with ids and addresses made the same for any run."""
    hosts = stored(project.folder)
    aliases = {}
    for name, host in hosts.items():
        if host["provider"] != "static":
            aliases[host["host_id"]] = f"ID-OF-{name}"
            aliases |= {address: f"ADDRESS-{number}-OF-{name}" for number, address in enumerate(host["ip_addrs"])}
            # The rest of `rawdata` is the cloud's own record.
            host["rawdata"] = host["rawdata"]["mrack_req"]
            host["rawdata"].get("security_group_ids", []).sort()

    def same(text):
        return re.sub(r"(J:)?[\w.-]+", lambda word: aliases.get(word[0], word[0]), text)

    written = {name: same((project.folder / name).read_text()) for name in OUTPUTS}
    return {**written, STATE: json.loads(same(json.dumps(hosts)))}


def theirs_and_ours(project, *arguments):
    """Leaves both sets of hosts up: mrack's in theirs.json, and ours in the usual state file."""
    real_mrack(project, "up", *arguments)
    theirs = results(project)
    (project.folder / STATE).rename(project.folder / "theirs.json")
    for name in OUTPUTS:
        (project.folder / name).unlink()
    project.run("mrack", "up", *arguments)
    return theirs, results(project)
