"""One caller cannot hurt the rest."""

import asyncio
import base64
import gzip
import json
import re
import socket
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from encamp.cli.scale_out import rotate_key
from encamp.compat.blazar import routes as blazar
from encamp.engine.cloud import Clouds
from encamp.errors import BusyError, InputError
from encamp.model import Event
from encamp.records import Site
from encamp.server import archives, periodic
from encamp.server.connections import Acceptor
from encamp.server.intake import ValueCounter
from encamp.server.relay import Attempt
from encamp.server.room import CrowdedError, Room
from encamp.server.settings import load
from encamp.server.turns import Turns
from encamp.spec import expansion
from encamp.spec.catalog import Catalog
from encamp.testing import _memory
from encamp.testing._cloud import MemoryCloud
from encamp.testing._memory import provider_for
from tests.server.rig import ONE, Caller, bundle
from tests.support import eventually


def test_what_would_swell_is_refused_before_it_does(alice, monkeypatch):
    def refusal(status, file, **body):
        return alice("POST", "environments/x/plan", {"file": file, **body}, status=status).error["message"]

    monkeypatch.setattr(expansion, "_with_index", lambda settings, index: settings if index == 1 else 1 / 0)
    monkeypatch.setattr(_memory._Machine, "understands", frozenset({"user_data"}))
    many = "machines: {web: {provider: lab, count: 1000, %s}}\n"
    long = f"vars: {{text: '{'x' * 500_000}${{index}}'}}"
    assert "limit of 32 MiB" in refusal(422, many % "vars: {text: '${vars.text}'}" + long)
    assert "limit of 32 MiB" in refusal(422, many % "user_data: {file: a}", bundle=bundle(("a", b"#" * 500_000)))
    assert "50,000 JSON values" in refusal(413, ONE, vars={"many": [[]] * 2_500_000})
    alice("POST", "environments/x/plan", {"file": ONE + "#" + ',"[\\' * 60_000}, status=200)


TEXT = st.text('\\",[{a', max_size=6)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(TEXT, min_size=1, max_size=5), st.integers(1, 7))
def test_values_are_counted_wherever_the_pieces_end(texts, size):
    data, counter = json.dumps(texts).encode(), ValueCounter()
    for start in range(0, len(data), size):
        counter.take(data[start : start + size])
    assert counter.count == len(texts)


def test_large_bundles_wait_for_room_and_leave_others_theirs(serve, monkeypatch):
    server = serve(capacity={"unpacked": "9MiB", "patience": "2s"})
    alice, bob, unpack, sizes = server.caller("alice"), server.caller("bob"), archives.files_of, []
    large, medium = (bundle(("zeros", bytes(mebibytes * 2**20))) for mebibytes in (5, 2))
    server.cloud.fail("build", "machine", "slow", times=1)
    holding = alice.submit("slow", "up", file=ONE, bundle=large)
    eventually(server.cloud.alive)
    monkeypatch.setattr(archives, "files_of", lambda text, size: sizes.append(size) or unpack(text, size))
    refused = alice("POST", "environments/x/plan", {"file": ONE, "bundle": large}, status=503)
    assert (sizes, refused.headers["Retry-After"]) == ([], "2")
    bob("POST", "environments/x/plan", {"file": ONE, "bundle": medium}, status=200)
    alice("POST", f"operations/{holding['id']}/cancel", status=202)
    alice.ended(holding, "cancelled")
    alice("POST", "environments/x/plan", {"file": ONE, "bundle": large}, status=200)


def test_a_child_process_unpacks_a_large_bundle_and_refuses_as_the_server_would():
    def unpacked(text):
        return archives.files_of(text, archives.size_of(text))

    large = ("a/large", b"\n[]" * 2**19)
    files = unpacked(bundle(large, ("empty", b""), ("é.sh", b"{}\n", {"mode": 0o755})))
    assert files == {"a/large": (large[1], False), "empty": (b"", False), "é.sh": (b"{}\n", True)}
    with pytest.raises(InputError, match="outside its folder"):
        unpacked(bundle(large, ("../up", b"")))
    whole = gzip.decompress(base64.b64decode(bundle(large)))
    for kept in (len(large[1]) + 100, len(large[1]) - 100):  # with its header, each is a little short
        with pytest.raises(InputError, match="ends inside a file"):
            unpacked(base64.b64encode(gzip.compress(whole[:kept], 1)).decode())


