import contextlib

import httpx

from cordis_runtime.ports import free_port
from tests.support.processes import CORDIS, listens

MAIN = """\
from pathlib import Path
from cordis_sdk import CordisPlugin
from words import WORD

plugin = CordisPlugin("talker")
Path("state.json").write_text("{}")

@plugin.method
async def say() -> str:
    return WORD

plugin.run()
"""


def test_edits_restart_the_plugin_even_after_a_broken_one(tmp_path, start_process):
    def says():
        with contextlib.suppress(httpx.TransportError):
            call = {"jsonrpc": "2.0", "id": 1, "method": "say"}
            return httpx.post(dev.url, json=call, trust_env=False).json()["result"]

    words = tmp_path / "words.py"
    words.write_text("WORD = 'one'")
    (tmp_path / "main.py").write_text(MAIN)
    port = free_port()
    dev = start_process([*CORDIS, "dev", tmp_path, "--port", port], port=port)
    assert says() == "one"

    words.write_text("WORD = 'two'")
    dev.wait_until(lambda: says() == "two")
    words.write_text("WORD = ")
    dev.wait_until(lambda: "SyntaxError" in dev.output and "waiting for an edit" in dev.output)
    words.write_text("WORD = 'six'")
    dev.wait_until(lambda: says() == "six")

    assert f"is to listen on {dev.url}" in dev.output
    assert "state.json" not in dev.output
    assert dev.output.count("ctx.claims is empty") == 1
    assert dev.stop() == 0
    assert not listens(port)
