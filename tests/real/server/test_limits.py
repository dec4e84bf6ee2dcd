"""The limits that take a real sandbox, or a process of its own."""

import resource
import socket
from contextlib import ExitStack

import pytest

from tests.server import conftest as rig
from tests.server.rig import Caller, bundle

pytestmark = pytest.mark.real
serve = rig.serve

FILE = "networks: {net: {provider: lab}}\non_failure: keep\nconfigure: [{playbook: site.yml}]"


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("shell: head -c 400M /dev/zero >/tmp/large; sleep 100", "limit of 400 MiB of memory"),
        ("shell: for n in $(seq 40); do sleep 100 & done; wait", "limit of 30 processes"),
        ("shell: for n in 1 2; do head -c 12M /dev/zero >~/$n; done; sleep 100", "limit of 20 MiB of disk"),
        ("shell: exec 3>~/a; rm ~/a; head -c 30M /dev/zero >&3; sleep 100", "limit of 20 MiB of disk"),
        ("shell: while :; do timeout 0.2 sha1sum /dev/zero; done", "limit of 3 seconds of processor time"),
        ("set_stats: {data: {large: \"{{ 'x' * 2000000 }}\"}}", "limit of 1 MiB"),
        ("shell: yes 0123456789 | head -c 3000000; echo the end; false", "the end"),
    ],
)
def test_a_playbook_is_held_to_the_sandboxes_limits(serve, task, words):
    # /tmp takes no disk, but the kernel's limit on one file holds there too.
    own = {"disk": "20MiB"} if "disk" in words else {"cpu": "3s"} if "processor" in words else {}
    alice = serve(sandbox={"memory": "400MiB", "processes": 30, "output": "1MiB", **own}).caller("alice")
    playbook = f"- hosts: localhost\n  gather_facts: false\n  tasks:\n    - {task}"
    operation = alice.submit("shop", "up", file=FILE, bundle=bundle(("site.yml", playbook.encode())))
    said = alice.ended(operation, "failed")["error"]["message"]
    assert words in said
    assert len(said) < 20_000


def test_more_half_requests_than_there_are_files_keep_nobody_out(project):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with ExitStack() as stack:
        server = stack.enter_context(project.start("serve", "--listen", "127.0.0.1:0", preexec_fn=few_files))
        stack.callback(server.terminate)
        url, _, token = (server.stdout.readline().strip().partition("=")[2] for _ in range(3))
        for _ in range(300):
            half = stack.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 60))
            half.send(b"GET /api/v1/me HTTP/1.1\r\nHo")
        assert Caller(url, token).get("me")["admin"]
        assert half.recv(1) == b""
        server.terminate()
        log = server.stderr.read()
    assert "allows only 128 connections" in log
    assert "Too many open files" not in log
