"""The command line, the real `bkr` and the real mrack, on one stand-in for the server."""

import json
import os
import signal
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest

from encamp.providers.beaker import requirements
from tests.compat.mrack.jobs import lay_out, metadata_of, stored
from tests.real.mrack import peer

pytestmark = pytest.mark.real

EVERYTHING = """
    ttl: 2h
    providers: {lab: {type: beaker}}
    defaults: {ssh: {key: key}}
    machines:
      plain: {image: Fedora-42, user: debian, beaker: {force: big.lab.test}}
      full:
        image: CentOS-Stream-9%
        cpus: 4
        memory: 8GiB
        beaker:
          variant: BaseOS
          distro_requires: [tag = RC-0.1]
          host_requires:
            - cpu/flag = vmx
            - disk/size >= 100 GB
            - key_value/HVM = 1
            - device/driver like e1000%
            - <or><pool value="a"/><not><hostname op="like" value="%.old.test"/></not></or>
          whiteboard: Crème & <tags>
          group: qe
          priority: High
          retention_tag: active
          product: cpe:/o:example
          ks_meta: no_autopart
          kernel_options: inst.text
          kernel_options_post: nosmt
          ks_append: "%post\\necho ']]>'\\n%end"
          authorized_keys: ["ssh-ed25519 AAAA it's {mine}"]
          ignore_panic: true
          tasks: [{name: mine, fetch: "https://example.test/t.tgz#a", params: {N: 1}}]
"""


def bkr(project, *arguments):
    return peer.run(project, peer.program("bkr"), *arguments)


def test_bkr_takes_encamps_jobs_and_encamp_sees_what_bkr_does(project, hub):
    project.write(EVERYTHING)
    machines = project.machines("up")
    plain, full = (hub.job(machines[name]["id"]) for name in ("plain", "full"))
    assert machines["full"]["address"] == full.system
    assert {*json.loads(bkr(project, "job-list", "--mine", "--whiteboard", "encamp.id="))} == {plain.id, full.id}
    assert 'status="Reserved"' in bkr(project, "job-results", full.id)

    # No installer runs, so the kickstart's script is run by hand, on the namespace's throw-away sshd.
    for job, user in ((plain, "debian"), (full, "root")):
        script = job.recipe.findall("ks_appends/ks_append")[-1].text.removeprefix("%post").removesuffix("%end\n")
        shown = f"cd ~{user}/.ssh; stat -c '%U %a' authorized_keys; cat authorized_keys"
        said = project.run("exec", "full", "--", "sh", "-c", f"{script}{shown}").stdout
        assert f"{user} 600" in said
        assert (project.folder / "key.pub").read_text().split()[1] in said
    assert "ssh-ed25519 AAAA it's {mine}\n" in said

    again = project.write(full.xml.replace("encamp.", "other."), "job.xml")
    assert bkr(project, "job-submit", again) == "Submitted: ['J:3']\n"
    bkr(project, "job-modify", "J:3", "--whiteboard", "by hand")
    bkr(project, "job-cancel", plain.id)
    assert project.machines("up")["plain"]["id"] == "J:4"
    project.run("down")
    assert [job.whiteboard for job in hub.held] == ["by hand"]


def test_the_names_of_conditions_are_those_of_the_clients_schema():
    [path] = Path(os.environ["TESTBED_MRACK"]).glob("lib/*/site-packages/bkr/common/schema/beaker-job.rng")
    schema = ElementTree.parse(path)
    for group, names in requirements.NAMES.items():
        choices = schema.findall(f"{{*}}define[@name='{group.removesuffix('Requires')}req']/{{*}}choice/{{*}}element")
        assert {each.get("name") for each in choices} == {*names.split(), "and", "or", "not"}


def kill_at(project, hooks, method, *command, then=lambda: None):
    arrived, dead = threading.Event(), threading.Event()
    hooks[method] = lambda: (arrived.set(), dead.wait(), then())
    process = project.start(*command, start_new_session=True)
    assert arrived.wait(60)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    dead.set()


