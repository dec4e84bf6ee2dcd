"""Polling changes no choice, an action is sent once and reaches an outcome, and a deletion is named first."""

import re

import pytest
from playwright.sync_api import expect

from tests.real.web.using import actions_of, button, notices, polls, region, sign_in
from tests.server.rig import bundle

pytestmark = pytest.mark.real

SHOP = "ttl: 4h\ndefaults: {provider: lab}\nmachines: {app: {count: 2}, db: {count: 3}}"
WITH_A_STEP = "machines: {box: {provider: local}}\nconfigure: [{playbook: site.yml}]"


def playbook(*tasks):
    return bundle(("site.yml", f"- {{hosts: all, gather_facts: false, tasks: [{', '.join(tasks)}]}}".encode()))


def machines_of(caller):
    return [each["name"] for each in caller.get("environments/shop")["machines"]]


def scale(page, count):
    expect(button(page, "Scale")).not_to_have_attribute("aria-busy", "true")
    page.get_by_label("Count").fill(str(count))
    button(page, "Scale").click()


def test_a_group_stays_chosen_at_0_and_scaling_down_names_what_goes(serve, page):
    alice = serve().caller("alice")
    alice.up("shop", SHOP)
    sign_in(page, alice, "#/environments/alice/shop")
    group, count, dialog = page.get_by_label("Group"), page.get_by_label("Count"), page.get_by_role("dialog")
    scale(page, 0)
    expect(dialog).to_contain_text("This deletes app-1, app-2.")
    button(page, "Scale it down").click()
    expect(region(page, "Machines")).not_to_contain_text("app-")
    expect(group).to_have_value("app")
    scale(page, 2)
    expect(region(page, "Machines")).to_contain_text("app-2")
    assert machines_of(alice) == ["app-1", "app-2", "db-1", "db-2", "db-3"]

    group.select_option("db")
    expect(count).to_have_value("3")
    scale(page, 2)
    expect(dialog).to_contain_text("This deletes db-3.")
    alice.do("shop", "scale", counts={"db": 4, "app": 0})
    button(page, "Scale it down").click()
    expect(dialog).to_contain_text("This deletes db-3, db-4.")
    button(page, "Keep it").click()
    polls(page)
    assert (group.input_value(), count.input_value(), len(machines_of(alice))) == ("db", "2", 4)

    alice.do("shop", "stop")
    page.reload()
    expect(page.locator(".summary .badge")).to_have_text("stopped")
    expect(group.get_by_role("option")).to_have_text(["app", "db"])
    scale(page, 1)
    expect(page.locator(".summary .badge")).to_have_text("partly stopped")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
def test_an_action_happens_once_whatever_is_doubled_lost_or_restarted(serve, page):
    server = serve()
    alice = server.caller("alice")
    alice.up("shop", SHOP)
    sign_in(page, alice, "#/environments/alice/shop")
    button(page, "Extend").click()
    expect(notices(page)).to_contain_text("extend is done")
    page.mouse.down(click_count=2)  # the second half of a double click, after a server that was very quick
    page.mouse.up(click_count=2)

    page.route("**/shop/operations?*", lambda route: (route.fetch(), route.abort()), times=1)  # the answer is lost
    page.get_by_label("Hours").fill("2")
    button(page, "Extend").dblclick()
    expect(button(page, "Extend")).to_have_attribute("aria-busy", "true")
    expect(notices(page)).to_contain_text("extend is done")
    expect(page.locator(".summary")).to_contain_text(re.compile(r"(6h 5\dm|7h) left"))

    server.cloud.weather.build = 2
    scale(page, 3)
    expect(notices(page)).to_contain_text("scale is under way")
    server.__exit__()
    expect(notices(page)).to_contain_text("does not answer")
    server.__enter__()
    expect(notices(page)).to_contain_text("scale is done")
    expect(notices(page)).not_to_contain_text("does not answer")
    assert actions_of(alice) == [(action, "succeeded") for action in ("up", "extend", "extend", "scale")]


def test_a_failed_first_up_is_found_from_the_list_with_its_advice_and_whole_output(serve, page, photograph):
    alice = serve(allow=["local"]).caller("alice")
    steps = playbook("{debug: {msg: the disk is nearly full}}", "{name: Unpack, fail: {msg: no room}}")
    alice.ended(alice.submit("shop", "up", file=WITH_A_STEP, bundle=steps), "failed")
    sign_in(page, alice)
    region(page, "Latest failures").get_by_role("link", name="shop").click()
    expect(region(page, "Operations")).to_contain_text("Mend the cause, then run encamp up -e shop")
    for said in ("ok: [box]", "the disk is nearly full", "no room", "failed=1"):
        expect(region(page, "Playbook output")).to_contain_text(said)
    photograph("failure", whole=True)


def test_a_playbook_is_cancelled_or_cut_short_and_its_output_outlasts_other_operations(serve, page, photograph):
    server = serve(allow=["local"])
    alice, output = server.caller("alice"), region(page, "Playbook output")

    def begin(task):
        steps = playbook(f"{{name: {task}, raw: sleep 600}}")
        alice.submit("shop", "up", file=f"ttl: 1h\n{WITH_A_STEP}", bundle=steps)

    begin("First")
    sign_in(page, server.caller("root", admin=True), "#/environments/alice/shop")
    expect(output).to_contain_text("TASK [First]")
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text("Cancel the up of alice's shop?")
    button(page, "Cancel it").click()
    expect(region(page, "Operations")).to_contain_text("cancelled")
    for _ in range(11):
        alice.do("shop", "extend", by=60)
    page.reload()
    expect(output).to_contain_text("TASK [First]")

    begin("Second")
    expect(output).to_contain_text("TASK [Second]")
    button(page, "Down").dblclick()
    for said in ("Take alice's shop down?", "This deletes the machine box.", "This cancels the up by alice."):
        expect(page.get_by_role("dialog")).to_contain_text(said)
    photograph("down")
    button(page, "Take it down").click()
    expect(notices(page)).to_contain_text("down is done")
    assert actions_of(alice)[-1] == ("down", "succeeded")


def test_nothing_of_one_member_stays_for_the_next(serve, page):
    server = serve()
    alice, bob = server.caller("alice"), server.caller("bob")
    alice.up("merger", SHOP)
    server.cloud.weather.build = 2
    sign_in(page, alice)
    page.get_by_role("link", name="merger").click()
    scale(page, 3)
    expect(notices(page)).to_contain_text("merger: scale is under way")
    button(page, "Sign out").click()
    page.get_by_label("Token", exact=True).fill(bob.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("None is up")).to_be_visible()
    alice.ended(alice.get("operations")["items"][0])
    page.wait_for_event("response", lambda answer: "/environments?" in answer.url)
    assert "merger" not in page.content() + page.url + page.title()
    page.go_back()
    expect(page.locator("#caller")).to_have_text("bob")
    assert "merger" not in page.content()
    assert bob.get("audit")["items"] == []


def test_a_reload_while_the_server_is_away_keeps_the_member_signed_in(serve, page):
    sign_in(page, serve().caller("alice"))
    expect(page.get_by_text("None is up")).to_be_visible()
    page.route("**/me?", lambda route: route.fulfill(status=503, body="away"), times=1)
    page.reload()
    expect(page.get_by_text("None is up")).to_be_visible()
    expect(notices(page)).to_be_hidden()
