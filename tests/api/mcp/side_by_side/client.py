"""The Python SDK's client: `client.py MODE`. Reads visits from stdin, and prints what each saw."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, stdio_client


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def visit(calls, url=None, command=None):
    if command:
        program = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    async with Client(url or stdio_client(program), mode=sys.argv[1]) as client:
        tools = (await client.list_tools()).tools
        results = []
        for name, arguments in calls:
            try:
                results.append(plain(await client.call_tool(name, arguments)))
            except Exception as error:
                results.append({"thrown": str(error)})
        seen = {"tools": list(map(plain, tools)), "results": results}
        return seen | {"instructions": client.instructions}


async def main():
    print(json.dumps(await asyncio.gather(*(visit(**one) for one in json.load(sys.stdin)))))


asyncio.run(main())
