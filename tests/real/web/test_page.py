"""The web page in headless Chromium."""

import dataclasses
import http.server
import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from encamp.compat import blazar
from encamp.snapshots.shape import shape_of
from encamp.store.store import Batch
from tests.real.web.using import enter, notices, press, region, sign_in
from tests.server.rig import LAB, bundle

pytestmark = pytest.mark.real

MARKUP = "<img src=x onerror=alert(1)></pre><b id=injected>"
SHOP = """
ttl: 4h
defaults: {provider: lab, networks: [backend]}
networks: {backend: {}}
volumes: {data: {size: 10GiB}}
machines:
  db: {volumes: [data]}
  web: {count: 2}
  proxy: {provider: local, ready: login, networks: null, vars: {to: "${machines.web-1.address}"}}
configure: [{playbook: site.yml, hosts: proxy, after: [db, web]}]
outputs: {url: "http://${machines.proxy.address}"}
"""
PLAYBOOK = b"""
- hosts: all
  gather_facts: false
  tasks:
    - {name: Write the configuration, copy: {content: "{{ to }}", dest: ./upstream}}
    - {name: Check the configuration, command: cat ./upstream}
    - {name: Wait for the back end, command: sleep 2}
"""


def test_an_environment_is_watched_and_changed_by_keyboard_alone(serve, page, photograph):
    server = serve(providers=LAB, allow=["local"])
    server.cloud.weather.build = 1.5
    alice = server.caller("alice")
    sign_in(page, alice)
    expect(page.get_by_text("None is up")).to_be_visible()
    operation = alice.submit("shop", "up", file=SHOP, bundle=bundle(("site.yml", PLAYBOOK)))
    expect(page.get_by_role("row", name="shop")).to_contain_text(re.compile(r"(3h 5\dm|4h) left"))
    press(page, "shop", "link")
    expect(region(page, "Playbook output")).to_contain_text("Wait for the back end")
    alice.ended(operation)
    summary, boxes = page.locator(".summary"), region(page, "Resources").get_by_role("listitem")
    expect(summary).to_contain_text("ready")
    expect(boxes.filter(has_text="· ready")).to_have_count(8)
    expect(region(page, "Timeline").get_by_role("listitem").filter(has_text="machines.db")).to_have_text(
        re.compile(r"[1-9]\d*(\.\d)?s$")
    )
    photograph("environment-light", whole=True)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    press(page, "Switch theme")
    assert page.evaluate(background) != light
    page.evaluate("document.activeElement.blur()")
    photograph("environment-dark")

    enter(page, "Hours", "2")
    press(page, "Extend")
    expect(summary).to_contain_text(re.compile(r"5h 5\dm left"))
    enter(page, "Count", "9")
    press(page, "Scale")
    expect(boxes.filter(has_text="machine · 9/9 ready")).to_have_count(1)
    press(page, "Stop")
    expect(summary).to_contain_text("stopped")
    press(page, "Start")
    expect(summary).to_contain_text("ready")
    expect(page.get_by_role("button", name="Start")).to_be_focused()
    press(page, "Down")
    press(page, "Keep it")
    assert alice.get("operations")["items"][0]["action"] == "start"
    press(page, "Down")
    press(page, "Take it down")
    expect(summary).to_contain_text("down")
    assert not server.cloud.alive()
    expect(page.get_by_role("heading", name="shop")).to_be_focused()


