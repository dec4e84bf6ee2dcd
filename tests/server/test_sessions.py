"""`connection: exec` through a server. The machines' program is a stand-in, which runs commands on this computer."""

import dataclasses
import os
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import ExitStack

import psutil
import pytest

import encamp
from encamp.client.remote import Remote
from encamp.provider import Provider
from encamp.server import serving, sessions
from encamp.testing import _memory
from tests.support import eventually

PROGRAM = '[ "$1" = --tty ] && export TERMINAL=yes && shift; [ "$1" = -- ] && shift && cd "$0" && exec "$@"'
FILE = "defaults: {provider: lab}\nmachines: {box: {connection: exec}, plain: {}}"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The folder in which its commands run."""
    folder, observed = tmp_path / "machine", _memory._observed
    folder.mkdir()

    def with_a_program(thing, phase):
        found = observed(thing, phase)
        return dataclasses.replace(found, outputs={**found.outputs, "exec": ["sh", "-c", PROGRAM, str(folder)]})

    monkeypatch.setattr(Provider, "connections", frozenset({"ssh", "exec"}))
    monkeypatch.setattr(_memory, "_observed", with_a_program)
    return folder


@pytest.fixture
def server(serve, machine):
    return serve(capacity={"sessions": 2, "patience": "1s"})


@pytest.fixture
def bridge(alice, cli):
    """The client's program, as the inventory names it."""
    alice.up("shop", FILE)
    cli.use(alice)
    return list(Remote(cli.home).hosts("shop", ["box"])[0].route.bridge)


def test_streams_statuses_and_files_go_through(alice, cli, bridge, machine):
    assert alice.token not in " ".join(bridge)
    data = os.urandom(3 * 2**20)
    done = subprocess.run(
        [*bridge, "--", "sh", "-c", 'cat; printf %s "$0" >&2; exit 7', b"\xff \xc3\xa9"],
        input=data,
        capture_output=True,
    )
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"\xff \xc3\xa9", True)
    unread = subprocess.run([*bridge, "--", "sh", "-c", "exit 3"], input=data, capture_output=True)
    assert (unread.returncode, unread.stderr) == (3, b"")
    cli.run("cp", "-e", "shop", cli.write("hello", "note"), "box:note")
    assert encamp.attach("shop").machines["box"].run("cat note").stdout == (machine / "note").read_text()
    trail = [(each["action"], each["subject"]) for each in alice.get("audit")["items"]]
    assert trail.count(("machine.exec", "shop box")) == 4


def test_only_the_owner_gets_in_and_is_told_what_is_wrong(server, alice, bridge, machine):
    *program, path = bridge
    cases = {
        "only an administrator": (path, {"ENCAMP_TOKEN": server.caller("bob").token}),
        "is not this server's": (path, {"ENCAMP_TOKEN": "wrong"}),
        "set ENCAMP_URL to that address": (path, {"ENCAMP_URL": "http://127.0.0.1:1"}),
        "made anew": (f"{path}x", {}),
        "does not have `connection: exec`": (path.replace("box", "plain"), {}),
        "older Encamp": (path.replace("exec", "other"), {}),
    }
    for words, (place, changed) in cases.items():
        done = subprocess.run([*program, place, "--", "touch", "ran"], env=os.environ | changed, capture_output=True)
        assert (done.returncode, words in done.stderr.decode()) == (255, True), done.stderr
    assert not list(machine.iterdir())


def test_a_command_waits_for_room_and_ends_with_its_caller_or_its_token(server, alice, bridge):
    def start():
        words, pipe = [*bridge, "--", "sh", "-c", "echo $$; exec sleep 100"], subprocess.PIPE
        started = stack.enter_context(subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe))
        stack.callback(started.kill)
        return started

    with ExitStack() as stack:
        first = start()
        running, second = int(first.stdout.readline()), start()
        eventually(lambda: server.core.sessions._waiting)
        first.kill()
        following = int(second.stdout.readline())
        assert not psutil.pid_exists(running)
        alice("DELETE", f"tokens/{alice.token.split('_')[1]}", status=200)
        assert (b"has been revoked" in second.stderr.read(), second.wait()) == (True, 255)
        assert not psutil.pid_exists(following)


def test_a_command_ends_with_its_token_though_nobody_reads_its_output(server, alice, bridge, monkeypatch):
    def is_held_up():
        time.sleep(0.1)  # for a sign of life to wait too
        return not sockets[0].writable.is_set()

    sockets, made = [], serving._WebSocket.connection_made
    monkeypatch.setattr(
        serving._WebSocket, "connection_made", lambda self, way: sockets.append(self) or made(self, way)
    )
    monkeypatch.setattr(sessions, "_SECONDS_BETWEEN_SIGNS_OF_LIFE", 0.01)
    monkeypatch.setattr(sessions, "_SECONDS_TO_END", 0.2)
    words, pipe = [*bridge, "--", "sh", "-c", "echo $$; exec yes"], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe) as client, ExitStack() as stack:
        stack.callback(client.kill)
        running = int(client.stdout.readline())
        eventually(lambda: is_held_up() and is_held_up())
        alice("DELETE", f"tokens/{alice.token.split('_')[1]}", status=200)
        eventually(lambda: not psutil.pid_exists(running))
        eventually(lambda: not server.core.sessions._held)


def test_a_terminal_passes_on_every_key_and_its_size(bridge):
    def line():
        assert select.select([client.stdout], [], [], 60)[0]
        return client.stdout.readline()

    script = (
        "import os, signal\n"
        "show = lambda *_: print(os.environ['TERMINAL'], *os.get_terminal_size(0), flush=True)\n"
        "signal.signal(signal.SIGWINCH, show); show(); print(os.read(0, 1))"
    )
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    before, words = termios.tcgetattr(terminal), [*bridge, "--tty", "--", sys.executable, "-Sc", script]
    with subprocess.Popen(words, stdin=terminal, stdout=subprocess.PIPE) as client:
        assert line() == b"yes 80 24\n"
        termios.tcsetwinsize(terminal, (50, 132))
        client.send_signal(signal.SIGWINCH)
        assert line() == b"yes 132 50\n"
        os.write(keyboard, b"\3")
        assert line() == b"b'\\x03'\n"
    assert (client.returncode, termios.tcgetattr(terminal)) == (0, before)
    os.close(keyboard)
    os.close(terminal)