def test_a_burst_with_one_token_is_spread_out_only_in_company():
    async def main():
        turns, begun = Turns(rate=1), []

        async def request(token):
            async with turns.taken(token):
                begun.append(token)
                await asyncio.Event().wait()

        async def burst(tokens):
            tasks = [asyncio.create_task(request(token)) for token in tokens]
            for _ in range(3):
                await asyncio.sleep(0)
            return tasks

        tasks = await burst("a" * 20)
        assert len(begun) == 20
        tasks += await burst("baaaaab")
        assert "".join(sorted(begun[20:])) == "abb"

    asyncio.run(main())


def test_a_connection_is_served_only_once_its_headers_are_whole():
    async def main(listening):
        served = asyncio.Queue()
        running = asyncio.create_task(Acceptor(listening, 10, 60, served.put).run())
        (_, slow), (left, leaving) = [await asyncio.open_connection(*listening.getsockname()) for _ in range(2)]
        leaving.write(b"GET")
        for piece in (b"GET / HTTP/1.1\r\n", b"Host: x\r\n", b"\r\n"):
            await asyncio.sleep(0.02)
            assert served.empty()
            slow.write(piece)
        with await served.get() as connection:
            assert connection.recv(99) == b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
        leaving.write_eof()
        with suppress(ConnectionError):
            assert await asyncio.wait_for(left.read(), 30) == b""
        running.cancel()
        slow.close()
        leaving.close()

    asyncio.run(main(socket.create_server(("127.0.0.1", 0))))


def test_a_burst_of_one_tokens_connections_holds_up_no_others():
    async def main(listening, stack):
        for token in ["ann"] * 20 + ["bob"]:
            connection = stack.enter_context(socket.create_connection(listening.getsockname()))
            connection.sendall(f"GET / HTTP/1.1\r\nauthorization: Bearer {token}\r\n\r\n".encode())
        served = asyncio.Queue()
        stack.callback(asyncio.create_task(Acceptor(listening, 100, 60, served.put).run()).cancel)
        return [stack.enter_context(await served.get()).recv(99).split()[-1] for _ in range(21)]

    with ExitStack() as stack:
        assert asyncio.run(main(socket.create_server(("127.0.0.1", 0)), stack)) == [b"ann", b"bob"] + [b"ann"] * 19


def test_the_wait_in_line_is_no_part_of_the_time_to_show_a_token(monkeypatch):
    async def main(listening, stack):
        for _ in range(2):
            stack.enter_context(socket.create_connection(listening.getsockname())).sendall(b"\x16")  # as TLS begins
        served = asyncio.Queue()
        stack.callback(asyncio.create_task(Acceptor(listening, 100, 60, served.put).run()).cancel)
        return [stack.enter_context(await served.get()).deadline for _ in range(2)]

    monkeypatch.setattr("encamp.server.connections._SECONDS_IN_LINE", 0.1)
    with ExitStack() as stack:
        first, second = asyncio.run(main(socket.create_server(("127.0.0.1", 0)), stack))
    assert second - first > 0.05


def test_an_owners_plans_and_large_bodies_take_only_a_share(serve):
    server = serve(capacity={"plans": 2, "receiving": "300KiB", "patience": "0.5s"})
    alice, bob, large = server.caller("alice"), server.caller("bob"), {"file": ONE + "#" * 70_000}
    for room, amount, words in ((server.core.planning, 1, "plan"), (server.core.receiving, 150_000, "large request")):
        claim = server.run(room.take("alice", amount, 0))
        assert f"another {words}" in alice("POST", "environments/x/plan", large, status=503).error["message"]
        bob("POST", "environments/x/plan", large, status=200)
        room.give_back(claim)


def test_the_key_is_not_changed_beside_a_server_that_has_just_started(server):
    server.run(asyncio.sleep(0))
    refused = CliRunner().invoke(rotate_key, env={"ENCAMP_HOME": str(server.home)})
    assert isinstance(refused.exception, BusyError)


