"""The real tmt, on Podman."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.real.frameworks import environments
from tests.real.podman.bed import SSHD
from tests.real.tmt.plans import REBOOTING, WITH_RSYNC, write_plan
from tests.support import eventually

pytestmark = pytest.mark.real

GUEST = {"how": "encamp", "provider": "podman", "image": SSHD, "machine": WITH_RSYNC}
NEVER_READY = {**GUEST, "machine": {"ready": {"command": "false"}}}
REACHING = """
set -e
. "$TMT_TOPOLOGY_BASH"
server=${TMT_GUESTS[server.hostname]}
if [ "${TMT_GUEST[name]}" = server ]; then
    ip -o address show scope global | grep -F " $server/"
    exit
fi
head -c 7 </dev/tcp/$server/22 | grep SSH-2.0
"""


def started(tmt, bed, *arguments):
    """Gives a run whose container is there, and its environment's name."""
    run = tmt.start("run", *arguments)
    name = next(line.split()[-1] for line in run.stdout if "environment: tmt-" in line)
    eventually(lambda: bed.containers(name))
    return run, name


def test_a_multihost_plan_goes_on_from_one_process_to_the_next(project, tmt, bed, tmp_path):
    hardware = {"memory": ">= 300 MiB", "cpu": {"processors": 1}, "tpm": {"version": "2.0"}}
    # A login on loopback, as with a rootless Podman, is no address for the other guest.
    server = {**GUEST, "name": "server", "machine": {**WITH_RSYNC, "podman": {"publish_ssh": True}}}
    write_plan(project, [server, {**GUEST, "name": "client", "hardware": hardware}], REACHING + REBOOTING)

    said = tmt("run", "--until", "provision")
    assert "'tpm.version: == 2.0' of client is passed over" in said
    assert "not valid" not in said
    ((name, environment),) = environments(project).items()
    client = next(each["id"] for each in environment["machines"] if each["name"] == "client")
    limits = json.loads(bed.podman("inspect", client))[0]["HostConfig"]
    assert (limits["Memory"], limits["CpuQuota"] / limits["CpuPeriod"]) == (300 * 2**20, 1)

    # `prepare` would install apt-file, which takes a network.
    assert "2 tests passed" in tmt("run", "--last", "--since", "execute")
    assert bed.everything(name) == []
    for guest in ("server", "client"):
        (console,) = tmp_path.glob(f"run-*/plan/provision/{guest}/logs/console.txt")
        assert "Server listening" in console.read_text()


def test_a_hard_reboot_and_clean(project, tmt, bed):
    write_plan(project, GUEST)
    tmt("run", "provision")
    ((name, environment),) = environments(project).items()
    since = ("inspect", "--format", "{{.State.Running}} {{.State.StartedAt}}", environment["machines"][0]["id"])
    before = bed.podman(*since)

    tmt("run", "--last", "reboot", "--hard")
    assert bed.podman(*since).startswith("true")
    assert bed.podman(*since) != before

    tmt("clean", "guests")
    assert bed.everything(name) == []


def test_what_a_kill_during_provisioning_leaves_is_for_gc_or_for_the_run_when_it_goes_on(project, tmt, bed):
    def killed(*arguments):
        run, name = started(tmt, bed, *arguments)
        os.killpg(run.pid, signal.SIGKILL)
        run.communicate()
        assert bed.containers(name)
        return name

    write_plan(project, {**NEVER_READY, "ttl": "4s"})
    expiring = killed()

    write_plan(project, NEVER_READY)
    first, second = killed("provision"), killed("--last")
    assert bed.everything(first) == []
    tmt("run", "--last", "cleanup")
    assert bed.everything(second) == []

    eventually(lambda: project.json("gc", "--yes")["garbage"])
    assert bed.everything(expiring) == []


def test_sigterm_during_provisioning_leaves_nothing(project, tmt, bed, tmp_path):
    write_plan(project, NEVER_READY)
    run, name = started(tmt, bed)
    # tmt misses a signal that lands on any thread but its first, so it is sent again until tmt answers.
    while "Interrupt requested" not in next(tmp_path.glob("run-*/log.txt")).read_text():
        run.terminate()
        with suppress(subprocess.TimeoutExpired):
            run.wait(10)
    assert "Traceback" not in run.communicate(timeout=60)[0]
    assert bed.everything(name) == []


def test_this_computer_is_a_guest_only_for_those_who_feel_safe(project, tmt):
    write_plan(project, {"how": "encamp", "provider": "local"})
    assert "--feeling-safe" in tmt("run", "provision", status=2)
    assert environments(project) == {}
