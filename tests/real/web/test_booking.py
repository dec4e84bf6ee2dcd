"""Offers of free windows, bookings, and the page on a phone."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.real.web.using import actions_of, button, notices, region, sign_in

pytestmark = pytest.mark.real

LINES_OF_TEXT = """all => all.map(it => {
    const text = document.createRange();
    text.selectNode(it.lastChild);
    return text.getClientRects().length;
})"""
LONG = "a_very_long_name_" * 3 + "x"


@pytest.fixture
def server(serve):
    made = serve()
    made.caller("root", admin=True)("POST", "pool/imports", {"hosts": {"node-1": {}, "node-2": {}}}, status=200)
    return made


@pytest.fixture
def tomorrow():
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(days=1)


def in_prague(time, form):
    return time.astimezone(ZoneInfo("Europe/Prague")).strftime(form)


def book(caller, name, start, hosts=1):
    machines = f"machines: {{host: {{provider: pool, count: {hosts}}}}}"
    caller.up(name, f"lease: {{start: '{start.isoformat()}', for: 8h}}\n{machines}")


def find(page, after, hosts=1):
    page.get_by_label("Hosts", exact=True).fill(str(hosts))
    page.get_by_label("Not before").fill(in_prague(after, "%Y-%m-%dT%H:%M"))
    button(page, "Find").click()
    expect(button(page, "Book")).to_be_visible()


def accept(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    button(page, "Book").click()


def test_an_offer_stands_only_while_it_is_what_was_asked_and_still_free(server, page, tomorrow):
    alice, bob, finder = server.caller("alice"), server.caller("bob"), region(page, "Find a free window")
    sign_in(page, alice, "#/pool")
    find(page, tomorrow)
    page.get_by_label("Hours").fill("1e12")
    expect(button(page, "Book")).to_be_hidden()
    assert page.get_by_label("Hours").evaluate("it => it.validity.rangeOverflow")
    page.get_by_label("Hours").fill("8")

    find(page, tomorrow, hosts=2)
    accept(page, "my run")
    expect(notices(page)).to_contain_text("no spaces")
    book(bob, "quicker", tomorrow, hosts=2)
    expect(finder).to_contain_text("no longer free")
    expect(button(page, "Book")).to_be_hidden()
    expect(region(page, "Calendar").get_by_text("free", exact=True)).to_have_count(0)

    def lose_the_race(name, start, hosts):
        page.route("**/operations?*", lambda route: (book(bob, name, start, hosts), route.continue_()), times=1)

    find(page, later := tomorrow + timedelta(days=1), hosts=2)
    lose_the_race("second", later, 2)
    accept(page, "mine")
    expect(notices(page)).to_have_text(re.compile("^mine was not booked. That window is no longer free"))

    find(page, later := tomorrow + timedelta(days=2))
    lose_the_race("third", later, 1)
    server.__exit__()
    accept(page, "mine")
    expect(notices(page)).to_contain_text("Booking mine")
    server.__enter__()
    expect(finder).to_contain_text("node-2, in place of node-1.")
    expect(button(page, "Book")).to_be_hidden()
    assert actions_of(alice) == [("up", "failed"), ("up", "succeeded")]


def test_a_booking_speaks_of_its_start_in_the_browsers_zone_and_is_cancelled_as_one(server, page, tomorrow):
    alice, summary = server.caller("alice"), page.locator(".summary")
    book(alice, "lab", tomorrow, hosts=2)
    sign_in(page, alice, "#/environments/alice/lab")
    expect(summary).to_contain_text(re.compile(rf"from \d+ \w+, {in_prague(tomorrow, '%H:%M')}"))
    server.caller("root", admin=True)("PATCH", "pool/hosts/node-2", {"quarantine": "smoke"}, status=200)
    expect(summary).to_contain_text(re.compile(r"degraded\s*starts in (1d|2[23]h)"))
    expect(button(page, "Stop")).to_be_hidden()
    button(page, "Cancel booking").click()
    expect(page.get_by_role("dialog")).to_contain_text("Others can then book node-1.")
    expect(page.get_by_role("dialog")).not_to_contain_text("volume")
    button(page, "Give it up").click()
    expect(summary).to_contain_text("down")


def test_every_view_and_message_fits_a_phone(server, page, photograph, tomorrow):
    def fits(name):
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"], name
        photograph(f"phone-{name}", whole=True)

    def says(text):
        expect(notices(page).get_by_text(text)).to_be_in_viewport(ratio=1)
        button(page, "Dismiss").click()
        expect(notices(page)).to_be_hidden()

    alice = server.caller("alice")
    alice.up(LONG, f"ttl: 234m\nmachines: {{web: {{provider: lab, count: 2}}}}\noutputs: {{url: {LONG * 2}}}")
    book(alice, "lab", tomorrow)
    page.set_viewport_size({"width": 390, "height": 720})
    page.goto(server.url)
    page.get_by_label("Token", exact=True).fill("encamp_wrong")
    page.keyboard.press("Enter")
    says("not this server's")
    fits("sign-in")

    sign_in(page, alice)
    expect(page.get_by_role("link", name=LONG)).to_be_visible()
    fits("list")
    expect(page.get_by_role("row", name=LONG)).to_contain_text(re.compile(r"3h 5\dm left"))
    for width in (1280, 820, 390, 320):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.locator(".time").evaluate_all(LINES_OF_TEXT) == [1, 1]
        fits(f"list-{width}")
    page.set_viewport_size({"width": 390, "height": 720})
    page.get_by_role("link", name=LONG).click()
    expect(region(page, "Timeline").get_by_role("listitem").first).to_be_visible()
    fits("environment")

    page.get_by_role("link", name="Pool").click()
    find(page, tomorrow)
    accept(page, "lab")
    says("choose another name")
    calendar = page.get_by_role("group", name="Hosts and their bookings")
    assert calendar.evaluate("it => (it.scrollIntoView(), it.scrollLeft = 999, it.scrollLeft)") > 300
    expect(region(page, "Calendar").get_by_text("node-1")).to_be_in_viewport(ratio=0.9)
    fits("pool")
