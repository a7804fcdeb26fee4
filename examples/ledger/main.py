import asyncio
import json
from typing import Any

import ethereum

from cordis_sdk import Context, CordisError, CordisPlugin, register_method

plugin = CordisPlugin()


@register_method("ledger.anchor")
async def anchor(checkpoint: dict[str, Any], ctx: Context) -> dict[str, Any]:
    if ctx.claims.get("caller") != "gateway":  # each transaction costs money
        raise CordisError(403, "Only the gateway itself may anchor")
    try:
        document = json.dumps(checkpoint, separators=(",", ":")).encode()
        transaction = await asyncio.to_thread(ethereum.store, document)
        while not (receipt := await asyncio.to_thread(ethereum.receipt, transaction)):
            await asyncio.sleep(1)
    except ethereum.NodeError as error:
        raise CordisError(-32000, str(error)) from None
    if receipt["status"] != "0x1":
        raise CordisError(-32000, f"The transaction {transaction} failed")
    return {"transaction": transaction, "block": int(receipt["blockNumber"], 16)}


if __name__ == "__main__":
    plugin.run()
