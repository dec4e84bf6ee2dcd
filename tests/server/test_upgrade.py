"""Operations that version 0.1.0 had queued, in its own bytes."""

import json
import time
from contextlib import closing

from encamp.store.queue import Queue, QueuedOperation
from encamp.store.store import Store
from encamp.text import digest

UP = (
    '{"file":"machines: {web: {provider: lab, count: 2}}","bundle":"","env":{},"vars":{},"ttl":3600.0,"replace":[],'
    '"reset":false,"file_name":"encamp.yaml","source":"","named":true,"time_zone":null,"action":"up",'
    '"keep_on_failure":false,"undo_if_cancelled":false,"tethered":false}'
)
# Each with its fingerprint under the Idempotency-Key `key-N`, for the environment `shop`.
QUEUED = {
    UP: "c11604c1ac0b99aff5f26a21275d8818b82889117b03630ed7f6daced8501c9d",
    '{"action":"scale","counts":{"web":2},"remove":["web-1"]}': (
        "8b4ab3a5d94e3b9baf22826f3c21839cc9d42ff830d8a4326becc1ef6be008f5"
    ),
    '{"action":"stop","patterns":["web-2"]}': "7fee859724f3c606b53140521d76130a2e00d589d548d7c70ec80d38a0a1d36f",
    '{"action":"start","patterns":[]}': "26b07f5dedd3904c7faafefd497d82faa353ede3e51e09f93777a78c21d0b345",
    '{"action":"extend","by":600.0}': "185a6b16f3a241ab05f05f316c1197771caab169f50749cd0ebf07f17f1b93e9",
    '{"action":"do","step":"Backup","package":null,"hosts":[],"vars":{}}': (
        "0f4a745b63718ea5793a2a7cc718911eca343d56bc02747e3bb4c5f8fc603481"
    ),
    '{"action":"move","start":"+1h"}': "84bd669b782077c688cd721b4fd28d4b4c2060163c5c2dd965ec1da71f3e8d3d",
    '{"action":"down","purge":false}': "5a5583afc994db8c405a4a5765e4853abea3c2e2dea88f03798b643bfd752eea",
}


def test_they_run_and_a_client_that_repeats_one_gets_the_same_operation(serve, tmp_path):
    now = time.time()
    with closing(Store(tmp_path / "server/home", seal=True)) as store:
        queue = Queue(store)
        for n, (body, fingerprint) in enumerate(QUEUED.items()):
            action = json.loads(body)["action"]
            operation = QueuedOperation(
                f"op{n}", "alice", "shop", action, "alice", now, digest(f"key-{n}"), fingerprint
            )
            queue.add(operation, body.encode(), lambda *_: None)
        queue.begin(queue.get("op0"), {"new": True, "expires": now, "overrides": ""}, now)  # it was under way
    alice = serve().caller("alice")
    alice.ended({"id": "op7"})
    ended = [alice.get(f"operations/op{n}") for n in range(len(QUEUED))]
    outcomes = [each["error"]["code"] if each["error"] else each["result"]["status"] for each in ended]
    assert outcomes == ["ready", "ready", "stopped", "ready", "ready", "not_found", "invalid", "down"]
    assert [each["name"] for each in ended[1]["result"]["machines"]] == ["web-2", "web-3"]
    for n, body in enumerate(QUEUED):
        again = alice("POST", "environments/shop/operations", body, {"Idempotency-Key": f"key-{n}"}, status=202)
        assert again.json["id"] == f"op{n}"
