import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import encamp
from encamp.ssh import keys
from tests.api.lab import ONE_MACHINE, is_gone, lab  # noqa: F401
from tests.support import eventually

# ruff: noqa: F811 (the imported fixture)

DAEMON = "import os, signal; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), flush=True); os.closerange(0, 3); signal.pause()"  # noqa: E501


def client(env, program, /, *arguments, **options):
    words = [program, "-F", env.status().files["ssh-config"], *arguments]
    return subprocess.run(words, capture_output=True, text=True, **{"input": "", **options})


def daemons(machine):
    return [int(machine.run([*prefix, sys.executable, "-c", DAEMON]).stdout) for prefix in ([], ["env", "-i"])]


def test_it_is_a_whole_ssh_server_on_loopback_for_its_key_alone(lab):
    with lab.up(ONE_MACHINE) as env:
        box, (endpoint,) = env.machines["box"], lab.processes()
        listening = [each.laddr for each in endpoint.net_connections() if each.status == psutil.CONN_LISTEN]
        assert listening == [("127.0.0.1", box.port)]
        stranger = lab.write(keys.generate()[0], "stranger")
        stranger.chmod(0o600)
        unchecked = ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oIdentitiesOnly=yes"]
        words = [
            "ssh",
            "-F/dev/null",
            *unchecked,
            "-oBatchMode=yes",
            f"-p{box.port}",
            "-i",
            stranger,
            box.address,
            "id",
        ]
        assert "Permission denied (publickey)" in subprocess.run(words, capture_output=True, text=True).stderr

        typed = client(env, "ssh", "-tt", "box", input="tty; exit 5\n", env={**os.environ, "TERM": "xterm"})
        assert (typed.returncode, "/dev/" in typed.stdout) == (5, True)
        assert client(env, "ssh", "-tt", "box", "seq 20000").stdout.split()[-1] == "20000"
        assert client(env, "ssh", "-tt", "box", "tty", env={**os.environ, "TERM": ""}).stdout.startswith("/dev/")

        large = os.urandom(2**22).hex()
        assert box.run("cat", stdin=large).stdout == large
        assert box.run("exit 0", stdin=large).ok
        assert box.run("kill -9 $$", check=False).status == 137

        lab.write(large, "tree/a file")
        box.put(lab.folder / "tree", "there it is")
        box.get("there it is/a file", lab.folder / "back")
        assert (lab.folder / "back").read_text() == large
        assert client(env, "scp", "-O", lab.folder / "back", "box:old").returncode == 0
        box.run("scp old copy-of-old && cmp old copy-of-old")  # a command like any other
        assert "old" in client(env, "sftp", "-b-", "box", input="ls\n").stdout
        assert (lab.folders()[0] / "endpoint.log").read_text() == ""


def test_stop_and_down_end_every_process_and_stop_keeps_the_files(lab):
    with lab.up(ONE_MACHINE) as env:
        env.machines["box"].run("mkdir locked && touch locked/kept && chmod 500 locked")
        started = daemons(env.machines["box"])
        assert not any(map(is_gone, started))
        env.stop()
        assert all(map(is_gone, started))
        assert not lab.processes()
        env.start()
        env.machines["box"].run("test -e locked/kept")
        started = daemons(env.machines["box"])
    assert all(map(is_gone, started))
    assert not lab.leftovers()


@pytest.mark.parametrize("lost", ["endpoint", "folder", "home"])
def test_damage_shows_in_status_and_up_mends_it(lab, lost):
    with lab.up(ONE_MACHINE) as env:
        (endpoint,), (folder,) = lab.processes(), lab.folders()
        if lost == "endpoint":
            endpoint.kill()
            eventually(lambda: is_gone(endpoint.pid))
        else:
            shutil.rmtree(folder if lost == "folder" else folder / "home")
        assert env.status().status == "degraded"
        mended = lab.up()
        mended.machines["box"].run("touch file ~/file")
        assert mended.status().status == "ready"
        # A machine that lost its files is a new one, so its playbooks run again.
        assert (mended.machines["box"].id == env.machines["box"].id) == (lost == "endpoint")
    eventually(lambda: not lab.leftovers())


def test_down_by_id_needs_no_state_and_spares_other_environments(lab, tmp_path):
    with lab.up(ONE_MACHINE, name="doomed") as doomed, lab.up(name="spared") as spared:
        started = daemons(doomed.machines["box"])
        lab.run("down", "--id", doomed.id, "--provider", "local", env={"ENCAMP_HOME": str(tmp_path / "empty")})
        assert all(map(is_gone, started))
        assert [folder.name for folder in lab.folders()] == [spared.machines["box"].id]
        assert spared.machines["box"].run("true").ok


def test_escalation_is_refused_unless_the_file_allows_it(lab):
    machines = "machines: {box: {provider: local}, free: {provider: local, local: {allow_sudo: true}}}\n"
    with lab.up(machines) as env:
        with pytest.raises(encamp.CommandError, match=r"sudo is refused.*allow_sudo: true"):
            env.machines["box"].run("sudo true")
        assert str(lab.home) not in env.machines["free"].run("command -v sudo", check=False).stdout
        if sys.platform == "linux":
            flag = "grep NoNewPrivs /proc/self/status"
            assert env.machines["box"].run(flag).stdout == "NoNewPrivs:\t1\n"
            assert env.machines["free"].run(flag).stdout in Path("/proc/self/status").read_text()
        lab.write("- {hosts: box, gather_facts: false, become: true, tasks: [ping: {}]}", "site.yml")
        with pytest.raises(encamp.OperationError, match=r"sudo is refused.*allow_sudo: true"):
            lab.up(machines + "configure: [playbook: site.yml]")
