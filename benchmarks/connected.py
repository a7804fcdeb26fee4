"""A call with a stored credential and a `require` rule beside a plain one, for 10,000 users.

Each request is for the next user, which h2load cannot do, so the load comes from this process.
"""

import asyncio
import itertools
import json
import secrets
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import uvloop

from benchmarks import rig
from benchmarks.backend import Backend
from benchmarks.load import print_table

USERS, CALLERS, FLOOR = 10_000, 64, 0.85
_ROUNDS, _CALLS = 15, 5_000
# Verdicts are remembered, so one rule reads a value that no call repeats.
_RULES = {
    "values that recur": "$.params.city != '' && $.caller.name == 'bench'",
    "a new value each call": "$.context.trace_id != '' && $.caller.name == 'bench'",
}


def main() -> None:
    with rig.Rig() as on:
        rows = [
            uvloop.run(_compare(on, protocol, rule))
            for rule in _RULES
            for protocol in ("openapi", "mcp")
        ]
    heads = ["", "plain calls/s", "connected calls/s", "x plain", "plain µs", "connected µs", "MB"]
    title = f"{USERS:,} connected users in turn, {CALLERS} callers; the floor is {FLOOR} x plain"
    print_table(title, heads, [row for row, _ in rows])
    if min(share for _, share in rows) < FLOOR:
        sys.exit("a call with a stored credential is below the floor")


async def _compare(on: rig.Rig, protocol: str, rule: str) -> tuple[list[str], float]:
    backend = Backend(on)
    guarded = {"credentials": {"type": "per_user"}, "require": _RULES[rule]}
    plugins = [backend.plugin(protocol, "plain"), backend.plugin(protocol, "owned", **guarded)]
    gateway = on.gateway(plugins)
    users = [{"user_id": f"user-{number}@example.com"} for number in range(USERS)]
    call = {"method": "forecast", "params": backend.workload.params}
    calls = {
        name: [
            _request("POST /v1/plugins/call", call | {"plugin": name, "context": u}) for u in users
        ]
        for name in ("plain", "owned")
    }
    right = json.dumps({"result": backend.workload.result}, separators=(",", ":"))[:-1].encode()
    await _send(gateway, iter(calls["owned"][:1]), b"auth_required")
    puts = (
        _request("PUT /v1/connections/owned", {"token": secrets.token_hex(400), "context": user})
        for user in users
    )
    await _send(gateway, puts, b'"connected":true')

    rates: dict[str, list[float]] = {name: [] for name in calls}
    costs: dict[str, list[float]] = {name: [] for name in calls}
    now = asyncio.get_running_loop().time
    for requests in calls.values():  # reads each user's row
        await _send(gateway, iter(requests), right)
    endless = {name: itertools.cycle(requests) for name, requests in calls.items()}
    for _ in range(_ROUNDS):
        for name in calls:
            started, cpu_s = now(), gateway.cpu_s()
            await _send(gateway, itertools.islice(endless[name], _CALLS), right)
            rates[name].append(_CALLS / (now() - started))
            costs[name].append((gateway.cpu_s() - cpu_s) / _CALLS * 1e6)
    plain, owned = (statistics.median(one) for one in rates.values())
    figures = [*map(statistics.median, costs.values()), gateway.memory_mb()]
    gateway.stop()
    row = [f"{protocol}, {rule}", f"{plain:,.0f}", f"{owned:,.0f}", f"{owned / plain:.2f}"]
    return row + [f"{figure:.0f}" for figure in figures], owned / plain


def _request(line: str, body: dict[str, Any]) -> bytes:
    text = json.dumps(body)
    head = [f"{line} HTTP/1.1", "host: 127.0.0.1", f"authorization: Bearer {rig.KEY}"]
    head += ["content-type: application/json", f"content-length: {len(text)}"]
    return "\r\n".join([*head, "", text]).encode()


async def _send(gateway: rig.Server, requests: Iterator[bytes], expected: bytes) -> None:
    async def caller() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        for request in requests:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
            if expected not in (answer := await reader.readexactly(int(length))):
                raise AssertionError(f"a wrong answer: {answer[:600]!r}")
        writer.close()

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


if __name__ == "__main__":
    main()
