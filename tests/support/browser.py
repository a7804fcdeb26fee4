"""The installed Chromium, driven by Playwright."""

import contextlib

from tests.support.processes import needs, needs_module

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


def next_update(page):
    """Has the dashboard update now, and waits until it asks for the one after."""
    for _ in range(2):
        page.wait_for_timeout(50)
        with page.expect_response("**/state?*"):
            page.clock.fast_forward(2000)


def give_key(page, key):
    page.get_by_role("dialog").locator("input").fill(key)
    page.keyboard.press("Enter")