def test_room_is_shared_and_a_waiter_that_leaves_takes_none():
    async def main():
        room = Room("it", 3, 2)
        first = await room.take("ann", 5, 0)
        with pytest.raises(CrowdedError):
            await room.take("ann", 1, 0)
        await room.take("bob", 1, 0)
        leaving, staying = (asyncio.create_task(room.take(owner, 2, None)) for owner in ("cy", "di"))
        await asyncio.sleep(0)
        leaving.cancel()
        room.give_back(first)
        assert (await staying).amount == 2

    asyncio.run(main())


def test_owners_take_turns_however_long_anothers_queue_is():
    async def main():
        room, served = Room("it", 1, 1), []

        async def use(owner):
            async with room.taken(owner, 1, None):
                served.append(owner)
                await asyncio.sleep(0)

        await asyncio.gather(*map(use, "aaaabbbc"))
        assert "".join(served) == "aabcabab"

    asyncio.run(main())


def test_connections_without_a_token_give_way_and_one_owner_gets_only_half(serve):
    server = serve(capacity={"connections": 8, "patience": "2s"}, routers=lambda core: [blazar.router(core)])
    alice, bob = server.caller("alice"), server.caller("bob")
    alice.up("shop")
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(alice.open("GET", "environments/shop/events/stream"))) for _ in range(4)]
        replies = [each.getresponse() for each in streams]
        assert "close some" in alice("GET", "me", status=429).error["message"]
        assert "close some" in alice("GET", "/v1/leases", headers={"X-Auth-Token": alice.token}).json["error_message"]
        halves = []
        for text in [
            b"",
            b"GET / HTTP/1.1\r\nHo",
            b"POST /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
        ] * 10:
            halves.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)))
            halves[-1].send(text)
        assert bob.get("me")["owner"] == "bob"
        for each in halves:  # the last few end only with the server's patience
            with suppress(ConnectionError):
                while each.recv(4096):
                    pass
        server.caller("root", admin=True)("DELETE", "environments/shop?owner=alice", status=202)
        assert all(b"event: end" in each.read() for each in replies)


