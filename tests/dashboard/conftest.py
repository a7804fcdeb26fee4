import json
import time

import pytest

from tests.support.browser import chromium, watched_page
from tests.support.fake_plugin import FakePlugin, rpc_error
from tests.support.gateway import TOOLBOX, Gateway
from tests.telemetry.conftest import HTML, start_shop  # noqa: F401

NUMBERS = [1 / 3, 2**63 - 1, 2**64 + 1]
ORDER = {
    "type": "object",
    "required": ["address"],
    "$defs": {
        "size": {"enum": ["small", "large"]},
        "address": {
            "type": "object",
            "required": ["street"],
            "properties": {"street": {"type": "string", "description": HTML}},
        },
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "size": {"$ref": "#/$defs/size"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "gifts": {"type": "array", "items": {"$ref": "#/$defs/address"}},
        "ids": {"type": "array", "examples": [NUMBERS], "default": NUMBERS},
    },
}
# The plugin's `/health` says "UP", so this describes it wrongly.
WRONG_ANSWER = {"type": "object", "properties": {"status": {"type": "integer"}}}
WRONG_DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "legacy", "version": "1"},
    "paths": {
        "/health": {
            "get": {
                "operationId": "status",
                "responses": {
                    "200": {
                        "description": "",
                        "content": {"application/json": {"schema": WRONG_ANSWER}},
                    }
                },
            }
        }
    },
}
PIPELINES = {
    "chain": [
        {"id": "first", "capability": "lab/work", "input_mapping": {"fail": "$.fail"}},
        {"id": "second", "capability": "lab/other", "input_mapping": {"of": "$.first.output"}},
        {
            "id": "covered",
            "capability": "lab/work",
            "input_mapping": {"fail": True},
            "fallback_strategy": "empty",
        },
    ],
    "close": [
        {"id": "uneven", "capability": "lab/work", "input_mapping": {"ms": "$.ms"}},
        {"id": "steady", "capability": "lab/other", "input_mapping": {"ms": 620}},
    ],
    "bulk": [
        {
            "id": "each",
            "capability": "lab/work",
            "for_each": "$.items",
            "input_mapping": {"n": "$.item"},
        },
        {
            "id": "last",
            "capability": "lab/other",
            "input_mapping": {"ms": 300, "of": "$.each.output"},
        },
    ],
}


def method(name, **fields):
    open_schemas = {"input_schema": {"type": "object"}, "output_schema": {}}
    return {"name": name, "idempotent": True, **open_schemas, **fields}


def obey(params):
    time.sleep(params.get("ms", 0) / 1000)
    return rpc_error(-32603) if params.get("fail") else params


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture(scope="module")
def lab_plugin():
    order = method(
        "order", input_schema=ORDER, idempotent=False, description=HTML,
        required_context_fields=["user_id_hash"], context_token_fields=["user_id_hash"],
    )  # fmt: skip
    names = ("work", "other", "flaky", "keyed", "named", "always_covered")
    drifting = [method(name, output_schema=WRONG_ANSWER) for name in ("strict", "picky")]
    plugin = FakePlugin(obey, methods=[order, *map(method, names), *drifting])
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, lab_plugin):
    """A gateway whose tools fail, or wait, when their params say so."""
    directory = tmp_path_factory.mktemp("lab")
    for name, nodes in PIPELINES.items():
        (directory / f"{name}.yaml").write_text(json.dumps({"pipeline_id": name, "nodes": nodes}))
    (directory / "legacy.json").write_text(json.dumps(WRONG_DOCUMENT))
    wide = FakePlugin(
        obey, methods=[method(f"customer_records.lookup_by_{n:03}") for n in range(200)]
    )
    never, at_once = {"failure_threshold": 10**6}, {"failure_threshold": 1, "timeout_ms": 600_000}
    methods = {
        "keyed": {"circuit_breaker": at_once | {"key": "tenant.{id}"}},
        "named": {"circuit_breaker": at_once},
        "always_covered": {"fallback": ["empty"]},
    }
    plugins = [
        lab_plugin.entry("lab", retry_count=0, circuit_breaker=never, methods=methods),
        wide.entry("wide", retry_count=0),
        lab_plugin.entry("legacy", protocol="openapi", spec="legacy.json"),
        {**TOOLBOX, "scaling": {"max": 3}},
    ]
    config = {"plugins": plugins, "pipelines": [f"{name}.yaml" for name in PIPELINES]}
    gateway = Gateway(directory, config | {"audit": {"segment_bytes": 200_000}})
    yield gateway
    gateway.stop()
    wide.stop()
