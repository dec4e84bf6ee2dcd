import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import project  # noqa: F401
from tests.real.blazar.conftest import serve  # noqa: F401
from tests.ssh.servers import new_key
from tests.support import eventually

ADDRESSES = {f"node-{number}": f"192.0.2.{10 + number}" for number in range(1, 5)}


class Hosts:
    """OpenSSH's own server. Each address is a host with its own home folder and authorized_keys."""

    def __init__(self, base, project):  # noqa: F811
        self.base, self.project = base, project
        self.key = new_key(base / "pool key")
        self.own_line = subprocess.check_output(["ssh-keygen", "-yf", self.key], text=True).strip()
        with socket.create_server(("", 0)) as probe:
            self.port = probe.getsockname()[1]
        lines = [f"Port {self.port}", f"HostKey {new_key(base / 'host-key')}", "PidFile none", "StrictModes no"]
        lines += ["PasswordAuthentication no", "UsePAM yes", "Subsystem sftp internal-sftp"]
        for name, address in ADDRESSES.items():
            self.keys_file(name).parent.mkdir(parents=True)
            self.keys_file(name).write_text(self.own_line)  # with no end to its line
            lines += [f"Match LocalAddress {address}", f"AuthorizedKeysFile {self.keys_file(name)}"]
            lines += [f"SetEnv HOME={base / name}"]
        (base / "sshd_config").write_text("\n".join(lines))

    def keys_file(self, name):
        return self.base / name / ".ssh" / "authorized_keys"

    def keys(self, name):
        return self.keys_file(name).read_text().splitlines()

    def enrol(self, *names):
        hosts = {name: {"address": ADDRESSES[name], "port": self.port} for name in names}
        self.project.run("pool", "import", self.project.write(json.dumps(hosts), "hosts.json"))

    def lets_in(self, name, key):
        options = ["BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]
        words = ["ssh", "-F", "/dev/null", "-i", key, "-p", str(self.port), *(f"-o{each}" for each in options)]
        done = subprocess.run([*words, f"root@{ADDRESSES[name]}", "true"], capture_output=True, text=True)
        assert done.returncode == 0 or "Permission denied" in done.stderr, done.stderr
        return done.returncode == 0

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def hosts(project, tmp_path):  # noqa: F811
    assert os.environ.get("TESTBED_NETNS"), "run these under testbed/isolate"
    made = Hosts(tmp_path, project)
    Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", tmp_path / "sshd_config", "-E", tmp_path / "log"]) as server:
        try:
            eventually(made.is_listening)
            project.run("pool", "rules", "user=root", f"key={made.key}")
            yield made
            project.clean_up()
        finally:
            server.terminate()
