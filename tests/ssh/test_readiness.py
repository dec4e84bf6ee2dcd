import asyncio
import json
import socket

import psutil
import pytest

import encamp
from encamp.errors import KeyRefusedError, PermanentError, TransientError
from encamp.model import Route
from encamp.ssh import remote
from encamp.ssh.probe import Prober
from tests.api.lab import is_gone
from tests.ssh.servers import agent, new_key
from tests.support import eventually

# A route with options is taken by OpenSSH, and any other in process.
both_clients = pytest.mark.parametrize("options", [{}, {"Compression": "no"}], ids=["asyncssh", "openssh"])
OTHER_USER = 'Please login as the user "tester" rather than the user "root".\n'


def route(server, key, options=None, jump=None):
    return Route("127.0.0.1", server.port, server.user, str(key), options or {}, jump)


def check(way, ready="login"):
    asyncio.run(Prober().check(way, ready))


def static(port, key, **more):
    return {
        "provider": "static",
        "address": "127.0.0.1",
        "user": "tester",
        "ssh": {"port": port, "key": str(key)},
    } | more


@both_clients
def test_two_hops_each_get_their_own_user_and_key_whatever_the_agent_holds(servers, tmp_path, monkeypatch, options):
    way, hops = None, []
    for name in ("outer", "inner", "target"):
        key = new_key(tmp_path / f"{name} 100% key")
        hops.append(servers.start(key, name))
        way = route(hops[-1], key, options, way)
    with agent([new_key(tmp_path / f"other-{number}") for number in range(6)]) as path:
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        check(way)
    assert [hop.forwarded for hop in hops] == [[hops[1].port], [hops[2].port], []]
    assert [hop.commands for hop in hops] == [[], [], ["exit 0"]]


@both_clients
def test_what_is_in_the_way_is_named(servers, key, tmp_path, options):
    up, down = servers.start(key), servers.closed(key)
    for way, words in [
        (route(down, key, options), f"tester@127.0.0.1:{down.port}.* refuse"),
        (route(up, new_key(tmp_path / "wrong"), options), "does not accept the key|Permission denied"),
        (route(up, key, options, route(down, key)), f"{down.port}.* refuse"),
        (route(down, key, options, route(up, key)), f"{down.port}.*(cannot be reached|forwarding failed)"),
    ]:
        with pytest.raises(TransientError, match=words):
            check(way)


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ([(0, "status: running")], TransientError, "has not finished"),
        ([(1, "status: error"), (1, "errors:\n- no disk")], PermanentError, "(?s)cloud-init failed.*- no disk"),
        ([(1, "PermissionError"), (0, "status: running")], TransientError, "has not finished"),
        ([(1, "PermissionError"), (1, "")], TransientError, "`cloud-init status` exited with 1: PermissionError"),
        ([(142, OTHER_USER)], PermanentError, "set `user: tester`"),
        ([(127, "")], PermanentError, "has no cloud-init"),
    ],
)
def test_cloud_init_must_have_finished_well(servers, key, answer, error, words):
    way = route(servers.start(key, answers=[*answer, (2, "status: done")]), key)
    with pytest.raises(error, match=words):
        check(way, "cloud-init")
    check(way, "cloud-init")


@both_clients
def test_only_the_machines_own_refusal_casts_doubt_on_its_user(servers, key, tmp_path, options):
    up, wrong = servers.start(key), new_key(tmp_path / "wrong")
    with pytest.raises(KeyRefusedError):
        check(route(up, wrong, options))
    with pytest.raises(TransientError) as caught:
        check(Route("localhost", up.port, up.user, str(key), options, route(up, wrong)))
    assert not isinstance(caught.value, KeyRefusedError)


def test_root_is_told_the_images_user(servers, key):
    server = servers.start(key, "root", answers=[(142, OTHER_USER), (0, "")])
    way = Route("127.0.0.1", server.port, "guess", str(key))
    assert [asyncio.run(Prober().image_user(way)) for _ in range(2)] == ["tester", None]


def test_up_tries_again_through_refusals_resets_and_unready_answers(lab, servers, key):
    late = servers.closed(key, resets=2)
    busy = servers.start(key, answers=[(1, "not yet")])
    booting = servers.start(key, answers=[(0, "status: running"), (0, "status: done")])
    unasked, opened = servers.start(key), []

    def open_once_refused(event):
        if event.resource == "machines.late" and "refused" in event.message and not opened:
            opened.append(servers.open(late))

    machines = {
        "late": static(late.port, key),
        "busy": static(busy.port, key, ready={"command": "is-it-up"}),
        "booting": static(booting.port, key, ready="cloud-init"),
        "unasked": static(unasked.port, key, ready="none"),
    }
    lab.up(json.dumps({"machines": machines}), on_event=open_once_refused).down()
    assert (late.resets, late.commands) == (0, ["exit 0"])
    assert (busy.commands, booting.commands) == (["is-it-up"] * 2, ["cloud-init status"] * 2)
    assert not unasked.connections


def test_a_silent_host_holds_up_no_other(lab, servers, key):
    silent = servers.closed(key)
    silent.socket.listen()

    def wake_it_after_the_other(event):
        if (event.resource, event.status) == ("machines.b", "ready"):
            servers.open(silent)

    machines = {"a": static(silent.port, key), "b": static(servers.start(key).port, key)}
    lab.up(json.dumps({"machines": machines}), on_event=wake_it_after_the_other).down()
    assert silent.commands == ["exit 0"]


def test_a_time_out_says_what_it_was_waiting_for(lab, servers, key):
    port = servers.closed(key).port
    with pytest.raises(encamp.OperationError, match=f"timed out after 1s: no login: tester@127.0.0.1:{port}.* refused"):
        lab.up(json.dumps({"machines": {"box": static(port, key, timeout="1s")}}))


def test_giving_up_ends_the_connection_to_a_silent_jump_host_too(key):
    async def main(listener):
        port = listener.getsockname()[1]
        task = asyncio.create_task(remote.run(Route("127.0.0.1", port, jump=Route("127.0.0.1", port)), "true"))
        with (await asyncio.to_thread(listener.accept))[0]:
            started = [each for each in psutil.Process().children(recursive=True) if each.name() == "ssh"]
            assert len(started) == 2
            task.cancel()
            await asyncio.wait([task])
            eventually(lambda: all(is_gone(each.pid) for each in started))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))
