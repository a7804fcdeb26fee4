import asyncio
import os
from collections import Counter

from cordis_sdk import CordisError, CordisPlugin, register_method

plugin = CordisPlugin()
counts = Counter()


@register_method("echo")
async def echo(params):
    return params


@register_method("add")
def add(params):
    return {"sum": params["a"] + params["b"]}


@register_method("sleep")
async def sleep(params):
    tag = params.get("tag", "sleep")
    counts[f"{tag}.started"] += 1
    try:
        await asyncio.sleep(params["ms"] / 1000)
    except asyncio.CancelledError:
        counts[f"{tag}.cancelled"] += 1
        raise
    counts[f"{tag}.finished"] += 1
    return {"slept": params["ms"]}


@register_method("fail")
async def fail(params):
    if "code" not in params:
        raise RuntimeError("a private detail")
    raise CordisError(params["code"], params.get("message", "failed"), params.get("data"))


@register_method("total")
async def total(params):
    return params["result"]


@register_method("inspect")
async def inspect(params, ctx):
    return {"claims": ctx.claims, "counts": counts, "pid": os.getpid(), "env": dict(os.environ)}


if __name__ == "__main__":
    plugin.run()
