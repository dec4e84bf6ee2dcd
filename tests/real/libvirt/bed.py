"""The libvirt bed as `virsh` shows it, and an image that takes no time to boot."""

import os
import shutil
import signal
import subprocess

POOL = "encamp"

# A boot sector that only waits for the power button, and then powers off. The ports are ACPI's on QEMU's `pc`.
_WAITING = bytes.fromhex(
    "ba0206 b80001 ef"  # mov dx, PM1_ENABLE; mov ax, POWER_BUTTON; out dx, ax
    "fb f4"  # again: sti; hlt
    "ba0006 ed f6c401 74f5"  # mov dx, PM1_STATUS; in ax, dx; test ax, POWER_BUTTON; jz again
    "ba0406 b80020 ef ebec"  # mov dx, PM1_CONTROL; mov ax, SLEEP; out dx, ax; jmp again
)

_KILLING = """#!/bin/sh
last=${{5##*; }} # of those that share a connection
if [ "${{last%% *}}" = {call} ] || [ "${{5%% *}}" = {call} ]; then
    echo >>{count}
    if [ "$(wc -l <{count})" = {number} ]; then
        cat >{count}.input
        kill -9 $PPID
        exec {virsh} "$@" <{count}.input >/dev/null
    fi
fi
exec {virsh} "$@"
"""


def write_stub(path):
    raw = path.with_suffix(".raw")
    raw.write_bytes((_WAITING.ljust(510, b"\0") + b"\x55\xaa").ljust(2**20, b"\0"))
    subprocess.run(["qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, path], check=True)
    return path


def virsh(*words):
    uri = os.environ["LIBVIRT_DEFAULT_URI"]
    return subprocess.run(["virsh", "-q", "-c", uri, *words], check=True, capture_output=True, text=True).stdout


def inside(project, machine, line):
    return project.run("exec", machine, "--", line).stdout.splitlines()


def wrap_virsh(project, script, **values):
    """The environment in which a command finds this script as its `virsh`. The real one is `{virsh}` there."""
    project.write(script.format(virsh=shutil.which("virsh"), **values), "bin/virsh").chmod(0o755)
    return {"PATH": f"{project.folder / 'bin'}:{project.environ['PATH']}"}


def killed(project, command, call, number):
    """`kill -9` as the command sends that call to libvirt. The call goes on without its caller."""
    env = wrap_virsh(project, _KILLING, call=call, number=number, count=project.folder / "count")
    project.run(*command.split(), status=-signal.SIGKILL, env=env)


def everything(name):
    """All that the environment `name` has on the host. Its files are read from the disk, not from libvirt's list."""
    found = [f"domain {each}" for each in virsh("list", "--all", "--name").split()]
    found += [f"network {each}" for each in virsh("net-list", "--all", "--name").split()]
    secrets = "".join(f"secret-dumpxml {line.split()[0]}; " for line in virsh("secret-list").splitlines())
    # In one call, which goes on if another test's secret has gone meanwhile.
    found += [f"secret {each.strip()}" for each in virsh(f"{secrets}hostname").splitlines()]
    state = os.path.dirname(os.environ["TESTBED_LIBVIRT_POOL"])  # noqa: PTH120
    found += [f"file {file}" for _, _, files in os.walk(f"{state}/lib") for file in files]
    return sorted(each for each in found if name in each)
