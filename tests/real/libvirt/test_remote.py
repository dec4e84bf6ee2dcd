"""The bed's libvirt as a remote host, behind an sshd on loopback."""

import html
import os
import re
import shutil
import subprocess

import pytest

from tests.providers.support import closed_port
from tests.real.libvirt.bed import everything, inside
from tests.support import eventually

pytestmark = pytest.mark.real


@pytest.fixture
def sshd_log(project, tmp_path):
    """Makes `lab` a host of the user's SSH configuration, on which `qemu:///system` is the bed's."""
    key, log, port = tmp_path / "key", tmp_path / "sshd.log", closed_port()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        f"AuthenticationMethods publickey\nPidFile none\nLogLevel DEBUG\nSetEnv HOME={tmp_path}\n"
    )
    (tmp_path / "known_hosts").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    (tmp_path / "ssh_config").write_text(
        f"Host lab\nHostName 127.0.0.1\nPort {port}\nIdentityFile {key}\nUserKnownHostsFile {tmp_path}/known_hosts\n"
        f"ControlMaster auto\nControlPath {tmp_path}/c\nControlPersist 5\n"  # as the manual advises
    )
    # OpenSSH finds the configuration by the account and not by $HOME, so a wrapper names it.
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"\n')
    (tmp_path / "ssh").chmod(0o700)
    project.environ["PATH"] = f"{tmp_path}{os.pathsep}{project.environ['PATH']}"
    serve = (
        "mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd /run/libvirt && "
        'ln -s "$0" /run/libvirt/libvirt-sock && exec /usr/sbin/sshd -D -f "$1/sshd_config" -E "$1/sshd.log"'
    )
    with subprocess.Popen(["unshare", "-m", "sh", "-c", serve, os.environ["TESTBED_LIBVIRT_SOCKET"], tmp_path]) as sshd:
        try:
            eventually(lambda: log.exists() and "Server listening" in log.read_text())
            yield log
            project.clean_up()
        finally:
            sshd.terminate()


@pytest.mark.cloud_guest
@pytest.mark.timeout(900)
def test_an_image_is_built_on_a_remote_host_and_its_guest_is_logged_in_to_through_ssh(project, name, sshd_log):
    project.write(f"""
        name: {name}
        providers: {{vm: {{type: libvirt, uri: "qemu+ssh://root@lab/system"}}}}
        defaults: {{user: debian, memory: 256MiB, timeout: 5m}}
        images:
          {name}:
            from: {os.environ["TESTBED_TINY_IMAGE"]}
            configure:
              - shell: "echo {"a" * 32} | sudo tee /etc/machine-id; cp /etc/ssh/ssh_host_ed25519_key.pub /var/tmp/key"
        machines:
          db: {{image: "${{images.{name}.id}}"}}
    """)
    (machine,) = project.machines("up").values()

    line = "hostname; cat /var/tmp/key /etc/ssh/ssh_host_ed25519_key.pub /etc/machine-id"
    hostname, builders_key, own_key, *machine_id = inside(project, "db", line)
    assert hostname == "db"
    assert builders_key.split()[1] != own_key.split()[1]
    assert machine_id == []  # an empty one is what makes systemd choose a new one
    assert f"target {machine['address']} port 22" in sshd_log.read_text()

    # Another state knows nothing of the machine, which is not even running.
    project.run("stop", "--hard")
    (label,) = (each for each in everything(name) if each.startswith("secret"))
    holder = re.search('"encamp.id": "([^"]+)"', html.unescape(label))[1]
    elsewhere = {"ENCAMP_HOME": str(project.folder / "other-state")}
    refused = project.run("down", "--id", holder, "--provider", "libvirt", env=elsewhere, status=1)
    assert "is made from it" in refused.stderr

    project.run("down")
    assert sorted(each.split()[0] for each in everything(name)) == ["file", "secret"]
    project.run("image", "delete", name)
    assert everything(name) == []
