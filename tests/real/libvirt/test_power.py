"""A guest that has powered off stays "in shutdown" until QEMU has written its disks and ended."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.real.libvirt.bed import virsh, wrap_virsh
from tests.support import eventually

pytestmark = pytest.mark.real

PTRACE_SEIZE, PTRACE_DETACH = 0x4206, 17

_NOTING = """#!/bin/sh
echo "$5" >>calls
exec {virsh} "$@"
"""

FILE = "volumes: {kept: {size: %s, retain: true}}\nmachines: {a: {volumes: [kept]}}"


def ptrace(request, pid, data=0):
    assert ctypes.CDLL(None).ptrace(request, pid, None, ctypes.c_void_p(data)) == 0


@contextmanager
def in_shutdown(machine):
    """Powers the guest off, and keeps from its QEMU the signal that libvirt then ends it with."""
    name = virsh("domname", machine["id"]).strip()
    pid = int(Path(os.environ["TESTBED_LIBVIRT_SOCKET"]).with_name("qemu").joinpath(f"{name}.pid").read_text())

    def is_held():
        # It hears nothing until it has booted, and a press that meets the signal gets no answer.
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(["virsh", "shutdown", name], check=False, capture_output=True, timeout=5)
        time.sleep(0.5)
        return os.waitpid(pid, os.WNOHANG)[0]

    ptrace(PTRACE_SEIZE, pid)
    try:
        eventually(is_held)
    except BaseException:
        os.kill(pid, signal.SIGKILL)  # it can be let go only once it is held
        os.waitpid(pid, 0)
        raise
    try:
        assert virsh("domstate", name).strip() == "in shutdown"
        yield
    finally:
        ptrace(PTRACE_DETACH, pid, signal.SIGTERM)


def run_in_shutdown(project, machine, command, call, times):
    """Runs a command that has to succeed. QEMU ends once the command has begun that call so many times."""
    env = wrap_virsh(project, _NOTING)
    calls = project.write("", "calls")
    with in_shutdown(machine):
        process = project.start(*command.split(), env=env)
        eventually(lambda: calls.read_text().count(call) >= times or process.poll() is not None)
        has_waited = process.poll() is None
    _, said = process.communicate()
    assert (has_waited, process.returncode) == (True, 0), said


@pytest.mark.parametrize(
    ("command", "state"), [("stop", "shut off"), ("up", "running"), ("snapshot restore", "running")]
)
def test_a_guest_that_is_still_ending_is_waited_for(project, declare, command, state):
    declare(FILE % "8MiB")
    (machine,) = project.machines("up").values()
    project.run("snapshot", "save")

    run_in_shutdown(project, machine, command, "list --state-paused", 7)

    assert virsh("domstate", machine["id"]).strip() == state


def test_the_volume_of_a_guest_that_is_still_ending_grows(project, declare):
    declare(FILE % "8MiB")
    (machine,) = project.machines("up").values()
    declare(FILE % "16MiB")

    run_in_shutdown(project, machine, "up", "blockresize", 1)

    assert "16777216" in virsh("domblkinfo", machine["id"], "vdc")


def test_the_volume_of_a_guest_that_is_still_ending_is_detached(project, declare):
    declare(FILE % "8MiB")
    (machine,) = project.machines("up").values()
    declare("volumes: {kept: {provider: libvirt, size: 8MiB, retain: true}}\nmachines: {a: {}}")

    run_in_shutdown(project, machine, "up", "detach-disk", 2)  # from the definition, and then from the guest

    assert "vdc" not in virsh("domblklist", machine["id"])
