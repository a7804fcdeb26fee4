"""The installed Chromium, driven by Playwright."""

import contextlib
import json

from tests.support.processes import needs, needs_module

PHONE = {"width": 390, "height": 800}
_OFF_SCREEN = """() => [...document.querySelectorAll("body *")]
    .filter((e) => e.checkVisibility() && !e.closest("pre, option"))
    .filter((e) => e.getBoundingClientRect().right > innerWidth + 1
        || (getComputedStyle(e).textOverflow === "ellipsis" && e.scrollWidth > e.clientWidth))
    .map((e) => e.outerHTML.slice(0, 100))"""
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    needs_module("playwright")
    program = needs("chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@contextlib.contextmanager
def watched_page(browser):
    """Fails on a script error, a breach of the content security policy, or injected markup."""
    page, complaints = browser.new_page(), []
    page.clock.install()
    page.on("pageerror", complaints.append)
    page.on("console", lambda m: "Failed to load" in m.text or complaints.append(m.text))
    try:
        yield page
        assert page.evaluate("window.injected") is None
        assert not page.locator("main img, main b").count()
    finally:
        page.close()
    assert not complaints


def next_update(page, view="state"):
    """Has the dashboard update now, and waits until it asks for the one after."""
    for _ in range(2):
        page.wait_for_timeout(50)
        with page.expect_response(f"**/{view}?*"):
            page.clock.fast_forward(2000)


def give_key(page, key):
    page.get_by_role("dialog").locator("input").fill(key)
    page.keyboard.press("Enter")


def keep_key(page, key):
    """As if it had been given to the dashboard before."""
    page.add_init_script(f"sessionStorage.setItem('cordis.key', {json.dumps(key)})")


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))


def double_click(page, button, between):
    """`between()` waits for what the first click does."""
    button.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        between()


def off_screen(page):
    """What lies past the right edge or is cut short, once all is unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    return page.evaluate(_OFF_SCREEN)
