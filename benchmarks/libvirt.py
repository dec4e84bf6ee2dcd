# Needs: libvirt
"""Two `tiny` guests up to a login and down again: Encamp, a bare script and vagrant-libvirt, taking turns.

Each contender has the image in libvirt beforehand.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measuring import ENCAMP, spread, timed, verdict

GUEST = str(Path(__file__).parent.parent / "testbed" / "libvirt.d" / "guest")
BARE_UP = 'for name in bench-a bench-b; do "$0" up $name tiny; done; "$0" wait bench-a; "$0" wait bench-b'
BARE_DOWN = 'for name in bench-a bench-b; do "$0" down $name & done; wait'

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


def compare(rounds, with_vagrant):
    commands = {"bare": (["bash", "-ec", BARE_UP, GUEST], ["bash", "-c", BARE_DOWN, GUEST])}
    commands["encamp"] = ([ENCAMP, "up"], [ENCAMP, "down"])
    if with_vagrant:
        commands["vagrant"] = (["vagrant", "up", "--provider", "libvirt"], ["vagrant", "destroy", "-f"])
    names = list(commands)
    ups, downs, loads = ({name: [] for name in names} for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        homes = {"ENCAMP_HOME": f"{folder}/state", "VAGRANT_HOME": f"{folder}/vagrant"}
        os.environ.update(homes, VAGRANT_CHECKPOINT_DISABLE="1")
        lay_out_for_encamp(folder)
        if with_vagrant:
            lay_out_for_vagrant(folder)
        for number in range(rounds):
            # Each round starts with another tool, so that none always meets the warmer machine.
            for name in names[number % len(names) :] + names[: number % len(names)]:
                try:
                    ups[name].append(timed(commands[name][0], folder))
                    loads[name].append(os.getloadavg()[0])
                finally:
                    downs[name].append(timed(commands[name][1], folder))
                print(
                    f"{name}: {ups[name][-1]:.1f} s and {downs[name][-1]:.1f} s at load {loads[name][-1]:.0f}",
                    flush=True,
                )
    print(f"2 tiny guests, median (range) of {rounds} rounds")
    for name in names:
        load = statistics.median(loads[name])
        print(f"  {name:8} up {spread(ups[name])}   down {spread(downs[name])}   load {load:.1f}")
    up, down = ({name: statistics.median(times[name]) for name in names} for times in (ups, downs))
    ratio = up["encamp"] / up["bare"]
    verdict(f"up is {ratio:.2f} times the bare script's (at most 1.1)", ratio <= 1.1)
    for command, times in (("up", up), ("down", down)) if with_vagrant else ():
        ratio = times["encamp"] / times["vagrant"]
        verdict(f"{command} is {ratio:.2f} times Vagrant's (less than 1)", ratio < 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    if not shutil.which("vagrant"):
        print("Vagrant is left out: install Debian's vagrant and vagrant-libvirt")
    compare(parser.parse_args().rounds, bool(shutil.which("vagrant")))
