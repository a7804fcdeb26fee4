"""The MCP backend as the conformance suite's client: it calls the tools at a URL."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

from cordis_harness.core.failure import Failure
from cordis_protocol.findings import ConfigError
from tests.support.upstreams import Driven

SAMPLES = {"string": "a", "number": 1, "integer": 1, "boolean": True}


def sample_call(method):
    schema = method.input.source
    required = schema.get("required", [])
    arguments = {name: SAMPLES.get(schema["properties"][name].get("type")) for name in required}
    return {"name": method.name, "arguments": arguments}


async def main():
    up = Driven(Path.cwd(), protocol="mcp", endpoint=sys.argv[-1])
    with contextlib.suppress(ConfigError):  # some scenarios have no tools
        await up.describe()
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    for call in context.get("toolCalls") or map(sample_call, up.methods.values()):
        given = {name: value for name, value in call["arguments"].items() if value is not None}
        with contextlib.suppress(Failure):  # the suite judges what it was sent
            await up.call(call["name"], given)
    await up.backend.close()


asyncio.run(main())
