"""`encamp serve` as a process of its own, with local machines that are really there or not."""

import json
import signal
import socket
import subprocess
import time
from datetime import datetime

import pytest

from tests.server.rig import Caller
from tests.support import Project, eventually, read_until

pytestmark = pytest.mark.real


class Operator(Project):
    def serve(self, *arguments):
        self.log = self.folder / "log"
        with self.log.open("a") as log:
            self.process = self.start("serve", *arguments, stderr=log)
        self.url = self.process.stdout.readline().strip().removeprefix("ENCAMP_URL=")
        assert self.url, self.log.read_text()

    def first_token(self):
        assert "not shown again" in self.process.stdout.readline()
        return self.process.stdout.readline().strip().removeprefix("ENCAMP_TOKEN=")

    def end(self, number):
        self.process.send_signal(number)
        return self.process.communicate()[0]

    def machines_there(self):
        return sorted(self.home.glob("local/*"))


@pytest.fixture
def operator(tmp_path):
    made = Operator(tmp_path / "operator")
    yield made
    if made.process.poll() is None:
        made.end(signal.SIGKILL)
    made.clean_up()


def epoch(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def test_kill_9_during_up_and_across_a_leases_start_and_end(operator, project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = (
            "--listen",
            f"127.0.0.1:{free.getsockname()[1]}",
            "--config",
            operator.write("allow: [local]", "s.yaml"),
        )
    operator.serve(*flags)
    api = Caller(operator.url, operator.first_token())
    project.environ.update(ENCAMP_URL=api.url, ENCAMP_TOKEN=api.token)
    gate = project.folder / "gate"
    project.write(f"machines:\n  web: {{provider: local, count: 3, ready: {{command: 'test -e {gate}'}}}}")

    up = project.start("up", "--json")
    read_until(up, "creating")
    eventually(operator.machines_there)
    operator.end(signal.SIGKILL)
    read_until(up, "for the server at")
    gate.touch()
    operator.serve(*flags)
    stdout, stderr = up.communicate()
    assert up.returncode == 0, stderr
    assert [each["status"] for each in json.loads(stdout)["machines"]] == ["ready"] * 3
    assert len(operator.machines_there()) == 3, "no twin, and none missing"
    project.run("exec", "all", "true")
    began = time.monotonic()
    project.run("down")
    soon = 2 + round(3 * (time.monotonic() - began))  # time enough for an operation, however busy this computer is

    def lease(name, start, length):
        return api.up(name, f"lease: {{start: '{start}', for: {length}}}\nmachines: {{box: {{provider: local}}}}")

    assert lease("ends", "now", f"{2 * soon}s")["status"] == "ready"
    starts, missed = lease("starts", f"+{soon}s", "1h"), lease("missed", f"+{soon}s", "1s")
    last = max(epoch(each["expires"]) for each in (missed, api.get("environments/ends")))
    assert "TOKEN" not in operator.end(signal.SIGKILL), "only the first start prints one"
    assert time.time() < epoch(starts["starts"])
    time.sleep(max(last - time.time(), 0) + 0.1)
    assert len(operator.machines_there()) == 1
    operator.serve(*flags)
    eventually(lambda: [api.state(name) for name in ("starts", "ends", "missed")] == ["ready", "down", "down"])
    assert not any(each["resource"] for each in api.events("missed")), "a lease that was missed whole makes nothing"
    assert len(operator.machines_there()) == 1
    api.do("starts", "down")
    operator.end(signal.SIGTERM)
    assert (operator.process.returncode, operator.machines_there()) == (0, [])
    lines = [json.loads(line) for line in operator.log.read_text().splitlines()]
    assert [each for each in lines if each["level"] == "error"] == []
    assert api.token not in operator.log.read_text()


def test_tls(operator, project):
    certificate, key = operator.folder / "cert.pem", operator.folder / "key.pem"
    made = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=encamp -addext subjectAltName=IP:127.0.0.1 -out {certificate}"
    subprocess.run(["openssl", *made.split(), "-keyout", key], check=True, capture_output=True)
    operator.serve("--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)
    project.environ.update(ENCAMP_URL=operator.url, ENCAMP_TOKEN=operator.first_token())
    assert operator.url.startswith("https://127.0.0.1:")
    assert "cannot trust the server" in project.run("list", status=1).stderr
    assert project.json("list", env={"SSL_CERT_FILE": str(certificate)}) == []
    assert "cannot use" in operator.run("serve", "--tls-cert", key, status=2).stderr
    assert "cannot listen" in operator.run("serve", "--listen", operator.url[8:], status=1).stderr
