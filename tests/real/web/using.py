"""What a person does on the page."""

from playwright.sync_api import expect


def sign_in(page, caller, address=""):
    page.goto(f"{caller.url}/{address}")
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type(caller.token)
    page.keyboard.press("Enter")


def tab_to(page, element):
    expect(element).to_be_visible()
    for _ in range(40):
        if element.evaluate("it => it === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("the keyboard cannot reach it")


def press(page, name, role="button"):
    tab_to(page, page.get_by_role(role, name=name, exact=True))
    page.keyboard.press("Enter")


def enter(page, label, text):
    tab_to(page, page.get_by_label(label, exact=True))
    page.keyboard.press("Control+a")
    page.keyboard.type(text)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def notices(page):
    return page.locator("#notices")


def polls(page, count=2):
    """Waits until the view has asked for news so many times, and so has drawn all but the last."""
    for _ in range(count):
        page.wait_for_event("response", lambda answer: answer.url.split("?")[0].endswith(("/logs", "/calendar")))


def actions_of(caller):
    return [(each["action"], each["status"]) for each in reversed(caller.get("operations")["items"])]