def test_snapshots_faults_spares_and_images_are_shown(serve, page, photograph):
    def rewrite(name, records=(), **fields):
        """The cloud in memory has no snapshots, faults or images."""
        environment = dataclasses.replace(store.environment("alice", name), **fields)
        store.write(environment, Batch(environment=True, records={each.key: each for each in records}))

    server = serve()
    alice, store, service = server.caller("alice"), server.core.store, server.core.service("alice")
    alice.up("shop", "machines: {web: {provider: lab, count: 2}}")
    context = service.reading(service.stored("shop"))
    machine = context.records["machines.web-2"]
    part = dataclasses.replace(machine, key="snapshots.clean-abcd.disk", kind="volume", profile=None)
    clean = {"created": context.clock(), "parts": [part.key], "shape": shape_of(context)}
    alice.do("shop", "scale", counts={"web": 3})
    records, sides = [part, dataclasses.replace(machine, state="stopped", paused=True)], [["web-1"], ["web-2", "web-3"]]
    rewrite("shop", records, status="stopped", partitions=[sides], snapshots={"clean": clean})
    for name, fields in (("next", {"spare": "x"}), ("holder", {"image": {"name": "base", "id": "i", "keep": 60}})):
        alice.up(name, ttl=3600)
        rewrite(name, **fields)

    sign_in(page, alice)
    expect(region(page, "Images").get_by_role("row", name="base")).to_contain_text(re.compile("base.*left"))
    expect(page.get_by_role("link", name="holder")).to_have_count(1)
    expect(page.get_by_role("row", name="next").locator(".badge")).to_have_text(["ready", "spare"])
    expect(page.get_by_role("row", name="shop").locator(".badge")).to_have_text(["partly paused", "partitioned"])
    photograph("images")
    page.get_by_role("link", name="shop").click()
    expect(region(page, "Partitions").get_by_role("cell")).to_have_text(["web-1", "web-2, web-3"])
    expect(region(page, "Snapshots")).to_contain_text(re.compile("clean.*no longer fits: .*web-3"))
    boxes = region(page, "Resources").locator(".note")
    expect(boxes).to_have_text(["machine · ready", "machine · paused", "machine · ready"])
    photograph("snapshots", whole=True)
    press(page, "Down")
    expect(page.get_by_role("dialog")).to_contain_text("This deletes the snapshot clean.")
    expect(page.get_by_role("dialog")).not_to_contain_text("abcd")


def test_a_free_window_is_found_and_booked_on_the_calendar(serve, page, photograph):
    server = serve()
    admin, alice, bob = server.caller("root", admin=True), server.caller("alice"), server.caller("bob")
    hosts = {f"node-{number}": {"gpu": "a100" if number < 3 else "none", "note": MARKUP} for number in range(1, 7)}
    admin("POST", "pool/imports", {"hosts": hosts}, status=200)
    tomorrow = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(days=1)
    admin(
        "POST", "pool/maintenance", {"names": ["node-6"], "start": "+2d", "length": 86400, "reason": MARKUP}, status=201
    )
    machines = "machines: {host: {provider: pool, count: 2, where: 'gpu == \"a100\"'}}"
    bob.up("secret-project", f"lease: {{start: '{tomorrow.isoformat()}', for: 30h}}\n{machines}")

    sign_in(page, alice)
    press(page, "Pool", "link")
    calendar = region(page, "Calendar")
    expect(calendar.get_by_role("img", name=re.compile("^booked"))).to_have_count(2)
    enter(page, "Hosts", "2")
    enter(page, "Hours", "36")
    enter(page, "Requirement", "gpo == 1")
    press(page, "Find")
    expect(notices(page)).to_contain_text("gpu")
    enter(page, "Requirement", 'gpu == "a100"')
    press(page, "Find")
    expect(calendar.get_by_text("free", exact=True)).to_have_count(2)
    photograph("pool")
    enter(page, "Name", "training")
    press(page, "Book")
    expect(calendar.get_by_role("link", name="training")).to_have_count(2)
    expect(page.get_by_text("is booked from")).to_be_focused()
    booked = alice.get("environments/training")
    assert (booked["status"], [each["id"] for each in booked["machines"]]) == ("scheduled", ["node-1", "node-2"])
    assert datetime.fromisoformat(booked["starts"]) >= tomorrow + timedelta(hours=30)
    assert "secret-project" not in page.content()
    assert not page.locator("#injected").count()


def test_markup_stays_text_and_the_browser_refuses_any_other_way(serve, page):
    alice = serve().caller("alice")
    alice.up("odd", f"machines: {{box: {{provider: lab}}}}\noutputs: {{'{MARKUP}': '{MARKUP}'}}")
    sign_in(page, alice, "#/environments/alice/odd")
    expect(region(page, "Outputs").get_by_text(MARKUP)).to_have_count(2)
    assert not page.locator("#injected").count()
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }")


