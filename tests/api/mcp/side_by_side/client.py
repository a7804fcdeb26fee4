"""The Python SDK's client: `client.py MODE`. Reads visits from stdin, and prints what each saw."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, stdio_client, types


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def attempt(request):
    try:
        return plain(await request)
    except Exception as error:
        return {"thrown": str(error)}


async def features(client, reads, prompts, completions):
    declared, seen = client.server_capabilities, {"resources": [], "templates": [], "prompts": []}
    if declared.resources:
        seen["resources"] = plain(await client.list_resources())["resources"]
        seen["templates"] = plain(await client.list_resource_templates())["resourceTemplates"]
    if declared.prompts:
        seen["prompts"] = plain(await client.list_prompts())["prompts"]
    requests = [
        *map(client.read_resource, reads),
        *(client.get_prompt(*one) for one in prompts),
        *(
            client.complete(types.CompleteRequestParams(**one).ref, one["argument"])
            for one in completions
        ),
    ]
    return seen | {"others": [await attempt(request) for request in requests]}


async def visit(calls, reads, prompts, completions, url=None, command=None):
    asked = []

    async def answer(context, params):
        asked.append(plain(params))
        content = None if params.mode == "url" else {"name": "Ada"}
        return types.ElicitResult(action="accept", content=content)

    if command:
        program = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    async with Client(
        url or stdio_client(program), mode=sys.argv[1], elicitation_callback=answer
    ) as client:
        tools = (await client.list_tools()).tools
        others = await features(client, reads, prompts, completions)
        results = [await attempt(client.call_tool(*call)) for call in calls]
        seen = {"tools": list(map(plain, tools)), "results": results, "asked": asked, **others}
        return seen | {"instructions": client.instructions}


async def main():
    print(json.dumps(await asyncio.gather(*(visit(**one) for one in json.load(sys.stdin)))))


asyncio.run(main())
