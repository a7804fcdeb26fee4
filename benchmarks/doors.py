"""One small call through each way in and each backend, beside FastMCP, Envoy and nginx."""

import dataclasses

from benchmarks import contenders, rig
from benchmarks.backend import STRICTER_CONTRACT, Backend
from benchmarks.contenders import ENVOY, FASTMCP
from benchmarks.load import Contender, interleaved, print_samples, print_table


def main() -> None:
    with rig.Rig() as on:
        backend = Backend(on)
        work = backend.workload
        protocols = ("jsonrpc", "jsonrpc/1.1", "capability", "openapi", "mcp")
        gateways = {protocol: on.gateway([backend.plugin(protocol)]) for protocol in protocols}
        field = [contenders.direct(f"direct, {p} backend", gateways[p], work) for p in protocols]
        field += [
            contenders.mcp(f"MCP, {p} backend", gateways[p], work)
            for p in ("jsonrpc", "jsonrpc/1.1", "openapi", "mcp")
        ]
        field += [contenders.legacy_mcp("legacy MCP, openapi backend", gateways["openapi"], work)]
        field += [
            contenders.chat(f"chat tools, {p} backend", gateways[p], work)
            for p in ("jsonrpc", "jsonrpc/1.1")
        ]
        field += _refusals(on, backend, field[0])
        field += [
            peer(on, backend)
            for peer in (contenders.fastmcp, contenders.envoy_bridge, contenders.nginx_proxy)
        ]
        print_samples("A 100-byte call, 64 callers", interleaved(field, seconds=2), FASTMCP, ENVOY)


def _refusals(on: rig.Rig, backend: Backend, good: Contender) -> list[Contender]:
    def refused(name: str, kind: str, status: int, **changes: object) -> Contender:
        return dataclasses.replace(
            good,
            name=name,
            status=status,
            is_right=lambda a: a["error"]["data"]["kind"] == kind,
            **changes,
        )

    stays_open = {"failure_threshold": 1, "timeout_ms": 86_400_000}
    broken = on.gateway(
        [backend.plugin(contract="c.yaml", circuit_breaker=stays_open)],
        {"c.yaml": STRICTER_CONTRACT},
    )
    rig.fetch(broken.url + good.path, good.data, good.headers)
    return [
        refused(
            "refused: bad input", "invalid_params", 400, body={**good.body, "params": {"city": 5}}
        ),
        refused("refused: open breaker", "circuit_open", 503, server=broken),
    ]


def by_callers() -> None:
    with rig.Rig() as on:
        backend = Backend(on)
        gateway = on.gateway([backend.plugin()])
        ours = [
            contenders.direct("direct", gateway, backend.workload),
            contenders.mcp("MCP", gateway, backend.workload),
        ]
        fastmcp = contenders.fastmcp(on, backend)
        to_service = on.gateway([backend.plugin("openapi")])
        like_fastmcp = [
            contenders.direct("direct, openapi backend", to_service, backend.workload),
            contenders.mcp("MCP, openapi backend", to_service, backend.workload),
        ]
        alone = interleaved(
            [
                *like_fastmcp,
                *ours,
                fastmcp,
                contenders.rest("backend", backend.server, backend.workload),
            ],
            callers=1,
            seconds=1,
        )
        added = {
            name: sample.p50_ms - alone["backend"].p50_ms
            for name, sample in alone.items()
            if name != "backend"
        }
        rows = [[name, f"{ms:.3f}", f"{ms / added[FASTMCP]:.2f}"] for name, ms in added.items()]
        print_table(
            "One caller: median latency over the backend's own", ["", "added ms", "x FastMCP"], rows
        )

        peak = interleaved(ours, rounds=1, seconds=2)
        halves = {
            c.name: interleaved([c], seconds=2, calls_per_s=peak[c.name].calls_per_s / 2)[c.name]
            for c in ours
        }
        print_samples("Half of peak load, from 64 paced callers", halves)
        crowd = interleaved([*ours, fastmcp], callers=1000, calls=5000)
        print_samples("1,000 callers", crowd, FASTMCP)
