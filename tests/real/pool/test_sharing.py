"""A host that goes back to the pool keeps no colleague's key."""

import pytest

from tests.server import conftest as rig

pytestmark = pytest.mark.real
serve = rig.serve


def test_a_colleagues_key_goes_with_the_host(serve, hosts, tmp_path):
    server = serve()
    root, alice, bob = server.caller("root", admin=True), server.caller("alice"), server.caller("bob")
    login = {"address": "192.0.2.11", "port": str(hosts.port), "user": "root", "key": str(hosts.key)}
    root("POST", "pool/hosts", {"name": "node-1", "properties": login}, status=201)
    alice.up("lab", "ttl: 1h\nmachines: {m: {provider: pool}}")
    alice.do("lab", "share", colleague="bob")
    [text] = bob.get("environments/lab/logins?owner=alice")["keys"].values()
    (key := tmp_path / "bobs").touch(0o600)
    key.write_text(text)
    assert hosts.lets_in("node-1", key)
    alice.do("lab", "down")
    assert not hosts.lets_in("node-1", key)
    assert hosts.keys("node-1") == [hosts.own_line]
