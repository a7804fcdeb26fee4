"""Stores small documents as events on an Ethereum chain, with no contract to deploy first.

ETH_RPC_URL is the node, which signs for ETH_ACCOUNT (default: its first account).
Run as a script, it prints every document that this account has stored, one a line.
"""

import hashlib
import json
import os
import sys
import urllib.request
from collections.abc import Iterator
from typing import Any

TOPIC = hashlib.sha256(b"cordis audit checkpoint").hexdigest()
BLOCKS_A_QUERY = 10_000  # public nodes refuse wider ranges


class NodeError(Exception):
    pass


def rpc(method: str, *params: Any) -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    url = os.environ.get("ETH_RPC_URL", "http://127.0.0.1:8545")
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            answer = json.load(response)
    except (OSError, ValueError):
        raise NodeError("the Ethereum node does not answer") from None  # its URL may hold a key
    if "error" in answer:
        raise NodeError(f"the Ethereum node refused {method}: {answer['error'].get('message')}")
    return answer["result"]


def account() -> str:
    accounts = [os.environ["ETH_ACCOUNT"]] if os.environ.get("ETH_ACCOUNT") else rpc("eth_accounts")
    if not accounts:
        raise NodeError("the node has no account; set ETH_ACCOUNT")
    return accounts[0]


def store(document: bytes) -> str:
    """Sends a transaction whose code emits `document` as an event, and gives its hash."""
    size = f"61{len(document):04x}"  # PUSH2
    code = (
        f"{size}6031600039"  # CODECOPY the document, which follows these 0x31 bytes, to memory
        f"337f{TOPIC}"  # the topics: CALLER, which no other account can claim, and ours
        f"{size}6000a200"  # LOG2, STOP
    )
    transaction = {"from": account(), "data": f"0x{code}{document.hex()}"}
    return rpc("eth_sendTransaction", transaction | {"gas": rpc("eth_estimateGas", transaction)})


def receipt(transaction: str) -> dict[str, Any] | None:
    return rpc("eth_getTransactionReceipt", transaction)


def stored(first_block: int = 0) -> Iterator[bytes]:
    topics = [f"0x{TOPIC}", "0x" + account().removeprefix("0x").lower().zfill(64)]
    newest = int(rpc("eth_blockNumber"), 16)
    for start in range(first_block, newest + 1, BLOCKS_A_QUERY):
        end = min(start + BLOCKS_A_QUERY - 1, newest)
        wanted = {"fromBlock": hex(start), "toBlock": hex(end), "topics": topics}
        for event in rpc("eth_getLogs", wanted):
            yield bytes.fromhex(event["data"].removeprefix("0x"))


if __name__ == "__main__":
    try:
        # All or nothing: a part would let a cut log pass.
        documents = list(stored(int(os.environ.get("ETH_FIRST_BLOCK", 0))))
    except NodeError as error:
        sys.exit(f"error: {error}")
    sys.stdout.buffer.writelines(document + b"\n" for document in documents)
