# ruff: noqa: F811
import json

import jsonschema_rs
import openapi_spec_validator

from tests.backends.openapi.documents import content, ref
from tests.backends.openapi.documents import document as api_document
from tests.support.browser import chromium, give_key
from tests.support.gateway import kind
from tests.support.runs import ASYNC, KEYS, key_of
from tests.support.workshop import (
    ADDER_KEY,
    APP_KEY,
    MARKUP,
    bearer,
    method,
    thread,
    workshop,  # noqa: F401
)

TEXT = {"type": "string"}
# Each schema accepts {"a": "text"} and refuses {"a": 5}, by a route of its own.
ROUTES = {
    "pointer": {"$defs": {"é /~": TEXT}, "properties": {"a": {"$ref": "#/$defs/%C3%A9%20~1~0"}}},
    "anchor": {"$defs": {"t": TEXT | {"$anchor": "it"}}, "properties": {"a": {"$ref": "#it"}}},
    "urn": {"$id": "urn:a:b", "$defs": {"t": TEXT}, "properties": {"a": {"$ref": "#/$defs/t"}}},
    "inner-id": {
        "$id": "https://a.test/x/root",
        "$defs": {"t": {"$id": "inner", "$defs": {"t": TEXT}, "$ref": "#/$defs/t"}},
        "properties": {"a": {"$ref": "inner"}},
    },
    "draft7": {
        "definitions": {"t": TEXT | {"$id": "#it"}},
        "properties": {"a": {"$ref": "#it"}, "pair": {"type": "array", "items": [TEXT, TEXT]}},
    },
    "ignored": {"properties": {"a": TEXT}, "dependentSchemas": []},  # valid only as draft 7
    "data": {"properties": {"a": TEXT, "b": {"const": {"$ref": "#/kept"}}, "$id": TEXT}},
}


def validator_at(document, *steps):
    pointer = "".join("/" + step.replace("/", "~1") for step in steps)
    return jsonschema_rs.validator_for(document | {"$ref": f"#{pointer}"}, offline=True)


def resolved(document, part):
    *_, section, name = part.get("$ref", "/").split("/")
    return document["components"][section][name] if name else part


def test_the_document_is_valid_and_describes_real_answers(workshop):
    document = workshop.http.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    as_json = ("content", "application/json", "schema")
    for path, fields, outcome in (
        ("/v1/tools/odd__thread/call", {"params": thread("c")}, "200"),
        ("/v1/tools/odd__thread/call", {"params": thread(5)}, "default"),
        ("/v1/tools/add-twice/call", {"params": {"a": 1, "b": 2}, "timeout_ms": 9000}, "200"),
        ("/v1/plugins/call", {"method": "add", "params": {"a": 1, "b": 2}}, "200"),
    ):
        operation = ("paths", path, "post")
        response = workshop.http.post(path, json=fields)
        request_fits = validator_at(document, *operation, "requestBody", *as_json).is_valid(fields)
        assert request_fits == response.is_success == (outcome == "200")
        answer = resolved(document, document["paths"][path]["post"]["responses"][outcome])
        schema = answer["content"]["application/json"]["schema"]
        jsonschema_rs.validate(document | schema, response.json())


def test_it_describes_runs_and_their_real_answers(start_gateway, fake_plugin):
    plugin = fake_plugin(methods=[method(name, {"type": "object"}) for name in ("pay", "look")])
    entry = plugin.entry("p") | {"methods": {"pay": {"approval": True}}}
    gateway = start_gateway({"plugins": [entry], "auth": {"keys": KEYS}}, key=KEYS[0]["key"])
    document = gateway.http.get("/openapi.json").json()
    untried = {
        (verb, path) for path, item in document["paths"].items() for verb in item if "runs" in path
    }

    def ask(verb, path, status, run="", **options):
        untried.discard((verb, path))
        response = gateway.http.request(verb, path.format(id=run), **options)
        assert response.status_code == status
        operation = document["paths"][path][verb]
        taken = {resolved(document, one)["name"].lower() for one in operation["parameters"]}
        assert {*options.get("params", ()), *options.get("headers", ())} <= {
            *taken,
            "authorization",
        }
        answers = operation["responses"]
        described = resolved(document, answers.get(str(status), answers["default"]))
        schema = described["content"]["application/json"]["schema"]
        jsonschema_rs.validate(document | schema, response.json())
        return response.json()

    def start(name, **headers):
        path = f"/v1/tools/p__{name}/call"
        return ask("post", path, 202, json={"params": {}}, headers=headers)["run"]["id"]

    done = start("look", **ASYNC, **{"idempotency-key": "k"})
    assert "result" in ask("get", "/v1/runs/{id}", 200, done, params={"wait_ms": 30_000})
    assert (
        "approval" in ask("get", "/v1/runs/{id}", 200, start("pay"), headers=key_of("ann"))["run"]
    )
    for action in ("approve", "reject"):
        path = "/v1/runs/{id}/" + action
        ask("post", path, 200, start("pay"), headers=key_of("ann"))
        ask("post", path, 409, done, headers=key_of("ann"))
    assert "error" in ask("delete", "/v1/runs/{id}", 200, start("pay"))
    assert "next" in ask("get", "/v1/runs", 200, params={"limit": 4})
    assert not untried


