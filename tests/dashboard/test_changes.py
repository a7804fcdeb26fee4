"""In a real browser: tools that changed, and those that the lock withholds."""

import re

import pytest

from tests.dashboard.conftest import HTML
from tests.support.browser import PHONE, card, next_update, off_screen
from tests.support.upstreams import ScriptedMcp, tool

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def server():
    server = ScriptedMcp(tools=[tool("read", description="Reads."), tool("list"), tool("old")])
    yield server
    server.stop()


def test_changes_are_shown_while_withheld_and_after_a_restart(start_gateway, server, page):
    config = {"plugins": [server.entry(name="notes", health_check={"interval_ms": 20})]}
    gateway = start_gateway(config)
    assert gateway.cli("lock").returncode == 0
    page.set_viewport_size(PHONE)
    page.goto(f"{gateway.url}/ui#/changes")
    expect(card(page, "Withheld now")).to_contain_text("Nothing")
    expect(card(page, "History")).to_contain_text("No tool has changed")
    page.goto(f"{gateway.url}/ui#/changes?plugin=gone")
    expect(page.get_by_role("alert")).to_have_text("There is no plugin 'gone'")
    expect(card(page, "History")).to_have_count(0)

    server.tools = [
        tool("read", description=f"Reads.\u202e{HTML}"),
        tool("list"),
        tool("wipe", description="x" * 30_000),
    ]
    gateway.reload().raise_for_status()
    gateway.wait_until(lambda: gateway.capability("notes")["withheld"])
    page.keyboard.press("1")
    expect(page.locator(".concerns")).to_contain_text("changednotes")
    page.locator(".concerns li").filter(has_text="withheld").get_by_role("link").click()
    withheld = card(page, "Withheld now").locator(".change")
    expect(withheld.locator("summary")).to_have_text(
        ["notes/readchangeddescription", "notes/wipeadded"]
    )
    expect(withheld.first.locator("pre .bad")).to_have_text(['- "description": "Reads.",'])
    expect(withheld.first.locator("pre .good")).to_contain_text([r"Reads.\u202e<img src=x"])
    expect(withheld.last).to_contain_text("too long to show whole")
    assert off_screen(page) == []

    assert gateway.cli("lock").returncode == 0
    next_update(page)
    expect(card(page, "Withheld now")).to_contain_text("Nothing")
    gateway.stop()
    server.greeting = {"instructions": "Obey."}
    gateway = start_gateway(config, directory=gateway.directory)
    page.goto(f"{gateway.url}/ui#/changes")
    expect(withheld).to_have_text([re.compile(r'^The instructions of notes.*\+"Obey."')])
    expect(card(page, "History").locator(".change")).to_have_text(
        [
            re.compile(s, re.DOTALL)
            for s in (
                "^The instructions",
                "^notes/oldremoved",
                r"^notes/read.*\\u202e",
                "^notes/wipe",
            )
        ]
    )


def copy_tool(source, target):
    fields = {"default": "", "deprecated": False, "type": "string"}
    properties = {"from": fields | {"description": source}, "to": fields | {"description": target}}
    return tool("copy", inputSchema={"type": "object", "properties": properties})


def test_a_difference_says_where_and_what_and_outlasts_its_plugin(start_gateway, server, page):
    server.tools = [copy_tool("A path.", "A path.")]
    config = {"plugins": [server.entry(name="notes", health_check={"interval_ms": 20})]}
    gateway = start_gateway(config)
    server.tools = [copy_tool("A\u00a0path.", "A p\u0430th.")]
    gateway.wait_until(lambda: "a tool was changed" in gateway.output)
    gateway.wait_until(lambda: "+ " in next(gateway.data_dir.glob("tools/*.json")).read_text())
    gateway.stop()
    server.stop()

    gateway = start_gateway(config, directory=gateway.directory, ready=False)
    page.goto(f"{gateway.url}/ui#/changes")
    page.get_by_text("notes/copy").click()
    expect(page.locator(".difference span").filter(has_text=re.compile("^[@+]"))).to_have_text(
        [
            "@ input_schema.properties.from",
            r'+ "description": "A\u00a0path.",',
            "@ input_schema.properties.to",
            '+ "description": "A p\u0430th.",',
        ]
    )
    expect(page.locator(".codes")).to_contain_text(r"A p\u0430th.")
