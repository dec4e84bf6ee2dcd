"""`connection: exec`: the program itself, and the commands that are built on it."""

import fcntl
import hashlib
import json
import os
import pty
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
from contextlib import suppress

import pytest

from tests.real.kubernetes.bed import IMAGE, SCRIPT, kubeconfig
from tests.support import ROOT

pytestmark = pytest.mark.real
SHELL = {"name": "shell", "image": IMAGE, "command": ["sleep", "infinity"]}


@pytest.fixture
def program(bed):
    bed.create("ServiceAccount", "robot")
    bed.create(
        "Pod", "box", spec={"containers": [SHELL], "serviceAccountName": "robot", "terminationGracePeriodSeconds": 1}
    )
    bed.kubectl("wait", "--for=condition=Ready", "pod/box", "--timeout=120s")

    def arguments(*command, pod="box", server=None, file=os.environ["KUBECONFIG"], tty=False):
        target = [server or kubeconfig()["clusters"][0]["cluster"]["server"], "testbed", bed.namespace, pod, "shell"]
        start = [sys.executable, "-P", "-m", "encamp.providers.kubernetes.exec"]
        return [*start, *target, str(file), *(["--tty"] if tty else []), "--", *command]

    return arguments


def run(arguments, data=b"", **options):
    done = subprocess.run(arguments, input=data, capture_output=True, **options)
    return done.returncode, done.stdout, done.stderr.decode()


def test_the_program_passes_on_streams_their_ends_and_the_status(program):
    assert run(program("sh", "-c", "cat; echo oops >&2; exit 7"), b"\0\xff\r\n") == (7, b"\0\xff\r\n", "oops\n")
    words = ["a b", "--tty", "--", "", "é&x=%20+", "$HOME\n"]
    assert run(program("printf", "%s|", *words)) == (0, "".join(f"{word}|" for word in words).encode(), "")

    data = os.urandom(16 * 2**20)  # more than all the buffers on the way, in both directions at once
    status, echoed, said = run(program("cat"), data)
    assert (status, said, hashlib.sha256(echoed).digest()) == (0, "", hashlib.sha256(data).digest())
    # No more than a pipe holds: containerd can hang when a command ends while it waits to pass on the rest.
    assert run(program("sh", "-c", "sleep 1; exit 3"), b"unread" * 1000) == (3, b"", "")

    loaded = run(program("true"), env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})[2]
    assert "wsproto" in loaded
    assert not [heavy for heavy in ("pydantic", "lightkube", "asyncio") if heavy in loaded]

    for arguments, cause in [
        (program("true", pod="absent"), '"absent" not found'),
        (program("true", server="https://127.0.0.1:1"), "refused"),
        (program("true", file="/absent"), "there is no kubeconfig"),
        (program("no-such-program"), "not found"),
    ]:
        status, _, said = run(arguments)
        assert (status, said.count("\n"), cause in said) == (255, 1, True), said


def test_a_terminal_follows_its_window_passes_ctrl_c_on_and_is_restored(program):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read_until(text):
        said = b""
        while text not in said:
            assert select.select([ours], [], [], 60)[0], said
            said += os.read(ours, 4096)

    resize(31, 101)
    script = "trap 'exit 9' INT; while sleep 0.1; do stty size; done"
    process = subprocess.Popen(program("sh", "-c", script, tty=True), stdin=theirs, stdout=theirs)
    try:
        read_until(b"31 101")
        resize(40, 120)
        process.send_signal(signal.SIGWINCH)
        read_until(b"40 120")
        os.write(ours, b"\x03")
        assert process.wait(60) == 9
        assert termios.tcgetattr(theirs) == before
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_tokens_plug_ins_and_proxies_work_for_the_provider_and_the_program(program, bed, project, declare, tmp_path):
    bed.kubectl("create", "role", "robot", "--verb=get,list,create", "--resource=pods,pods/exec")
    bed.kubectl("create", "rolebinding", "robot", "--role=robot", f"--serviceaccount={bed.namespace}:robot")
    token = bed.kubectl("create", "token", "robot").strip()
    (tmp_path / "token").write_text(token)
    (tmp_path / "plug-in").write_text(f"#!/bin/sh\necho '{json.dumps({'status': {'token': token}})}'\n")
    (tmp_path / "plug-in").chmod(0o755)
    plug_in = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plug-in"}}
    config, file = kubeconfig(), tmp_path / "kubeconfig"
    declare("machines: {box: {external: true}}", kubeconfig=str(file))
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        tunnels = []
        threading.Thread(target=serve_tunnels, args=(proxy, tunnels), daemon=True).start()
        config["clusters"][0]["cluster"]["proxy-url"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        for user in ({"token": token}, {"tokenFile": "token"}, plug_in):
            config["users"][0]["user"] = user
            file.write_text(json.dumps(config))
            tunnels.clear()
            assert run(program("echo", "in", file=file)) == (0, b"in\n", "")
            assert len(tunnels) == 1
            project.run("check")
            assert len(tunnels) > 1


def serve_tunnels(listener, tunnels):
    def copy(source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    with suppress(OSError):
        while True:
            client = listener.accept()[0]
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += client.recv(1)
            tunnels.append(port := int(head.split()[1].rpartition(b":")[2]))
            server = socket.create_connection(("127.0.0.1", port))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for ends in ((client, server), (server, client)):
                threading.Thread(target=copy, args=ends, daemon=True).start()


def test_the_example_its_playbook_ssh_exec_and_cp_need_no_sshd_and_no_kubectl(project, bed):
    shutil.copytree(ROOT / "examples/kubernetes", project.folder, dirs_exist_ok=True)
    config = kubeconfig()
    config["contexts"][0]["context"]["namespace"] = bed.namespace
    project.environ["KUBECONFIG"] = str(project.write(json.dumps(config), "kubeconfig"))

    url = project.json("up", "--var", f"image={IMAGE}")["outputs"]["url"]
    said = project.run("exec", "client", "--", "cat", "/root/page.txt").stdout
    assert sorted(said.splitlines()) == [f"client-{number} | Hello from server" for number in (1, 2)]
    assert project.run("ssh", "client-2", "--", "hostname; exit 4", status=4).stdout == "client-2\n"

    project.write("there and back", "folder/file")
    project.run("cp", "folder", "server:/srv/")
    project.run("cp", "server:/srv/folder/file", "back")
    assert (project.folder / "back").read_text() == "there and back"
    fetch = [SCRIPT, "net", "curl", "--silent", "--noproxy", "*", f"{url}folder/file"]
    assert subprocess.check_output(fetch) == b"there and back"