def test_a_kill_in_each_changing_call_leaves_no_twin_and_no_reservation(project, hub):
    file = "ttl: 1h\nmachines: {box: {provider: beaker, image: Fedora-42, ready: none}}\n"
    project.write(file)
    for method in ("jobs.upload", "recipes.extend", "jobs.patch"):
        kill_at(project, hub.after, method, "up")
    project.run("up")
    kill_at(project, hub.after, "recipes.extend", "extend", "2h")
    project.run("up")
    [job] = hub.jobs
    assert job.seconds_left == pytest.approx(3.25 * 3600, abs=300)
    for method in ("taskactions.stop", "jobs.patch"):
        kill_at(project, hub.after, method, "down")
    project.run("down")
    assert (job.status, "encamp." in job.whiteboard) == ("Completed", False)

    # Beaker stores this one only after `down` has looked for it and found nothing.
    project.write(file + "providers: {beaker: {listing_lag: 60s}}")
    looked = threading.Event()
    kill_at(project, hub.before, "jobs.upload", "up", then=looked.wait)
    hub.before["jobs.filter"] = lambda: hub.before.update({"jobs.filter": looked.set})
    project.run("down")
    assert (len(hub.jobs), hub.held) == (2, [])


CONFIG = {
    "ssh_key_filename": "key",
    "resolve_host": False,
    "python": {"default": "/usr/bin/python3"},
    "users": {"default": "cloud-user"},
    "beaker": {
        "distros": {"fedora": "Fedora-4%", "c9s": "CentOS-Stream-9%"},
        "distro_variants": {"default": "Server", "CentOS-Stream-9%": "BaseOS"},
        "distro_tags": {"CentOS-Stream-9%": ["RC-0.1"]},
        "kickstart_metadata": {"default": "", "c9s": "harness='restraint'"},
        "hostRequires": {"db": {"_force": "big.lab.test"}},
        "ks_append": {"c9s": ["echo one", "echo two"]},
        "pubkey": "key.pub",
        "reserve_duration": 7200,
        "timeout": 5,
    },
}
OWN = {
    "hostRequires": {
        "and": [
            {"system": {"memory": {"_op": ">=", "_value": 2048}}},
            {"or": [{"cpu_count": {"_op": "<", "_value": 8}}, {"key_value": {"_key": "HVM", "_value": 1}}]},
        ],
    },
    "beaker_job_owner": "bob",
    "beaker_job_group": "qe",
    "priority": "Low",
    "whiteboard": "nightly",
    "kernel_options_post": "nosmt",
    "watchdog": {"panic": "ignore"},
    "ks_append": {"pre-install": "echo pre", "script": "reboot", "post-install": "%post --nochroot\nls\n%end"},
    "tasks": [{"name": "/a", "role": "SERVERS", "params": ["A=b=c"], "fetch_url": "https://example.test/a.tgz"}],
}


def what_it_asks(job):
    """Without Encamp's labels and each tool's own script for the keys, and in an order that does not matter."""

    def plain(element):
        return element.tag, sorted(element.attrib.items()), sorted(map(plain, element))

    kickstart = "\n".join(each.text for each in job.recipe.iter("ks_append"))
    recipe = {name: value for name, value in job.recipe.attrib.items() if value and name != "whiteboard"}
    parts = sorted(plain(each) for each in job.recipe if each.tag not in ("ks_appends", "repos", "partitions"))
    sets = job.top.find("recipeSet").attrib
    return job.top.attrib, job.whiteboard.partition(" [")[0], sets, recipe, parts, kickstart.rpartition("%post")[0]


def test_the_same_files_give_mracks_jobs_and_outputs_and_destroy_takes_both(project, hub):
    hosts = ({"name": "a", "os": "fedora", "beaker": OWN}, {"name": "b", "os": "c9s", "group": "db"})
    lay_out(project.folder, CONFIG, metadata_of("beaker", *hosts))
    theirs, ours = peer.theirs_and_ours(project)
    for state in (theirs, ours):
        for host in state[".mrackdb.json"].values():
            for key in ("ks_append", "pubkey", "pubkeys"):
                host["rawdata"].pop(key, None)
    assert ours == theirs
    for name, host in stored(project.folder).items():
        mracks = hub.job(stored(project.folder, "theirs.json")[name]["host_id"])
        assert what_it_asks(hub.job(host["host_id"])) == what_it_asks(mracks)

    project.run("mrack", "-d", "theirs.json", "destroy")
    assert [job.id for job in hub.held] == ["J:3", "J:4"]
    project.run("mrack", "destroy", env={"ENCAMP_HOME": str(project.home / "elsewhere")})
    assert hub.held == []
