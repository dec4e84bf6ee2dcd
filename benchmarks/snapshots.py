# Needs: podman
"""Systemd containers restored, made from a built image and claimed as a spare, each beside its baseline."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import asyncssh

import encamp
from benchmarks import bare_podman
from benchmarks.measuring import ENCAMP, spread, timed, verdict
from benchmarks.playbook import tasks

STEPS = [{"playbook": "work.yml"}]
MOST_BYTES_FOR_A_RESTORE = 16 * 1024  # what the state's log and Podman's database may grow by


def lay_out(top, name, count, image=None, **sections):
    folder = top / name
    folder.mkdir()
    machine = {"provider": "podman", "image": image or os.environ["TESTBED_SYSTEMD_IMAGE"], "count": count}
    (folder / "encamp.yaml").write_text(
        json.dumps({"name": f"bench-{name}", "machines": {"node": machine}, **sections})
    )
    (folder / "work.yml").write_text(json.dumps([{"hosts": "all", "tasks": list(tasks())}]))
    return folder


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(title, rounds, contenders):
    """Each contender's median. They take turns, and each round starts with another."""
    samples = {name: [] for name in contenders}
    for number in range(rounds):
        for name in sorted(contenders, reverse=bool(number % 2)):
            samples[name].append(contenders[name]())
    print(f"{title}, median (range) of {rounds} rounds")
    for name, seconds in samples.items():
        print(f"  {name:22} {spread(seconds)}")
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def up_and_down(folder):
    """The seconds of the `up`."""
    try:
        return timed([ENCAMP, "up"], folder)
    finally:
        timed([ENCAMP, "down"], folder)


@contextmanager
def saved(folder):
    with encamp.up(folder) as environment:
        environment.snapshot()
        yield environment


class Restorer:
    """The floor: commits the containers of bare_podman.py, and makes them again with only the calls and the logins."""

    def __init__(self, key):
        self.key, self.bodies = key, []
        self.login = asyncssh.SSHClientConnectionOptions(
            username="root", client_keys=[key], known_hosts=None, agent_path=None, config=None
        )

    async def call(self, method, path, **content):
        return await bare_podman.call(self.session, method, path, **content)

    async def save(self, count):
        self.session = aiohttp.ClientSession(connector=aiohttp.UnixConnector(os.environ["TESTBED_PODMAN_SOCKET"]))
        await bare_podman.up(self.session, count, self.key)
        for name in (f"{bare_podman.NAME}-{number}" for number in range(count)):
            at = (await self.call("GET", f"/containers/{name}/json"))["NetworkSettings"]["Networks"][bare_podman.NAME]
            image = (await self.call("POST", f"/commit?container={name}&pause=true"))["Id"]
            networks = {bare_podman.NAME: {"static_ips": [at["IPAddress"]], "static_mac": at["MacAddress"]}}
            self.bodies.append(
                {"name": name, "image": image, "systemd": "true", "netns": {"nsmode": "bridge"}, "Networks": networks}
            )

    async def restore(self):
        async with asyncio.timeout(600):
            await asyncio.gather(*map(self.restore_one, self.bodies))

    async def restore_one(self, body):
        await self.call("DELETE", f"/containers/{body['name']}?force=true&timeout=0")
        await self.call("POST", "/containers/create", json=body)
        await self.call("POST", f"/containers/{body['name']}/start")
        address = body["Networks"][bare_podman.NAME]["static_ips"][0]
        while True:
            try:
                async with asyncssh.connect(address, options=self.login, config=None) as connection:
                    return await connection.run("exit 0", check=True)
            except (OSError, asyncssh.Error):
                await asyncio.sleep(0.1)

    async def remove(self):
        async with self.session:
            await bare_podman.down(self.session)
            for body in self.bodies:
                await self.call("DELETE", f"/images/{body['image']}")


@contextmanager
def bare_restore(top, count):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", top / "key"], check=True)
    with asyncio.Runner() as runner:
        restorer = Restorer(str(top / "key"))
        try:
            runner.run(restorer.save(count))
            yield lambda: runner.run(restorer.restore())
        finally:
            runner.run(restorer.remove())