def test_references_of_every_sort_keep_their_meaning(start_gateway, fake_plugin):
    plugin = fake_plugin(methods=[method(n, {"type": "object"} | s) for n, s in ROUTES.items()])
    document = start_gateway(plugin.entry("p")).http.get("/openapi.json").json()
    for name in ROUTES:
        schema = validator_at(document, "components", "schemas", f"p__{name}.input")
        assert (schema.is_valid({"a": "text"}), schema.is_valid({"a": 5})) == (True, False), name
    assert (
        document["components"]["schemas"]["p__data.input"]["properties"]
        == ROUTES["data"]["properties"]
    )
    openapi_spec_validator.validate(document)


def test_an_api_documents_shared_schemas_are_there_once(start_gateway, fake_plugin, tmp_path):
    fields = {"name": TEXT | {"maxLength": "long"}, "parent": ref("Node"), "lost": ref("Lost")}
    schemas = {"Node": {"description": "Said once", "properties": fields}, "Other": TEXT}
    body = content({"type": "object", "properties": {"node": ref("Node")}})
    paths = {f"/{name}": {"post": {"operationId": name, "requestBody": body}} for name in "ab"}
    paths["/c"] = {"get": {"operationId": "c", "responses": {"200": content(ref("Other"))}}}
    described = api_document(paths, components={"schemas": schemas})
    (tmp_path / "api.json").write_text(json.dumps(described))
    entry = {"protocol": "openapi", "spec": str(tmp_path / "api.json"), "exclude": ["c"]}
    gateway = start_gateway({"name": "p", "endpoint": fake_plugin().url, **entry})
    response = gateway.http.get("/openapi.json")
    assert (response.text.count("Said once"), response.text.count("Other")) == (1, 0)
    for name in "ab":
        schema = validator_at(response.json(), "components", "schemas", f"p__{name}.input")
        assert schema.is_valid({"node": {"parent": {"name": "x"}, "lost": 1}})
        assert not schema.is_valid({"node": {"parent": {"name": 5}}})


def test_a_caller_sees_and_calls_only_what_it_may(workshop):
    response = workshop.http.get("/openapi.json", headers=bearer(ADDER_KEY))
    calls = [path for path in response.json()["paths"] if path.endswith("/call")]
    assert calls == ["/v1/tools/toolbox__add/call", "/v1/plugins/call"]
    assert "odd" not in response.text
    refused = workshop.http.post("/v1/tools/toolbox__echo/call", json={}, headers=bearer(ADDER_KEY))
    assert kind(refused) == "not_found"


def test_a_call_can_be_tried_in_a_browser(workshop):
    with chromium() as browser:
        from playwright.sync_api import expect

        page = browser.new_page()
        requested, faults = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        response = page.goto(f"{workshop.url}/docs")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        give_key(page, APP_KEY)

        page.get_by_role("link", name="odd/thread").click()
        expect(page.locator(".description")).to_have_text(MARKUP)
        assert json.loads(page.get_by_label("Params").input_value()) == {"comment": {"text": ""}}

        page.get_by_label("Filter the tools").fill("two whole")
        expect(page.get_by_role("link")).to_have_text(["toolbox/add"])
        page.get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("toolbox/add")
        for params, outcome in (
            ('{"a": 1', "Params is not JSON"),
            ('{"a": 1}', "add 'b'"),
            (f'{{"a": {2**64}, "b": 1}}', f'"sum": {2**64 + 1}'),
        ):
            page.get_by_label("Params").fill(params)
            page.get_by_role("button", name="Send").click()
            expect(page.locator(".outcome")).to_contain_text(outcome)
        assert page.evaluate("sessionStorage.length") == 0
        assert APP_KEY not in page.content()
    assert faults == []
    assert all(url.startswith(workshop.url) for url in requested)
