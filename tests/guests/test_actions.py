"""When Encamp goes into a guest, and in what order. tests/real/libvirt shows what the scripts do there."""

import dataclasses

import pytest

from encamp.errors import InputError, OperationError, PermanentError
from encamp.guests import scripts
from encamp.playbooks.step_actor import PlaybookActor
from encamp.service.commands.power import Start, Stop
from encamp.service.commands.scale import Scale
from encamp.testing import _memory
from tests.engine.lab import Lab

MOUNTED = """
    volumes: {data: {size: 1GiB, retain: true}, logs: {size: 1GiB}}
    machines:
      db: {ready: login, volumes: [{volume: logs, mount: /srv/logs}, {volume: data, mount: /srv/}]}
"""
GROUP = "machines: {db: {ready: login, domain: lab.test}, web: {ready: login, count: 1}}"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """`lab.ran` has each script or step with its machine and arguments, and `lab.attached` what was there then."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    lab = Lab(tmp_path)
    lab.traits, lab.ran, lab.attached, lab.refusing = {"boots_a_guest": True}, [], [], set()
    plain = _memory._observed

    def observed(thing, phase):
        found = plain(thing, phase)
        disk = thing.key.rpartition("-")[2]
        devices = {"devices": {disk: f"/dev/{disk}"}} if thing.kind == "attachment" else {}
        return dataclasses.replace(found, outputs=found.outputs | devices)

    async def run(context, machine, script, *arguments):
        if script in lab.refusing:
            raise PermanentError("sudo: a password is required")
        lab.ran.append((machine.key.partition(".")[2], script, *arguments))
        lab.attached.append({key for key in lab.things() if key.startswith("attachments.")})
        return arguments[-1]

    async def play(actor):
        lab.ran.append((*actor.record.spec["hosts"], "step"))
        return {"outputs": {"word": "yes"}}

    async def probe(checker, record):
        return record.facts["address"]

    monkeypatch.setattr(_memory, "_observed", observed)
    monkeypatch.setattr(scripts, "run", run)
    monkeypatch.setattr(PlaybookActor, "perform", play)
    monkeypatch.setattr("encamp.service.logins.LoginChecker.probe", probe)
    monkeypatch.setattr("encamp.service.logins.LoginChecker.loading", None)
    (tmp_path / "site.yml").write_text("- hosts: all\n")
    yield lab
    lab.close()


def taken(lab, script):
    ran, lab.ran[:] = [(machine, *rest) for machine, name, *rest in lab.ran if name == script], []
    return ran


def test_an_outer_path_is_mounted_first_and_steps_come_after_mounts_and_names(lab):
    lab.up(MOUNTED + "    configure: [{playbook: site.yml}]")

    assert lab.ran[-1] == ("db", "step")
    assert "names.sh" in [each[1] for each in lab.ran]
    assert taken(lab, "mount.sh") == [("db", "/srv", "/dev/data"), ("db", "/srv/logs", "/dev/logs")]


def test_a_second_up_does_not_log_in(lab):
    lab.up(MOUNTED)
    lab.ran.clear()

    assert lab.plan().changes == []
    lab.up()
    assert lab.ran == []


@pytest.mark.parametrize("how", ["removed", "replaced"])
def test_a_volume_is_unmounted_before_it_is_pulled_out(lab, how):
    lab.up(MOUNTED)
    lab.ran.clear()
    lab.attached.clear()

    if how == "removed":
        lab.up(MOUNTED.replace("{volume: logs, mount: /srv/logs}, ", ""))
    else:
        lab.up(replace=["logs"])

    assert lab.ran[0] == ("db", "unmount.sh", "/srv/logs", "/dev/logs")
    assert "attachments.db-logs" in lab.attached[0]
    assert taken(lab, "mount.sh") == ([] if how == "removed" else [("db", "/srv/logs", "/dev/logs")])


def test_a_new_path_moves_the_mount_and_down_flushes_only_what_is_retained(lab):
    lab.up(MOUNTED)
    lab.ran.clear()

    lab.up(MOUNTED.replace("/srv/logs", "/var/log/app"))
    assert [each[1:3] for each in lab.ran] == [("unmount.sh", "/srv/logs"), ("mount.sh", "/var/log/app")]
    lab.ran.clear()
    lab.down()
    assert lab.ran == [("db", "unmount.sh", "/srv", "/dev/data")]


def test_a_failed_mount_fails_up_and_failed_names_only_warn_and_are_tried_again(lab):
    lab.refusing = {"mount.sh", "names.sh"}
    with pytest.raises(OperationError, match="cannot mount data at /srv: sudo: a password is required"):
        lab.up(MOUNTED)

    assert lab.up(GROUP).status == "ready"
    assert "cannot write /etc/hosts on db, web-1: sudo" in lab.warnings()
    lab.refusing = set()
    lab.up()
    assert len(taken(lab, "names.sh")) == 2


def test_names_follow_the_group_and_reach_a_stopped_machine_when_it_starts(lab):
    addresses = {machine.name: machine.address for machine in lab.up(GROUP).machines}
    lines = f"{addresses['web-1']} web-1 # encamp\n{addresses['db']} db.lab.test db # encamp"
    assert ("web-1", "web-1", lines) in taken(lab, "names.sh")

    lab.execute(Stop(["db"]))
    lab.execute(Scale({"web": 2}))
    given = taken(lab, "names.sh")
    assert [(machine, "web-2" in lines, "db.lab.test" in lines) for machine, _, lines in given] == [
        ("web-1", True, True),
        ("web-2", True, True),
    ]
    lab.execute(Start())
    assert [(machine, name, "web-2" in lines) for machine, name, lines in taken(lab, "names.sh")] == [
        ("db", "db.lab.test", True)
    ]


def test_a_machine_that_needs_a_steps_output_makes_no_cycle_with_the_names(lab):
    lab.up("""
        machines:
          first: {ready: login}
          second: {ready: login, environment: {WORD: "${configure.one.outputs.word}"}}
          apart: {ready: login, resolve_names: false}
        configure:
          - {name: one, playbook: site.yml, hosts: first}
          - {name: two, playbook: site.yml, hosts: second}
    """)

    order = [each[:2] for each in lab.ran]
    assert order == [("first", "step"), ("first", "names.sh"), ("second", "names.sh"), ("second", "step")]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("volumes: [{volume: data, mount: srv}]", "absolute path"),
        ("volumes: [{volume: data, mount: /srv/..}]", "absolute path"),
        ("volumes: [{volume: data, mount: /my files}]", "no spaces"),
        ("volumes: [{volume: data, mount: /srv}, {size: 1GiB, mount: /srv/}]", "same `mount`"),
        ("volumes: [{size: 1GiB, boot: true, mount: /srv}]", "mounted at / already"),
        ("volumes: [{volume: data, mount: /srv}], os: windows", "Linux machine"),
        ("volumes: [{volume: data, mount: /srv}], fallback: [{volumes: [data]}]", "cannot change what is mounted"),
    ],
)
def test_a_mount_that_cannot_work_is_bad_input(lab, settings, words):
    with pytest.raises(InputError, match=words):
        lab.plan(f"volumes: {{data: {{}}}}\nmachines: {{db: {{ready: login, {settings}}}}}")
