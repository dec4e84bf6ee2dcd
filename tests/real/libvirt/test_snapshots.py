"""Faults and snapshots. Only the first test boots a system."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.real.libvirt.bed import everything, inside, killed, virsh

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

BOOT = "cat /proc/sys/kernel/random/boot_id"
# b sends its uptime to a, again and again, over one connection.
LISTEN = "nohup busybox nc -l -p 7000 -e sh -c 'cat >/dev/shm/heard' </dev/null >/dev/null 2>&1 &"
TALK = "nohup sh -c 'while sleep 0.3; do cat /proc/uptime; done | busybox nc a 7000' </dev/null >/dev/null 2>&1 &"
HEARS = "was=$(wc -l </dev/shm/heard); sleep 2; [ $(wc -l </dev/shm/heard) = $was ] && echo no || echo yes"


def expiries(machine):
    return {
        re.search('"encamp.expires": "([0-9]+)', virsh("dumpxml", machine, *each))[1] for each in ([], ["--inactive"])
    }


def test_guests_come_back_from_faults_as_they_were_saved(project, name):
    project.write(f"""
        name: {name}
        ttl: 1h
        defaults: {{provider: libvirt, image: {os.environ["TESTBED_TINY_IMAGE"]}, user: debian, memory: 256MiB}}
        volumes: {{kept: {{size: 32MiB, retain: true}}}}
        machines:
          a: {{volumes: [{{size: 32MiB, mount: /srv}}]}}
          b: {{volumes: [{{size: 32MiB, mount: /srv}}, {{volume: kept, mount: /opt}}]}}
    """)
    before = project.machines("up")
    a = before["a"]["id"]
    (boot,) = inside(project, "a", f"{BOOT}; echo saved | sudo tee /root/f /srv/f >/dev/null; {LISTEN}")
    inside(project, "b", f"echo saved | sudo tee /root/f /srv/f /opt/f; {TALK}")
    assert inside(project, "a", HEARS) == ["yes"]
    project.run("snapshot", "save")

    project.run("partition", "a", "b")
    assert inside(project, "a", HEARS) == ["no"]
    project.run("reboot", "--hard", "a")
    line = f"sudo busybox ping -c1 -W1 b; echo $?; {BOOT}; echo later | sudo tee /root/f /srv/f >/dev/null; sync"
    *_, ping, new_boot = inside(project, "a", line)
    assert (ping, new_boot != boot) == ("1", True)
    inside(project, "b", "echo later | sudo tee /root/f /srv/f /opt/f")
    saved_expiry = expiries(a)
    project.run("extend", "1h")
    extended = expiries(a)
    project.run("stop", "--hard", "a")
    project.run("pause", "b")
    assert [virsh("domstate", before[each]["id"]).strip() for each in "ab"] == ["shut off", "paused"]

    killed(project, "snapshot restore", "vol-clone", 1)
    after = project.json("status")
    assert after["status"] == "ready"
    assert [each["address"] for each in after["machines"]] == [each["address"] for each in before.values()]

    # a has its memory back. b has booted, as it has a volume that is kept, and has lost nothing that it wrote there.
    started = time.time()
    *facts, clock = inside(project, "a", f"{BOOT}; sudo cat /root/f /srv/f; busybox pidof cat | wc -w; date +%s")
    assert facts == [boot, "saved", "saved", "1"]
    assert started - 10 < int(clock) < time.time() + 10
    line = "sudo cat /root/f /srv/f /opt/f; sudo busybox ping -c1 -W9 a >/dev/null"
    assert inside(project, "b", line) == ["saved", "saved", "later"]
    assert expiries(a) == extended != saved_expiry
    assert a not in virsh("nwfilter-list")

    project.run("partition", "a", "b")
    project.run("down", "--id", after["id"], "--provider", "libvirt", env={"ENCAMP_HOME": str(project.config)})
    assert [each for each in everything(name) if "kept" not in each] == []
    assert not any(each["id"] in virsh("nwfilter-list") for each in after["machines"])


@pytest.fixture
def small_pool(project, name):
    """A pool of 80 MiB. Gives its folder as this process sees it, since only the daemon has the mount."""
    pid = Path(os.environ["TESTBED_LIBVIRT_SOCKET"]).with_name("libvirtd.pid").read_text().strip()
    folder, there = Path(os.environ["TESTBED_LIBVIRT_POOL"], name), ["nsenter", "--target", pid, "--mount"]
    folder.mkdir()
    subprocess.run([*there, "mount", "-t", "tmpfs", "-o", "size=80M", "tmpfs", folder], check=True)
    virsh("pool-create-as", name, "dir", "--target", folder)
    yield Path(f"/proc/{pid}/root{folder}")
    project.clean_up()
    virsh("pool-destroy", name)
    subprocess.run([*there, "umount", folder], check=True)


@pytest.mark.parametrize(("firmware", "words"), [("bios", "make room"), ("uefi", "has room")], ids=["memory", "disks"])
def test_a_full_disk_fails_a_save_and_harms_nothing(project, declare, name, small_pool, firmware, words):
    declare(f"""
        providers: {{libvirt: {{pool: {name}}}}}
        machines: {{a: {{libvirt: {{firmware: {firmware}}}}}}}
    """)
    (machine,) = project.machines("up").values()
    project.run("snapshot", "save")
    files, ballast = sorted(small_pool.iterdir()), small_pool / "ballast"
    free = os.statvfs(small_pool)
    ballast.write_bytes(bytes(free.f_bavail * free.f_frsize - 2**16))

    failed = project.run("snapshot", "save", status=None)

    assert failed.returncode
    assert words in failed.stderr
    assert virsh("domstate", machine["id"]).strip() == "running"
    ballast.unlink()
    assert sorted(small_pool.iterdir()) == files
    project.run("snapshot", "restore")
