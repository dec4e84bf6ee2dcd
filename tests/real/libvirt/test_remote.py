"""The bed's libvirt as a remote host, behind an sshd on loopback."""

import os
import shutil
import subprocess

import pytest

from tests.providers.support import closed_port
from tests.real.libvirt.bed import everything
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


def test_a_guest_on_a_remote_host_is_made_and_logged_in_to_through_ssh(project, name, sshd_log):
    project.write(f"""
        name: {name}
        providers: {{vm: {{type: libvirt, uri: "qemu+ssh://root@lab/system"}}}}
        machines:
          db: {{image: {os.environ["TESTBED_TINY_IMAGE"]}, user: debian, memory: 256MiB, timeout: 90s}}
    """)
    (machine,) = project.machines("up").values()

    assert project.run("exec", "db", "--", "hostname").stdout == "db\n"
    assert f"target {machine['address']} port 22" in sshd_log.read_text()
    project.run("down")
    assert everything(name) == []
