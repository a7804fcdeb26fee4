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
_ROUNDS, _CALLS = 11, 4_000
_GUARDED = {
    "credentials": {"type": "per_user"},
    "require": "$.params.city != '' && $.caller.name == 'bench'",
}
_CITIES = {"one city": 1, "ever new cities": 50_000}  # more than a rule remembers verdicts for


def main() -> None:
    with rig.Rig() as on:
        rows = [
            uvloop.run(_compare(on, protocol, case))
            for case in _CITIES
            for protocol in ("openapi", "mcp")
        ]
    heads = ["", "plain calls/s", "connected calls/s", "x plain", "plain µs", "connected µs", "MB"]
    title = f"{USERS:,} connected users in turn, {CALLERS} callers; the floor is {FLOOR} x plain"
    print_table(title, heads, [row for row, _ in rows])
    if min(share for _, share in rows) < FLOOR:
        sys.exit("a call with a stored credential is below the floor")


async def _compare(on: rig.Rig, protocol: str, case: str) -> tuple[list[str], float]:
    backend = Backend(on)
    plugins = [backend.plugin(protocol, "plain"), backend.plugin(protocol, "owned", **_GUARDED)]
    gateway = on.gateway(plugins)
    users = [{"user_id": f"user-{number}@example.com"} for number in range(USERS)]
    cities = [backend.workload.params | {"city": f"City {n}"} for n in range(_CITIES[case])]
    asked = [
        {"method": "forecast", "params": cities[n % len(cities)], "context": users[n % USERS]}
        for n in range(max(USERS, len(cities)))
    ]
    calls = {
        name: [_request("POST /v1/plugins/call", call | {"plugin": name}) for call in asked]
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
    endless = {name: itertools.cycle(requests) for name, requests in calls.items()}
    for requests in endless.values():  # reads each user's row
        await _send(gateway, itertools.islice(requests, USERS), right)
    for _ in range(_ROUNDS):
        for name in calls:
            started, cpu_s = now(), gateway.cpu_s()
            await _send(gateway, itertools.islice(endless[name], _CALLS), right)
            rates[name].append(_CALLS / (now() - started))
            costs[name].append((gateway.cpu_s() - cpu_s) / _CALLS * 1e6)
    plain, owned = (statistics.median(one) for one in rates.values())
    figures = [*map(statistics.median, costs.values()), gateway.memory_mb()]
    gateway.stop()
    row = [f"{protocol}, {case}", f"{plain:,.0f}", f"{owned:,.0f}", f"{owned / plain:.2f}"]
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
