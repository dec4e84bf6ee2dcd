import json
import os
import secrets
import shutil
import signal

import pytest

from tests.compat.mrack.jobs import OUTPUTS, STATE, inventory, lay_out, metadata_of, stored
from tests.real.mrack.peer import real_mrack, run, theirs_and_ours
from tests.real.podman.bed import SSHD, SYSTEMD, Bed
from tests.support import ROOT, eventually, read_until

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def bed(project):
    socket = os.environ["TESTBED_PODMAN_SOCKET"]
    assert os.environ["CONTAINER_HOST"] == f"unix://{socket}", "these tests use no Podman but the bed's"
    # Environments are named after their folder, and the bed is shared.
    project.folder = project.folder.rename(project.folder.with_name(f"t{secrets.token_hex(4)}"))
    return Bed(socket)


def config(project, image=SSHD, **settings):
    podman = {"images": {"default": image}, "pubkey": "key.pub", "default_network": project.folder.name}
    return {"python": {"default": "/usr/bin/python3"}, "podman": {**podman, "podman_options": {}, **settings}}


def ours_in(bed, project):
    return bed.everything(f"mrack-{project.folder.name}")


def ansible(project, command):
    return run(project, "ansible", "-i", OUTPUTS[0], "all", "--one-line", "-m", "shell", "-a", command)


def test_files_are_mracks_but_for_a_host_that_ansible_can_reach(project, bed):
    project.write("from outside", "shared/note")
    project.write(
        json.dumps(
            {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["syncfs"], "action": "SCMP_ACT_ERRNO"}]}
        ),
        "seccomp.json",
    )
    options = {
        "--cap-add": ["NET_ADMIN", "SYS_CHROOT", "AUDIT_WRITE"],
        "--security-opt": f"seccomp={project.folder}/seccomp.json",
        "--tmpfs": ["/scratch"],
        "-v": [f"{project.folder}/shared:/shared:ro"],
        "--shm-size": "32m",
        "--add-host": "printer:192.0.2.9",
        "-e": "MODE=test",
    }
    settings = config(project, SYSTEMD, podman_options=options, extra_commands=["echo ${HOME} >> /marker"])
    lay_out(project.folder, {**settings, "ssh_key_filename": "key", "resolve_host": False}, metadata_of("podman", "a"))

    theirs, ours = theirs_and_ours(project)
    for_podman = "      ansible_podman_host: ID-OF-a.lab.test\n"
    theirs[OUTPUTS[0]] = theirs[OUTPUTS[0]].replace(
        "host: ID-OF-a.lab.test\n", f"host: ADDRESS-0-OF-a.lab.test\n{for_podman}"
    )
    assert ours == theirs

    look = (
        "hostname; cat /marker /shared/note; echo $MODE; grep -h printer /etc/hosts; grep CapBnd /proc/1/status; "
        "grep -E ' /(shared|scratch) ' /proc/mounts | cut -d, -f1 | sort; df --output=size /dev/shm"
    )
    mracks, encamps = (stored(project.folder, name)["a.lab.test"]["host_id"] for name in ("theirs.json", STATE))
    assert bed.podman("exec", encamps, "sh", "-c", look) == bed.podman("exec", mracks, "sh", "-c", look)
    assert "(stdout) refused by the profile" in ansible(project, "sync -f /scratch || echo refused by the profile")

    project.run("mrack", "-d", "theirs.json", "destroy")
    assert mracks not in bed.podman("ps", "--all", "--quiet", "--no-trunc")
    assert not bed.everything(project.folder.name)
    real_mrack(project, "destroy")  # the way back is open too
    assert not bed.containers(f"mrack-{project.folder.name}")
    project.run("mrack", "destroy")
    assert not ours_in(bed, project)


def test_a_kill_leaks_nothing_and_up_can_be_repeated(project, bed):
    # The command waits for a file, so each kill comes while it runs.
    project.write("", "gate/closed")
    gated = {
        "podman_options": {"-v": "./gate:/gate"},
        "extra_commands": ["until [ -e /gate/open ]; do sleep 0.1; done", "touch /done"],
    }
    lay_out(project.folder, config(project, **gated), metadata_of("podman", "a"))

    def ended_by(number):
        with project.start("mrack", "up") as process:
            read_until(process, "a.lab.test")
            eventually(
                lambda: [each for each in bed.containers(f"mrack-{project.folder.name}") if each["State"] == "running"]
            )
            process.send_signal(number)
            process.communicate()
        return process.returncode

    assert ended_by(signal.SIGKILL) == -signal.SIGKILL
    assert not (project.folder / STATE).exists()
    project.run("mrack", "destroy")
    assert not ours_in(bed, project)

    assert ended_by(signal.SIGINT) == 1
    project.write("", "gate/open")
    project.run("mrack", "up")
    first = stored(project.folder)["a.lab.test"]["host_id"]
    assert bed.podman("exec", first, "ls", "/done")

    lay_out(project.folder, config(project, **gated), metadata_of("podman", "b"))
    project.run("mrack", "up")
    assert stored(project.folder)["a.lab.test"]["host_id"] == first
    assert {each["Id"] for each in bed.containers(f"mrack-{project.folder.name}")} == {
        entry["host_id"] for entry in stored(project.folder).values()
    }

    lay_out(project.folder, config(project, SYSTEMD, **gated), metadata_of("podman", "a"))
    assert "run `destroy` first" in project.run("mrack", "up", status=1).stderr
    lay_out(project.folder, config(project, extra_commands=["echo no disk; exit 3"]), metadata_of("podman", "c"))
    assert "exited with 3: no disk" in project.run("mrack", "up", status=1).stderr
    assert len(bed.containers(f"mrack-{project.folder.name}")) == len(stored(project.folder)) == 2

    # As in a later CI job, which is handed the state file and nothing else.
    shutil.rmtree(project.home)
    project.run("mrack", "destroy")
    assert not ours_in(bed, project)
    assert {entry["status"] for entry in stored(project.folder).values()} == {"deleted"}


def test_ansible_reaches_a_rootless_container_with_no_key_of_the_users(project):
    project.environ["CONTAINER_HOST"] = f"unix://{os.environ['TESTBED_ROOTLESS_SOCKET']}"
    (project.folder / "key").unlink()
    lay_out(project.folder, config(project), metadata_of("podman", "a"))
    project.run("mrack", "up")
    assert inventory(project.folder)["hosts"]["a.lab.test"]["ansible_host"] == "127.0.0.1"
    assert (project.folder / "key.pub").read_text().split()[1] in ansible(project, "cat .ssh/authorized_keys")


def test_the_example_runs_through_a_link_and_once_converted(project, bed):
    shutil.copytree(ROOT / "examples" / "mrack", project.folder, dirs_exist_ok=True)
    provisioning = project.folder / "provisioning-config.yaml"
    provisioning.write_text(provisioning.read_text().replace("localhost/encamp-example", SSHD))
    said = run(project, "./run")
    assert said.count("server.demo.test | CHANGED | rc=0 | (stdout) server.demo.test") == 2
    assert not ours_in(bed, project) + bed.everything(project.folder.name)
