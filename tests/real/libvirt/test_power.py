"""A guest that has powered off stays "in shutdown" until QEMU has written its disks and ended."""

import ctypes
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.real.libvirt.bed import virsh
from tests.support import eventually

pytestmark = pytest.mark.real

PTRACE_SEIZE, PTRACE_DETACH = 0x4206, 17

# Leaves a line for each time that the domains are looked at.
_COUNTING = """#!/bin/sh
case "$5" in *"list --state-"*) echo >>looks ;; esac
exec {virsh} "$@"
"""


def ptrace(request, pid, data=0):
    assert ctypes.CDLL(None).ptrace(request, pid, None, ctypes.c_void_p(data)) == 0


@contextmanager
def in_shutdown(machine):
    """Powers the guest off, and keeps from its QEMU the signal that libvirt then ends it with."""
    name = virsh("domname", machine["id"]).strip()
    pid = int(Path(os.environ["TESTBED_LIBVIRT_SOCKET"]).with_name("qemu").joinpath(f"{name}.pid").read_text())

    def is_off():
        subprocess.run(["virsh", "shutdown", name], check=False, capture_output=True)  # unheard until it has booted
        return virsh("domstate", name).strip() == "in shutdown"

    ptrace(PTRACE_SEIZE, pid)
    eventually(is_off)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, pid, signal.SIGTERM)


@pytest.mark.parametrize(
    ("command", "state"), [("stop", "shut off"), ("up", "running"), ("snapshot restore", "running")]
)
def test_a_guest_that_is_still_ending_is_waited_for(project, declare, command, state):
    declare("volumes: {kept: {size: 8MiB, retain: true}}\nmachines: {a: {volumes: [kept]}}")
    (machine,) = project.machines("up").values()
    project.run("snapshot", "save")
    project.write(_COUNTING.format(virsh=shutil.which("virsh")), "bin/virsh").chmod(0o755)
    looks = project.write("", "looks")

    with in_shutdown(machine):
        process = project.start(*command.split(), env={"PATH": f"{project.folder / 'bin'}:{project.environ['PATH']}"})
        eventually(lambda: len(looks.read_text()) >= 7 or process.poll() is not None)
        has_waited = process.poll() is None
    _, said = process.communicate()

    assert (has_waited, process.returncode) == (True, 0), said
    assert virsh("domstate", machine["id"]).strip() == state
