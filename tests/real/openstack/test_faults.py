"""The real services behind a proxy that fails as load balancers do."""

import json
import threading
import time

import pytest

from tests.real.openstack.proxy import behind_a_proxy

pytestmark = pytest.mark.real
HTML = {"Content-Type": "text/html"}
PAGE = b"<html><head><title>Oops</title></head><body><h1>Service Unavailable</h1></body></html>"


def done_but_503(call):
    assert call.forward()[0] < 300
    return 503, HTML, PAGE


def with_metadata(**metadata):
    def answer(call):
        body = json.loads(call.body)
        body["server"]["metadata"] |= metadata
        call.body = json.dumps(body).encode()
        return call.forward()

    return answer


def test_os_cacert_is_trusted_beside_a_named_cloud(lab):
    certificate = lab.folder / "proxy.pem"
    lab.cloud.network("private", "198.51.100.0/25")
    behind_a_proxy(lab, certificate)
    lab.declare("machines: {box: {}}")
    assert "OS_CACERT" in lab.run("check", status=1).stderr
    lab.run("check", env={"OS_CACERT": str(certificate)})


def test_faults_on_the_way_make_no_twin_and_lose_no_change(lab):
    cloud, certificate = lab.cloud, lab.folder / "proxy.pem"
    cloud.network("private", "198.51.100.0/25")
    before = cloud.everything()
    proxy = behind_a_proxy(lab, certificate)
    file = """
        volumes: {data: {size: 1GiB}}
        security_groups: {a: {allow: [22]}, b: {allow: [80]}, c: {allow: [443]}}
        machines: {box: {security_groups: [%s]}}
    """
    lab.declare(file % "a", call_timeout="20s")
    assert "cacert" in lab.run("check", status=1).stderr

    path = f"/users/{lab.user}/application_credentials"
    made = cloud.make("identity", path, "application_credential", name="ci")
    auth = {"application_credential_id": made["id"], "application_credential_secret": made["secret"]}
    auth["auth_url"] = lab.auth["auth_url"]
    lab.log_in(**proxy.overrides, cacert=str(certificate), auth_type="v3applicationcredential", auth=auth)

    def expire(call):
        proxy.expire_tokens()
        time.sleep(1.1)  # two tokens of one second can be the same
        return call.forward()

    proxy.page_size = 2
    for create in ("/servers$", "/volumes$", "/security-groups$", "/os-keypairs$", "/security-group-rules$"):
        proxy.once(f"POST .*{create}", done_but_503)
    proxy.once("GET .*/flavors/detail", lambda _: (429, {"Retry-After": "2"}, b"slow down"))
    proxy.once("GET .*/images", lambda _: (502, HTML, PAGE))
    proxy.once("GET .*/networks", lambda _: (200, HTML, PAGE))
    proxy.once("GET .*/volumes/detail", lambda _: (time.sleep(60), (504, HTML, PAGE))[1])
    proxy.once("GET .*/servers/detail", expire)
    [box] = lab.json("up")["machines"]
    assert proxy.faults == []
    throttled, again = proxy.seen("GET .*/flavors/detail")[:2]
    assert again.time - throttled.time >= 2
    assert 401 in {call.status for call in proxy.calls}
    assert proxy.seen("GET .*/security-groups.*marker=")
    now = cloud.everything()
    counts = [len(now[kind]) - len(before[kind]) for kind in ("servers", "volumes", "security_groups", "keypairs")]
    assert counts == [1, 1, 3, 1]

    both_have_read, in_turn = threading.Barrier(2, timeout=18), threading.Lock()

    def together(call):
        both_have_read.wait()
        with in_turn:
            return call.forward()

    proxy.once("PUT .*/ports/", together)
    proxy.once("PUT .*/ports/", together)
    lab.declare(file % "b, c, a", call_timeout="20s")
    lab.run("up")
    assert 412 in {call.status for call in proxy.seen("PUT .*/ports/")}
    assert sorted(cloud.ports(box["id"])[0]["security_groups"]) == now["security_groups"]

    proxy.calls[:] = proxy.calls[-1:]
    proxy.once("DELETE .*/volumes/", expire)
    proxy.once("DELETE .*/servers/", done_but_503)
    lab.run("down")
    assert proxy.faults == []
    assert 401 in {call.status for call in proxy.calls}
    assert cloud.everything() == before


def test_failed_and_stuck_servers_are_replaced_while_the_healthy_stay(lab):
    lab.cloud.network("private", "198.51.100.0/25")
    before = lab.cloud.everything()
    proxy = behind_a_proxy(lab)
    proxy.once("POST .*/servers$", with_metadata(testbed_build_error="disk on fire"), b"machines.unlucky")
    lab.declare("""
        machines:
          unlucky: {}
          big: {size: unschedulable, fallback: [{size: small}]}
    """)
    done = lab.run("up")
    assert "disk on fire" in done.stderr
    assert "taking fallback 1: No valid host" in done.stderr
    servers = lab.cloud.all("servers")
    assert [(each["status"], each["flavor"]["original_name"]) for each in servers] == [("ACTIVE", "small")] * 2
    creates = [
        json.loads(call.body)["server"]["metadata"]["encamp.resource"] for call in proxy.seen("POST .*/servers$")
    ]
    assert (creates.count("machines.unlucky"), creates.count("machines.big")) == (2, 2)

    file = (lab.folder / "encamp.yaml").read_text()
    lab.write(file + "  stuck: {timeout: 1s, openstack: {metadata: {testbed_build_seconds: 20}}}\nretries: 1")
    assert lab.run("up", status=1).stderr.count("failed: timed out after 1s: it is in BUILD") == 2
    lab.write(file + "  huge: {size: unschedulable}")
    assert "No valid host" in lab.run("up", status=3).stderr
    assert {each["id"] for each in lab.cloud.all("servers")} == {each["id"] for each in servers}
    lab.run("down")
    assert lab.cloud.everything() == before
