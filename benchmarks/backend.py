"""The benchmark's one tool, and nginx serving it instantly in every protocol."""

import base64
import json
import random
from dataclasses import dataclass
from typing import Any

from benchmarks import rig
from cordis_runtime.ports import free_port

_READING = {
    "type": "object",
    "required": ["hour", "degrees"],
    "properties": {
        "hour": {"type": "integer"},
        "degrees": {"type": "number"},
        "sky": {"type": "string"},
    },
}
_BULK = {"image": {"type": "string"}, "readings": {"type": "array", "items": _READING}}
INPUT = {
    "type": "object",
    "required": ["city"],
    "properties": {
        "city": {"type": "string", "maxLength": 50},
        "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
        **_BULK,
    },
}
OUTPUT = {
    "type": "object",
    "required": ["temperature", "condition"],
    "properties": {"temperature": {"type": "number"}, "condition": {"type": "string"}, **_BULK},
}
# Every answer of the backend breaks it.
STRICTER_CONTRACT = """
name: forecast
idempotent: true
input_schema: {type: object}
output_schema: {required: [absent]}
"""


@dataclass(frozen=True)
class Workload:
    params: dict[str, Any]
    result: dict[str, Any]

    @classmethod
    def of(cls, size: int = 0, *, nested: bool = False) -> "Workload":
        """About `size` more bytes each way: base64 text, or else small objects."""
        chance = random.Random(size)
        bulk: dict[str, Any] = {}
        if nested:
            bulk["readings"] = [
                {
                    "hour": n % 24,
                    "degrees": round(chance.uniform(-20, 40), 2),
                    "sky": chance.choice(["clear", "rain"]),
                }
                for n in range(size // 41)
            ]
        elif size:
            bulk["image"] = base64.b64encode(chance.randbytes(size * 3 // 4)).decode()
        return cls(
            {"city": "Shanghai", "unit": "celsius", **bulk},
            {"temperature": 9.5, "condition": "cloudy", **bulk},
        )


class Backend:
    """`url` speaks HTTP/1.1 and `h2_url` HTTP/2. With more `methods`, the rest stay unused."""

    def __init__(self, on: rig.Rig, workload: Workload | None = None, methods: int = 1) -> None:
        self.workload = workload = workload or Workload.of()
        ports = free_port(), free_port()
        self.url, self.h2_url = (f"http://127.0.0.1:{port}" for port in ports)
        directory = on.directory()
        locations = ""
        for path, answer in _answers(workload, methods).items():
            text = json.dumps(answer, separators=(",", ":"))
            name, has_id = path.replace("/", "_"), path.startswith("/mcp/")
            if len(text) < 1000 and "$" not in text and "\\" not in text.replace('\\"', ""):
                text = text.replace('"id":1,', '"id":$id,') if has_id else text
                reply, reads_body = "return 200 '{}';".format(text.replace("\\", "\\\\")), has_id
            else:
                (directory / f"{name}.json").write_text(text)
                folder = "files-with-id" if has_id else "files"
                reply, reads_body = f"error_page 405 =200 /{folder}/{name}.json; return 405;", True
            if reads_body:  # the mirror makes nginx read the whole request before it answers
                locations += f"location @{name} {{ {reply} }}"
                in_memory = "client_body_buffer_size 64m; client_body_in_single_buffer on;" * has_id
                then = f"log_not_found off; error_page 403 404 = @{name};"
                reply = f"{in_memory} mirror /void; {then}"
            locations += f"location = {path} {{ {reply} }}"
        self.server = on.nginx(
            f"""map $request_body $id {{ '~"id":([0-9]+)' $1; }}
            server {{ listen 127.0.0.1:{ports[0]} backlog=4096;
            listen 127.0.0.1:{ports[1]} http2;
            sendfile on; recursive_error_pages on; root {directory}; open_file_cache max=100;
            location /files/ {{ alias {directory}/; }} location = /void {{ return 204; }}
            location /files-with-id/ {{ alias {directory}/;
            sub_filter_types *; sub_filter '"id":1,' '"id":$id,'; }}
            location = /mcp {{ rewrite ^ /mcp/$http_mcp_method last; }} {locations} }}""",
            ports[0],
            rig.LOAD_CORE,
        )

    def plugin(
        self, protocol: str = "jsonrpc", name: str = "forecast", **settings: Any
    ) -> dict[str, Any]:
        """Its entry for a gateway. `jsonrpc` gets HTTP/2, as an SDK plugin's endpoint does."""
        return {"name": name, **settings} | {
            "jsonrpc": {"endpoint": self.h2_url},
            "jsonrpc/1.1": {"endpoint": self.url},  # as a process that the gateway runs
            "capability": {"endpoint": f"{self.url}/capability"},
            "openapi": {
                "protocol": "openapi",
                "endpoint": self.url,
                "spec": f"{self.url}/openapi.json",
            },
            "mcp": {"protocol": "mcp", "endpoint": f"{self.url}/mcp"},
        }[protocol]


def _answers(workload: Workload, methods: int) -> dict[str, Any]:
    def rpc(result: Any) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": 1, "result": result}

    def mcp(**result: Any) -> dict[str, Any]:
        return rpc({"resultType": "complete", **result})

    def json_of(schema: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema}}}

    about = {"name": "forecast", "description": "The forecast for a city."}
    method = {**about, "idempotent": True, "input_schema": INPUT, "output_schema": OUTPUT}
    # Titles make the schemas differ, so that nothing can share their compiled form.
    others = [
        method
        | {
            "name": f"other{n}",
            "input_schema": INPUT | {"title": f"In {n}"},
            "output_schema": OUTPUT | {"title": f"Out {n}"},
        }
        for n in range(methods - 1)
    ]
    operation = {
        "operationId": "forecast",
        "description": about["description"],
        "requestBody": {"required": True, **json_of(INPUT)},
        "responses": {"200": {"description": "The forecast.", **json_of(OUTPUT)}},
    }
    cached = {"ttlMs": 60_000, "cacheScope": "public"}
    text = [{"type": "text", "text": json.dumps(workload.result)}]
    return {
        "/": rpc(workload.result),
        "/health": {"status": "UP"},
        "/describe": {"name": "weather", "protocol": "jsonrpc", "methods": [method, *others]},
        "/capability/execute": workload.result,
        "/capability/health": {"status": "UP"},
        "/capability/describe": method,
        "/forecast": workload.result,
        "/openapi.json": {
            "openapi": "3.1.0",
            "info": {"title": "weather", "version": "1"},
            "paths": {"/forecast": {"post": operation}},
        },
        "/mcp/server/discover": mcp(
            supportedVersions=["2026-07-28"], capabilities={"tools": {}}, **cached
        ),
        "/mcp/tools/list": mcp(
            tools=[{**about, "inputSchema": INPUT, "outputSchema": OUTPUT}], **cached
        ),
        "/mcp/tools/call": mcp(content=text, structuredContent=workload.result),
    }
