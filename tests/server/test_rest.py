"""The API as a program other than `encamp` meets it."""

import json
import logging
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from encamp.server import logs
from encamp.store.database import UnavailableError
from tests.server.rig import ONE, Caller
from tests.support import eventually

WEB = """
ttl: 1h
networks: {net: {}}
machines: {web: {provider: lab, count: 2, networks: [net]}}
outputs: {word: "${secret.WORD}"}
"""
WORD = {"WORD": "hunter-two"}


def pages(caller, path):
    found, cursor = [], ""
    while True:
        page = caller.get(f"{path}?limit=2{cursor}")
        assert len(page["items"]) <= 2
        found += page["items"]
        if page["next"] is None:
            return found
        cursor = f"&cursor={page['next']}"


def test_an_environment_from_put_to_delete(server, alice):
    accepted = alice("PUT", "environments/shop", {"file": WEB, "env": WORD}, status=202)
    assert alice.get(accepted.headers["Location"] + "?wait=60")["result"]["status"] == "ready"
    status = alice.get("environments/shop")
    assert status == alice.get("environments/shop?observe=true")
    assert (status["owner"], status["outputs"], status["files"]) == ("alice", {"word": "***"}, {})
    assert alice.get("environments/shop/outputs?secrets=true") == {"word": "hunter-two"}
    after = {each["key"]: each["after"] for each in pages(alice, "environments/shop/resources")}
    assert after == {"machines.web-1": ["networks.net"], "machines.web-2": ["networks.net"], "networks.net": []}
    assert pages(alice, "environments/shop/events") == alice.events("shop")
    assert str(server.home) not in json.dumps([status, alice.get("environments/shop/logins"), alice.get("operations")])
    assert len(alice.do("shop", "scale", counts={"web": 3})["machines"]) == len(server.cloud.alive("machine")) == 3

    alice.ended(alice("DELETE", "environments/shop", status=202).json)
    assert (server.cloud.alive(), alice.get("environments")["items"], alice.state("shop")) == ([], [], "down")
    assert [each["action"] for each in pages(alice, "operations")] == ["down", "scale", "up"]


def test_pages_leave_nothing_out(server, alice):
    names = ["a", "b", "c", "d", "e"]
    for operation in [alice.submit(name, "up", file=ONE) for name in reversed(names)]:
        alice.ended(operation)
    server.caller("bob").up("a")
    assert [each["name"] for each in pages(alice, "environments")] == names
    root = server.caller("root", admin=True)
    first = root.get("environments?everybody=true&limit=5")
    assert [each["owner"] for each in root.get(f"environments?everybody=true&cursor={first['next']}")["items"]] == [
        "bob"
    ]


def test_a_key_makes_a_repeat_harmless_and_is_its_owners_alone(server, alice):
    before = alice.up("shop", ttl=3600)["expires"]
    key, path = {"Idempotency-Key": "once"}, "environments/shop/operations"
    first, again = (alice("POST", path, {"action": "extend", "by": 86400}, key, 202).json for _ in range(2))
    assert first["id"] == again["id"]
    assert alice.ended(again)["result"]["expires"][11:] == before[11:]
    assert len(alice.get("operations")["items"]) == 2
    assert alice("POST", path, {"action": "extend", "by": 5}, key, 409).error["code"] == "conflict"
    assert server.caller("bob")("PUT", "environments/shop", {"file": ONE}, key, 202).json["id"] != first["id"]


def test_operations_take_turns_and_can_be_cancelled(server, alice):
    server.cloud.fail("build", "machine", "slow")
    up = alice.submit("shop", "up", file=ONE)
    down, stop = alice.submit("shop", "down"), alice.submit("shop", "stop")
    eventually(lambda: alice.state("shop") == "creating")
    assert alice("POST", f"operations/{stop['id']}/cancel", status=202).json["status"] == "cancelled"
    assert alice.get(f"operations/{down['id']}")["status"] == "queued"
    alice("POST", f"operations/{up['id']}/cancel", status=202)
    alice.ended(up, "cancelled")
    alice.ended(down)
    assert server.cloud.alive() == []


def test_events_stream_from_before_the_start_to_the_end_and_resume(alice):
    def read(response):
        lines = response.read().decode().splitlines()
        assert lines[-3] == "event: end"
        return [json.loads(line[6:]) for line in lines[:-3] if line.startswith("data: ")]

    alice.submit("shop", "up", file=ONE)
    with closing(alice.open("GET", "environments/shop/events/stream")) as connection:
        response = connection.getresponse()
        assert response.headers["Content-Type"].startswith("text/event-stream")
        alice.submit("shop", "down")
        streamed = read(response)
    assert (streamed, streamed[-1]["status"]) == (alice.events("shop"), "down")
    resume = {"Last-Event-ID": str(streamed[2]["number"])}
    with closing(alice.open("GET", "environments/shop/events/stream", headers=resume)) as connection:
        assert read(connection.getresponse()) == streamed[3:]


def test_every_error_has_one_shape_and_quotes_no_input(server, alice, monkeypatch):
    replies = [
        Caller(server.url, None)("GET", "environments", status=401),
        alice("GET", "environments?owner=bob", status=403),
        alice("GET", "environments/absent", status=404),
        alice("GET", "nothing", status=404),
        alice("PATCH", "environments", status=405),
        alice("PUT", "environments/shop", '{"file": "hunter', status=422),
        alice("PUT", "environments/shop", {"env": {"A": ["hunter"]}}, status=422),
        alice("PUT", "environments/shop", '{"file": "\\ud800", "vars": {"a": NaN}}', status=422),
        alice(
            "PUT", "environments/shop", {"file": "machines:\n  box:\n    cuont: 2", "file_name": "x.yaml"}, status=422
        ),
    ]
    assert {"file": "x.yaml", "line": 3}.items() <= replies[-1].error["problems"][-1].items()
    for error, status in ((UnavailableError("postgresql://hunter"), 503), (KeyError("hunter"), 500)):
        monkeypatch.setattr(server.core.tokens, "get", lambda _, error=error: (_ for _ in ()).throw(error))
        replies.append(alice("GET", "/healthz", status=status))
    for reply in replies:
        assert set(reply.error) == {"code", "message", "exit_code", "problems", "never", "advice", "request_id"}
        assert reply.error["request_id"] == reply.headers["X-Request-Id"]
        assert "hunter" not in reply.text


def test_health_metrics_and_logs(server, alice, caplog):
    caplog.set_level(logging.INFO, "encamp")
    caplog.handler.setFormatter(logs._Json())
    anybody = Caller(server.url, None)
    assert anybody.get("/healthz") == {"status": "ok"}
    alice.ended(alice("PUT", "environments/shop", {"file": WEB, "env": WORD}, {"X-Request-Id": "trace-1"}).json)
    text = anybody("GET", "/metrics", status=200).text
    samples = {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}
    assert samples["encamp_environments", "ready"] == 1
    assert samples["encamp_http_request_seconds_count", "PUT", "/api/v1/environments/{name}", "202"] >= 1
    assert not any(word in text for word in ("shop", "alice"))
    (line,) = [each for each in map(json.loads, caplog.text.splitlines()) if each.get("request_id") == "trace-1"]
    assert (line["owner"], line["method"], line["status"]) == ("alice", "PUT", 202)
    assert not any(secret in caplog.text for secret in ("hunter", alice.token))