def test_a_locked_database_holds_up_only_writes(server, alice):
    bob = server.caller("bob")
    alice.up("shop")
    with ThreadPoolExecutor(20) as pool, closing(sqlite3.connect(server.home / "state.db", timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(bob, "PUT", "environments/x/tether") for _ in range(8)]
        server._loop.call_soon_threadsafe(server.core.note, "test", "bob", "the work loop waits too")
        for _ in range(5):
            assert alice.state("shop") == "ready"
        assert bob.get("environments")["items"] == []
        alice("GET", "/healthz", status=200)
        assert not any(each.done() and each.result().status != 503 for each in writes)
    assert 404 in [each.result().status for each in writes]


def test_the_loop_that_answers_never_calls_the_database(server, alice, monkeypatch):
    database, offenders = server.core.store.database, []
    transaction = database._transaction

    def watched(**how):
        if threading.current_thread().name == "encamp-aside":
            offenders.append("".join(traceback.format_stack(limit=8)))
        return transaction(**how)

    root = server.caller("root", admin=True)
    monkeypatch.setattr(database, "_transaction", watched)
    operation = alice.ended(alice.submit("shop", "up", file=ONE))["id"]
    for path, methods in alice.get("openapi.json")["paths"].items():
        filled = re.sub(r"\{\w+\}", "shop", path.replace("{operation}", operation))
        for method in sorted(methods.keys() - {"delete"}) if not path.endswith("stream") else ():
            for caller in (alice, root):
                assert caller(method.upper(), filled, None if method == "get" else {}).status < 500
    alice.do("shop", "down")
    alice("GET", "environments/shop/events/stream", status=200)
    assert offenders == []


def test_idle_streams_make_no_queries_of_their_own(server, alice, monkeypatch):
    def counted(name):
        calls, call = [], getattr(server.core.store, name)
        monkeypatch.setattr(server.core.store, name, lambda *given: calls.append(1) or call(*given))
        return calls

    monkeypatch.setattr("encamp.server.streams._SECONDS_BETWEEN_SIGNS_OF_LIFE", 0.3)
    alice.up("shop")
    shared, own = counted("latest_events"), counted("events")
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(
                stack.enter_context(closing(alice.open("GET", "environments/shop/events/stream"))).getresponse()
            )
        eventually(lambda: len(own) >= 20)
        looks = len(shared)
        eventually(lambda: len(shared) >= looks + 3)
        assert len(own) == 20


@pytest.mark.parametrize("ending", ["ttl", "down"])
def test_an_end_goes_ahead_of_the_queue(server, alice, ending):
    alice.up("shop", ttl=3600)
    server.cloud.fail("build", "machine", "slow")
    more = "machines: {box: {provider: lab}, slow: {provider: lab}}"
    running, *queued = [alice.submit("shop", "up", file=more) for _ in range(4)]
    eventually(lambda: len(server.cloud.alive("machine")) == 2)
    if ending == "ttl":
        server.ahead = 3601
    else:
        alice.submit("shop", "down")
        alice("POST", f"operations/{running['id']}/cancel", status=202)
    eventually(lambda: alice.state("shop") == "down")
    for each in (alice.ended(each, "failed") for each in queued):
        assert each["started"] is None
        assert {"ttl": "reached its end", "down": "`down` of shop went ahead"}[ending] in each["error"]["message"]
    assert server.cloud.alive() == []


def test_an_extend_that_came_in_time_goes_ahead_of_the_end(server, alice):
    alice.up("shop", ttl=3600)
    server.cloud.fail("build", "machine", "slow")
    alice.submit("shop", "up", file="machines: {box: {provider: lab}, slow: {provider: lab}}")
    stop, extend = alice.submit("shop", "stop", patterns=["absent"]), alice.submit("shop", "extend", by=7200)
    eventually(lambda: len(server.cloud.alive("machine")) == 2)
    server.ahead = 3601
    alice.ended(extend)
    assert alice.ended(stop, "failed")["started"]
    assert server.cloud.alive("machine")


@pytest.mark.parametrize("token", ["", "''", "'word '"])
def test_a_metrics_token_that_is_blank_or_cannot_be_sent_stops_the_start(tmp_path, token):
    (tmp_path / "server.yaml").write_text(f"metrics_token: {token}")
    with pytest.raises(InputError, match="metrics_token"):
        load(tmp_path / "server.yaml", Catalog(tmp_path))


def test_attempts_the_audit_trail_and_the_metrics(serve):
    server = serve(capacity={"attempts": 1, "audit_entries": 2}, metrics_token="for-the-scraper")
    alice, bob = server.caller("alice"), server.caller("bob")
    for caller, status in ((Caller(server.url, None), 401), (alice, 401), (Caller(server.url, "for-the-scraper"), 200)):
        caller("GET", "/metrics", status=status)

    for owner in ("bob", "alice", "alice", "alice"):
        server.core.note("test", owner, str(len(alice.get("audit")["items"])))
    server.run(periodic.sweep(server.core))
    assert [[each["subject"] for each in who.get("audit")["items"]] for who in (alice, bob)] == [["2", "1"], ["0"]]

    server.cloud.fail("build", "machine", "slow")
    operation = alice.submit("shop", "up", file=ONE)
    eventually(server.cloud.alive)
    server.__exit__()
    server.__enter__()
    assert "has given it up" in alice.ended(operation, "failed")["error"]["message"]


def test_progress_past_its_limit_is_left_out_with_a_word():
    attempt = Attempt(None, 1000)
    for level in [*["progress"] * 5, "error"]:
        attempt.listen(Event(0, "configure.site", "running", "x" * 400, level))
    assert [each.level for each in attempt.events] == ["progress", "progress", "warning", "error"]


def test_the_clients_of_clusters_that_are_gone_are_let_go(tmp_path):
    async def main():
        clouds = Clouds(Catalog(tmp_path, {"memory": provider_for(main=MemoryCloud(), other=MemoryCloud())}))
        sites = Site("lab", "memory", {}), Site("k", "memory", {"cloud": "other"}, made_by="clusters.k")
        before = [clouds.at(site) for site in sites]
        for seconds, kept in ((3600, [True, True]), (0, [True, False])):
            await clouds.close_unused(seconds)
            assert [clouds.at(site) is cloud for site, cloud in zip(sites, before, strict=True)] == kept

    asyncio.run(main())