def restores(top, rounds):
    cold = lay_out(top, "cold", 3, configure=STEPS)
    with (
        saved(lay_out(top, "three", 3, configure=STEPS)) as three,
        saved(lay_out(top, "ten", 10)) as ten,
        bare_restore(top, 3) as bare,
    ):
        contenders = {
            "bare script, 3": lambda: seconds_of(bare),
            "restore 3": lambda: seconds_of(three.restore),
            "restore 10": lambda: seconds_of(ten.restore),
            "up 3 with a playbook": lambda: up_and_down(cold),
        }
        took = compare("Back to a login, from Python", rounds, contenders)
    ratio = took["restore 3"] / took["bare script, 3"]
    verdict(f"restoring 3 takes {ratio:.2f} times the bare script's (at most 1.2)", ratio <= 1.2)
    ratio = took["up 3 with a playbook"] / took["restore 3"]
    verdict(f"it is {ratio:.1f} times as fast as up with the playbook (at least 8)", ratio >= 8)
    ratio = took["restore 10"] / took["restore 3"]
    verdict(f"restoring 10 takes {ratio:.2f} times as long (at most 3.5)", ratio <= 3.5)


def images(top, rounds):
    image = {"provider": "podman", "from": os.environ["TESTBED_SYSTEMD_IMAGE"], "configure": STEPS}
    built, plain = lay_out(top, "built", 3, "${images.bench.id}", images={"bench": image}), lay_out(top, "plain", 3)
    up_and_down(built)
    try:
        contenders = {"from a built image": lambda: up_and_down(built), "with no steps": lambda: up_and_down(plain)}
        took = compare("up of 3", rounds, contenders)
    finally:
        timed([ENCAMP, "image", "delete", "bench"], built)
    ratio = took["from a built image"] / took["with no steps"]
    verdict(f"from the image it takes {ratio:.2f} times as long (at most 1.15)", ratio <= 1.15)


def until_its_command_starts(folder):
    start = time.time()
    timed([ENCAMP, "run", "--", "sh", "-c", "date +%s.%N >started"], folder)
    return float((folder / "started").read_text()) - start


def spares(top, rounds):
    spared, cold = lay_out(top, "spared", 3, configure=STEPS, spares=1), lay_out(top, "unspared", 3, configure=STEPS)

    def claimed():
        seconds = until_its_command_starts(spared)
        timed([ENCAMP, "spares", "--fill"], spared)  # so that the refill slows nothing that is measured
        return seconds

    try:
        timed([ENCAMP, "spares", "--fill"], spared)
        contenders = {"with a spare": claimed, "without": lambda: until_its_command_starts(cold)}
        took = compare("run on 3 with a playbook, until its command starts", rounds, contenders)
    finally:
        timed([ENCAMP, "spares", "--drain"], spared)
    ratio = took["without"] / took["with a spare"]
    verdict(f"a spare is {ratio:.1f} times as fast (at least 20)", ratio >= 20)


def disk_use(top, count):
    storage = subprocess.check_output(["podman", "info", "--format", "{{.Store.GraphRoot}}"], text=True).strip()

    def used():
        said = subprocess.run(["du", "-sxB1", storage, top / "state"], capture_output=True, text=True).stdout
        return sum(int(line.split()[0]) for line in said.splitlines())

    def spoil_and_restore():
        for machine in environment.machines.values():
            machine.run("head -c 1M /dev/urandom | tee /junk-$$ >/mnt/data/junk-$$")
        environment.restore()

    machines = {"node": {"provider": "podman", "image": os.environ["TESTBED_SSHD_IMAGE"], "volumes": ["data"]}}
    with saved(lay_out(top, "disk", 1, machines=machines, volumes={"data": {"provider": "podman"}})) as environment:
        spoil_and_restore()
        before = used()
        for _ in range(count):
            spoil_and_restore()
        grown = used() - before
    print(f"{count} restores of a container with a volume, each after 2 MiB were written")
    is_flat = grown <= max(count * MOST_BYTES_FOR_A_RESTORE, 2**20)
    verdict(f"Podman's storage and the state grow by {grown / 2**20:+.2f} MiB (flat: 1 MiB, or 16 KiB each)", is_flat)


if __name__ == "__main__":
    parts = {"restores": restores, "images": images, "spares": spares, "disk": disk_use}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--restores", type=int, default=200, help="how many the disk use is measured over")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        settings = Path(scratch, "ansible.cfg")  # so that no playbook reads this machine's own
        settings.touch()
        os.environ.update(ENCAMP_HOME=f"{scratch}/state", ANSIBLE_CONFIG=str(settings), LC_ALL="C.UTF-8")
        for part in chosen.only:
            parts[part](Path(scratch), chosen.restores if part == "disk" else chosen.rounds)
