# Needs: libvirt
"""Two `tiny` guests up to a login, saved, restored and down again: Encamp, a bare script and vagrant-libvirt in turn.

Each contender has the image in libvirt beforehand.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import encamp
from benchmarks.measuring import ENCAMP, spread, timed, verdict

GUEST = str(Path(__file__).parent.parent / "testbed" / "libvirt.d" / "guest")
BARE_UP = 'for name in bench-a bench-b; do "$0" up $name tiny; done; "$0" wait bench-a; "$0" wait bench-b'
BARE_DOWN = 'for name in bench-a bench-b; do "$0" down $name & done; wait'
# As Encamp does: both at one instant, and back to a login that sets the clock. A bare `wait` would hide a failure.
BOTH = 'both() { "$@" bench-a & a=$!; "$@" bench-b & wait $!; wait $a; }; '
BARE_SAVE = (
    BOTH
    + """save() { virsh -q snapshot-create-as $1 one; }
both virsh -q suspend; both save; both virsh -q resume"""
)
BARE_RESTORE = (
    BOTH
    + """back() { virsh -q snapshot-revert $1 one --running; "$0" ssh $1 sudo date -s @$(date +%s); }
both virsh -q destroy; both back"""
)
BARE_FORGET = BOTH + "forget() { virsh -q snapshot-delete $1 one; }; both forget"

# It is spared all that Encamp is not asked for either: shared folders, a new key, and a network of its own.
VAGRANTFILE = """
Vagrant.configure("2") do |config|
  config.vm.box = "tiny"
  config.vm.guest = :debian
  config.vm.boot_timeout = 900
  config.vm.synced_folder ".", "/vagrant", disabled: true
  config.vm.allow_fstab_modification = false
  config.nfs.functional = false
  config.ssh.username = "debian"
  config.ssh.insert_key = false
  config.ssh.private_key_path = ENV["TESTBED_SSH_KEY"]
  config.vm.provider :libvirt do |it|
    it.uri = it.system_uri = ENV["LIBVIRT_DEFAULT_URI"]
    it.driver = "qemu"
    it.cpu_mode = "custom"
    it.cpu_model = "qemu64"
    it.qemuargs value: "-cpu"
    it.qemuargs value: "max,la57=off" # as the others have; the last -cpu counts
    it.memory = 256
    it.graphics_type = "none"
    it.management_network_name = "default"
    it.management_network_address = "192.168.122.0/24"
    it.management_network_keep = true
    it.random model: "random"
    seed = "#{ENV["TESTBED_LIBVIRT_POOL"]}/vagrant-seed.iso"
    it.qemuargs value: "-drive"
    it.qemuargs value: "file=#{seed},format=raw,readonly=on,if=none,id=seed"
    it.qemuargs value: "-device"
    it.qemuargs value: "virtio-blk-pci,drive=seed,addr=0x10"
  end
  %w[a b].each { |name| config.vm.define name }