def test_a_token_shows_its_owners_environments_alone_and_only_while_it_is_valid(serve, page):
    server = serve()
    alice, bob = server.caller("alice"), server.caller("bob")
    bob.up("private")
    page.goto(server.url)
    page.get_by_label("Token", exact=True).fill("encamp_wrong")
    page.keyboard.press("Enter")
    expect(notices(page)).to_contain_text("token")
    expect(page.get_by_role("navigation")).to_be_hidden()
    sign_in(page, alice)
    expect(page.get_by_text("None is up")).to_be_visible()
    page.goto(f"{server.url}/#/environments/bob/private")
    expect(region(page, "Refused")).to_contain_text("only an administrator")
    page.wait_for_timeout(2500)  # two polls, if there were any
    assert [each["action"] for each in alice.get("audit")["items"]] == ["refused"]
    assert "machines.box" not in page.content()
    press(page, "Environments", "link")
    alice("DELETE", f"tokens/{alice.get('tokens')['items'][0]['id']}", status=200)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(notices(page)).to_contain_text("revoked")
    assert page.evaluate("sessionStorage.length") == 0


def test_another_site_can_neither_act_as_the_user_nor_frame_the_page(serve, page):
    alice = serve().caller("alice")
    alice.up("mine")
    sign_in(page, alice)
    expect(page.get_by_role("link", name="mine")).to_be_visible()
    assert not page.context.cookies()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        visitor, target = page.context.new_page(), f"{alice.url}/api/v1/environments/mine/operations"
        visitor.goto(f"http://127.0.0.1:{other.server_port}/")
        with visitor.expect_console_message(lambda said: "frame-ancestors" in said.text):
            visitor.set_content(f'<iframe src="{alice.url}/"></iframe><form method=post action="{target}"></form>')
        with visitor.expect_response(target) as answer:
            visitor.evaluate("document.forms[0].submit()")
        other.shutdown()
    assert answer.value.status == 401
    assert alice.state("mine") == "ready"


def test_a_colleague_sees_what_is_shared_and_is_offered_no_change(serve, page):
    server = serve()
    alice, bob = server.caller("alice"), server.caller("bob")
    alice.up("later", "lease: {start: +1d, for: 1h}\nmachines: {box: {provider: lab}}")
    alice.do("later", "share", colleague="bob")
    sign_in(page, bob)
    page.get_by_role("link", name="later").click()
    expect(page.locator(".summary")).to_contain_text("shared with bob")
    expect(region(page, "Playbook output")).to_contain_text("No step")
    expect(region(page, "Actions")).to_be_hidden()
    alice.do("later", "share", colleague="bob", revoke=True)
    expect(region(page, "Refused")).to_contain_text("not shared that with you")


def test_the_calendar_shows_a_partly_booked_host(serve, page):
    server = serve(routers=lambda core: [blazar.router(core)])
    hosts = {"node-1": {"vcpus": "8", "memory_mb": "8192", "local_gb": "100"}}
    server.caller("root", admin=True)("POST", "pool/imports", {"hosts": hosts}, status=200)
    small = {"resource_type": "virtual:instance", "amount": 1, "vcpus": 2, "memory_mb": 512, "disk_gb": 0}
    end = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%d %H:%M}"
    for owner in "alice", "bob":
        caller = server.caller(owner)
        lease = {"name": "job", "start_date": "now", "end_date": end, "reservations": [small], "events": []}
        caller("POST", "/v1/leases", lease, {"X-Auth-Token": caller.token}, status=201)

    sign_in(page, server.caller("carol"))
    press(page, "Pool", "link")
    calendar = region(page, "Calendar")
    expect(calendar.get_by_text("partial", exact=True)).to_be_visible()
    bars = calendar.get_by_role("img", name=re.compile("^booked"))
    expect(bars).to_have_count(2)
    assert bars.first.bounding_box()["y"] != bars.last.bounding_box()["y"]
