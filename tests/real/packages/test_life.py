import os
import shutil
import signal
import subprocess

import pytest

from tests.playbooks.test_packages import play
from tests.support import ROOT, eventually

pytestmark = pytest.mark.real


def test_the_example_works_and_leaves_nothing(lab):
    shutil.copytree(ROOT / "examples" / "package", lab.folder, dirs_exist_ok=True)
    done = subprocess.run(["./run"], cwd=lab.folder, env=lab.environ, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "notes.cover: Monday, shared by desk-1 and desk-2\n" in done.stdout
    assert "Install ran on desk-2 in" in done.stderr
    assert "Uninstall ran on desk-1, desk-2 in" in done.stderr
    assert not lab.leftovers()


def test_a_drivers_package_survives_a_kill_and_a_restart_of_its_container(project, declare, bed, name, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    wait = f"[ STEP != Configure ] || until [ -e {gate} ]; do sleep 0.1; done"
    note = f"{{raw: 'echo STEP >> {log}; {wait}', delegate_to: localhost}}"
    for step in ("Install", "Configure", "Start", "Stop", "Uninstall"):
        project.write(play("raw: test -e /run/.containerenv", note.replace("STEP", step)), f"app/scripts/{step}.yaml")
    project.write(
        "{% set it = encamp_machines.box %}"
        "app ansible_host={{ it.address }} ansible_port={{ it.port }} ansible_user={{ it.user }}"
        " ansible_ssh_private_key_file={{ login_path }}",
        "app/config/inventory",
    )
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", project.folder / "key"], check=True)
    project.environ["KEY"] = (project.folder / "key").read_text().strip()
    declare("""
        machines: {box: {ssh: {key: key}}}
        configure: [{package: app, vars: {login: {type: key, privateKey: "${secret.KEY}"}}}]
    """)

    def key_files():
        return list(project.home.glob("environments/*/run-*/keys/*"))

    with project.start("up", start_new_session=True) as up:
        eventually(lambda: up.poll() is not None or (log.exists() and "Configure" in log.read_text()), 200)
        assert up.poll() is None, up.stderr.read()
        assert [file.stat().st_mode & 0o777 for file in key_files()] == [0o600]
        os.killpg(up.pid, signal.SIGKILL)
    eventually(lambda: not key_files())
    gate.touch()
    for command in ("up", "stop", "start"):
        project.run(command)
    shutil.rmtree(project.folder / "app")
    project.run("down")
    assert log.read_text().split() == [
        "Install",
        "Configure",
        "Configure",
        "Start",
        "Stop",
        "Start",
        "Stop",
        "Uninstall",
    ]
    assert not bed.everything(name)


def test_down_does_not_knock_at_the_address_of_a_machine_that_is_gone(project, declare, bed, name):
    project.write(play("raw: exit 0"), "app/Uninstall.yml")
    declare("machines: {box: {count: 2}}\nconfigure: [package: app]")
    bed.podman("rm", "--force", "--time", "0", project.machines("up")["box-2"]["id"])
    said = project.run("down").stderr
    assert "Uninstall is not run on box-2" in said
    assert "Uninstall ran on box-1 in" in said
    assert not bed.everything(name)


def test_a_play_may_ask_for_mitogen(project, declare):
    tasks = """
    - {command: "sh -c 'cat /proc/$PPID/cmdline'", register: parent}
    - {set_fact: {output__parent: "{{ parent.stdout }}"}}"""
    project.write(
        f"- hosts: all\n  gather_facts: false\n  strategy: mitogen_linear\n  tasks:{tasks}", "app/Install.yml"
    )
    declare('machines: {box: {}}\nconfigure: [package: app]\noutputs: {parent: "${configure.app.outputs.parent}"}')
    assert "mitogen" in project.json("up")["outputs"]["parent"]