end
"""


def lay_out_for_encamp(folder):
    guest = {"provider": "libvirt", "image": os.environ["TESTBED_TINY_IMAGE"], "user": "debian", "memory": "256MiB"}
    for name, more in (("encamp", {"count": 2}), ("shelve", {"ready": "none"})):
        file = {"name": f"bench-{name}", "machines": {"node": {**guest, **more}}}
        (folder / f"{name}.yaml").write_text(json.dumps(file))
    timed([ENCAMP, "run", "-f", "shelve.yaml", "--", "true"], folder)


def lay_out_for_vagrant(folder):
    pool, image = Path(os.environ["TESTBED_LIBVIRT_POOL"]), os.environ["TESTBED_TINY_IMAGE"]
    box = folder / "vagrant" / "boxes" / "tiny" / "0" / "libvirt"
    box.mkdir(parents=True)
    (box / "box.img").symlink_to(image)
    (box / "metadata.json").write_text(json.dumps({"provider": "libvirt", "format": "qcow2", "virtual_size": 2}))
    (folder / "Vagrantfile").write_text(VAGRANTFILE)
    (folder / "meta-data").write_text("local-hostname: guest\n")
    shutil.copy(f"{os.environ['TESTBED_SSH_KEY']}.pub", folder / "user-data")
    seed = ["genisoimage", "-quiet", "-V", "cidata", "-J", "-r", "-o", pool / "vagrant-seed.iso"]
    subprocess.run([*seed, "meta-data", "user-data"], cwd=folder, check=True)
    # Under the name that vagrant-libvirt would upload it as.
    shutil.copy(image, pool / f"tiny_vagrant_box_image_0_{int(Path(image).stat().st_mtime)}_box.img")
    subprocess.run(["virsh", "-q", "pool-refresh", "default"], check=True)


def commands_of(name):
    """Up, save, restore, delete the snapshot, and down."""
    if name == "bare":
        return [["bash", "-ec", each, GUEST] for each in (BARE_UP, BARE_SAVE, BARE_RESTORE, BARE_FORGET, BARE_DOWN)]
    if name == "encamp":
        snapshot = [[ENCAMP, "snapshot", verb] for verb in ("save", "restore", "delete")]
        return [[ENCAMP, "up"], *snapshot, [ENCAMP, "down"]]
    snapshot = [["vagrant", "snapshot", *verb, "one"] for verb in (["save"], ["restore", "--no-provision"], ["delete"])]
    return [["vagrant", "up", "--provider", "libvirt"], *snapshot, ["vagrant", "destroy", "-f"]]


def one_round(name, folder, times):
    up, save, restore, forget, down = commands_of(name)
    try:
        times["up"][name].append(timed(up, folder))
        times["save"][name].append(timed(save, folder))
        times["restore"][name].append(timed(restore, folder))
        timed(forget, folder)
        if name == "encamp":  # as a test suite does it, with no process to start
            environment = encamp.attach("bench-encamp")
            for work, call in (("save", environment.snapshot), ("restore", environment.restore)):
                start = time.perf_counter()
                call()
                times[work]["python"].append(time.perf_counter() - start)
            environment.delete_snapshot()
    finally:
        times["down"][name].append(timed(down, folder))
    took = ", ".join(f"{work} {each[name][-1]:.1f} s" for work, each in times.items())
    print(f"{name}: {took} at load {os.getloadavg()[0]:.0f}", flush=True)


def measure(rounds, names):
    """The seconds of each round, by work and by contender."""
    times = {work: defaultdict(list) for work in ("up", "save", "restore", "down")}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        homes = {"ENCAMP_HOME": f"{folder}/state", "VAGRANT_HOME": f"{folder}/vagrant"}
        os.environ.update(homes, VAGRANT_CHECKPOINT_DISABLE="1")
        lay_out_for_encamp(folder)
        if "vagrant" in names:
            lay_out_for_vagrant(folder)
        for number in range(rounds):
            # Each round starts with another tool, so that none always meets the warmer machine.
            for name in names[number % len(names) :] + names[: number % len(names)]:
                one_round(name, folder, times)
    return times


def show(times, *works):
    """Prints the times, and returns their medians by work and by contender."""
    for name in times[works[0]]:
        print(f"  {name:8}", *(f"{work} {spread(times[work][name])}" for work in works), sep="   ")
    return [{name: statistics.median(each) for name, each in times[work].items()} for work in works]


def judge_up_and_down(times):
    up, down = show(times, "up", "down")
    ratio = up["encamp"] / up["bare"]
    verdict(f"up is {ratio:.2f} times the bare script's (at most 1.1)", ratio <= 1.1)
    for command, medians in (("up", up), ("down", down)) if "vagrant" in up else ():
        ratio = medians["encamp"] / medians["vagrant"]
        verdict(f"{command} is {ratio:.2f} times Vagrant's (less than 1)", ratio < 1)


def judge_snapshots(times):
    save, restore = show(times, "save", "restore")
    for name, how in (("python", "from Python"), ("encamp", "as commands")):
        ratio = (save[name] + restore[name]) / (save["bare"] + restore["bare"])
        verdict(f"save and restore {how} are {ratio:.2f} times the bare script's (at most 1.2)", ratio <= 1.2)
    for command, medians in (("save", save), ("restore", restore)) if "vagrant" in save else ():
        ratio = medians["encamp"] / medians["vagrant"]
        verdict(f"{command} is {ratio:.2f} times Vagrant's (less than 1)", ratio < 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="default: 3")
    parser.add_argument("--snapshots", action="store_true", help="only save and restore, by default for one round")
    arguments = parser.parse_args()
    rounds = arguments.rounds or (1 if arguments.snapshots else 3)
    if not shutil.which("vagrant"):
        print("Vagrant is left out: install Debian's vagrant and vagrant-libvirt")
    measured = measure(rounds, ["bare", "encamp", *(["vagrant"] if shutil.which("vagrant") else [])])
    print(f"2 tiny guests, median (range) of {rounds} rounds")
    if not arguments.snapshots:
        judge_up_and_down(measured)
    judge_snapshots(measured)
