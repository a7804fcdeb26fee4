"""What becomes of a document, and the requests that follow from it."""

import json
from urllib.parse import parse_qsl, unquote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_harness.backends.openapi.parameters import Parameter, query_string
from cordis_harness.backends.openapi.paths import PathTable, PathTemplate
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.failure import Failure
from cordis_protocol.findings import ConfigError
from tests.backends.openapi.documents import content, document, operation, ref
from tests.support.fake_plugin import Raw
from tests.support.upstreams import Scripted

PING = {"/ping": {"get": {"operationId": "op"}}}


LIST, OBJECT = ["a", "b,c"], {"R": 1, "G": True}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "target"),
    [
        ("query", None, None, LIST, "/x?v=a&v=b%2Cc"),
        ("query", None, None, OBJECT, "/x?R=1&G=true"),
        ("query", None, None, None, "/x"),
        ("query", None, None, "", "/x?v="),
        ("query", "form", False, LIST, "/x?v=a,b%2Cc"),
        ("query", "form", False, OBJECT, "/x?v=R,1,G,true"),
        ("query", "spaceDelimited", None, LIST, "/x?v=a%20b%2Cc"),
        ("query", "pipeDelimited", None, LIST, "/x?v=a%7Cb%2Cc"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "/x?v%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("query", "simple", None, LIST, "/x?v=a&v=b%2Cc"),
        ("query", [1], None, LIST, "/x?v=a&v=b%2Cc"),
        ("path", None, None, LIST, "/x/a,b%2Cc"),
        ("path", None, None, "%2e%2e", "/x/%252e%252e"),
        ("path", "simple", True, OBJECT, "/x/R=1,G=true"),
        ("path", "label", True, LIST, "/x/.a.b%2Cc"),
        ("path", "matrix", False, LIST, "/x/;v=a,b%2Cc"),
        ("path", "matrix", True, OBJECT, "/x/;R=1;G=true"),
    ],
)
async def test_styles(load, server, place, style, explode, value, target):
    fields = {"name": "v", "in": place, "style": style, "explode": explode}
    parameter = {key: field for key, field in fields.items() if field is not None}
    up = await load(
        document(operation("/x/{v}" if place == "path" else "/x", parameters=[parameter]))
    )
    await up.call("op", {"v": value})
    assert [seen.target for seen in server.seen] == [target]


@given(st.text() | st.text("./\\%2eF?#;"), st.booleans())
def test_any_text_is_one_segment_or_refused(text, allows_slashes):
    parameters = {"v": Parameter("v", "v", "simple", explode=False)}
    table = PathTable()
    template = PathTemplate("GET", "/a/{v}/b", parameters, table, allows_slashes=allows_slashes)
    pairs = Parameter("v", "v").pairs(text)
    assert parse_qsl(query_string(pairs), keep_blank_values=True) == [("v", text)]
    try:
        path = template.fill({"v": text})
    except Failure:
        assert text in ("", ".", "..") or "/" in text or "\\" in text
    else:
        assert [unquote(segment) for segment in path.split("/")] == ["", "a", text, "b"]
        assert ".." not in unquote(path).split("/")
        assert allows_slashes or unquote(path).count("/") == 3


async def test_a_value_cannot_name_another_operation(load, server):
    parameters = [{"name": "id", "in": "path"}]
    paths = operation("/jobs/{id}", "post", parameters=parameters)
    paths["/jobs/{id}:purge"] = {"post": {"parameters": parameters}}
    paths["/jobs/all"] = {"get": {}}
    up = await load(document(paths), include=["op"], allow_encoded_slashes=True)
    with pytest.raises(Failure, match="another operation"):
        await up.call("op", {"id": "7:purge"})
    await up.call("op", {"id": "all"})
    await up.call("op", {"id": "group/7"})
    assert [seen.target for seen in server.seen] == ["/jobs/all", "/jobs/group%2F7"]
    assert server.seen[0].headers["content-length"] == "0"


async def test_what_the_operator_fixed_is_not_the_callers(load, server):
    names = ["Host", "Authorization", "X-HTTP-Method-Override", "X_Key", "X-Mine"]
    parameters = [{"name": name, "in": "header"} for name in names]
    parameters += [{"name": name, "in": "query"} for name in ("api_key", "filter")]
    up = await load(
        document(operation(parameters=parameters)), "/v2?api_key=k", headers={"x-key": "k"}
    )
    assert list(up.methods["op"].input.source["properties"]) == ["X-Mine", "filter"]
    with pytest.raises(Failure, match="api_key"):
        await up.call("op", {"filter": {"API_KEY": "mine"}})
    await up.call("op", {"filter": {"a": 1}}, token="signed")
    [seen] = server.seen
    assert (seen.target, seen.headers["cordis-context"]) == ("/v2/x?api_key=k&a=1", "signed")


async def test_clashing_names_each_keep_their_place(load, server):
    parameters = [{"name": "id", "in": "path"}, {"name": "id", "in": "query"}]
    body = content({"type": "object", "properties": {"id": {}}})
    up = await load(document(operation("/x/{id}", "put", parameters=parameters, requestBody=body)))
    await up.call("op", {"id": 1, "query_id": 2, "body": {"id": 3}})
    assert (server.seen[0].target, server.seen[0].json) == ("/x/1?id=2", {"id": 3})
    assert up.methods["op"].spec.idempotent is False


@pytest.mark.parametrize(
    ("media_type", "value", "sent"),
    [
        ("text/csv", "雨,1", "雨,1".encode()),
        ("application/pdf", "AP8=", b"\x00\xff"),
        ("application/merge-patch+json", {"a": None}, b'{"a":null}'),
        ("application/x-www-form-urlencoded", {"a": {"b": 1}}, b"a=%7B%22b%22%3A1%7D"),
    ],
)
async def test_other_bodies(load, server, media_type, value, sent):
    up = await load(document(operation(verb="patch", requestBody=content({}, media_type))))
    await up.call("op", {"body": value})
    assert server.seen[0].body == sent
    assert server.seen[0].headers["content-type"].startswith(media_type)


PETS_3_0 = """
openapi: 3.0.3
info: {title: Pets, version: 1.0.0}
paths:
  /pets:
    post:
      requestBody: {$ref: '#/components/requestBodies/Pet'}
      responses:
        201:
          content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}
components:
  requestBodies:
    Pet:
      required: true
      content:
        application/xml: {}
        application/json: {schema: {$ref: '#/components/schemas/Pet'}}
  schemas:
    Unused: {type: nonsense}
    Pet:
      required: [id, pin]
      properties:
        id: {type: integer, format: int64, readOnly: true}
        pin: {type: string, writeOnly: true}
        age: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
        country: {type: string, enum: [NO, SE], nullable: true}
        nullable: {type: boolean}
        mother: {$ref: '#/components/schemas/Pet', nullable: true}
        twin: {$ref: '#/components/schemas/Pet/properties/mother'}
        kind: {oneOf: [{type: object}, {type: object}], discriminator: {propertyName: t}}
"""


async def test_the_schemas_of_3_0_keep_their_meaning(load):
    method = (await load(PETS_3_0)).methods["post_pets"]
    nulls = dict.fromkeys(["age", "country", "mother", "twin"])
    for good in (nulls, {"country": "NO", "age": 0.5, "kind": {}}, {"twin": {"pin": "2"}}):
        assert method.input.problem({"pin": "1", **good}) is None
    for bad in ({"age": 0}, {"country": "DK"}, {"nullable": 1}, {"mother": {}}, {"pin": None}):
        assert method.input.problem({"pin": "1", **bad})
    assert method.output.accepts({"id": 1})
    assert not method.output.accepts({"pin": "1"})


async def test_odd_operations_are_left_out_with_a_reason(load, serve):
    other = serve(Scripted())
    odd = {
        "/dangling": {"get": {"parameters": [ref("Missing")]}},
        "/circle": {"post": {"requestBody": ref("Loop")}},
        "/echo": {"trace": {}},
        "/%2e%2e/up": {"get": {}},
        f"@{other.url[7:]}/": {"get": {}},
        "/odd-place": {"get": {"parameters": [{"name": "a", "in": "body"}]}},
        "/elsewhere": {"$ref": "paths.yaml"},
    }
    up = await load(document(PING | odd, components={"schemas": {"Loop": ref("Loop")}}))
    assert list(up.methods) == ["op"]
    assert all(any(path in note or path[1:] in note for note in up.backend.notes) for path in odd)
    assert not other.seen


@pytest.mark.parametrize(
    "slip",
    [
        {"$ref": "OTHER/s.json"},
        {"$ref": "other.yaml#/A"},
        ref("Missing"),
        ref("Loop"),
        {"type": "text"},
    ],
)
async def test_a_slip_in_a_schema_costs_only_its_keyword(load, server, serve, slip):
    other = serve(Scripted())
    body = content({"properties": {"odd": slip, "n": {"type": "integer"}}})
    described = document(
        operation(verb="post", requestBody=body, responses={"200": content(slip)}),
        components={"schemas": {"Loop": ref("Loop")}},
    )
    up = await load(json.dumps(described).replace("OTHER", other.url))
    await up.call("op", {"odd": 1})
    assert server.seen[0].json == {"odd": 1}
    assert up.methods["op"].input.problem({"n": "1"}).path == "/n"
    assert up.methods["op"].input.notes
    assert not other.seen


async def test_a_name_that_is_taken_gives_way_to_the_path(load):
    paths = operation("/a") | operation("/b") | {"/c-d": {"get": {}}, "/c/d": {"get": {}}}
    assert list((await load(document(paths))).methods) == ["op", "get_b", "get_c_d", "get_c_d_2"]


async def test_the_verb_gives_the_annotations(load):
    verbs = {verb: {"summary": f"Do {verb}"} for verb in ("get", "post", "delete")}
    get, post, delete = (m.spec for m in (await load(document({"/x": verbs}))).methods.values())
    assert (get.title, get.annotations["readOnlyHint"]) == ("Do get", True)
    assert post.annotations == {"readOnlyHint": False}
    assert delete.annotations == {"readOnlyHint": False, "destructiveHint": True}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [ref("Base"), {"required": ["id", "pin", "name"]}]},
        {"allOf": [ref("Base")], "required": ["id", "pin", "name"]},
        {"allOf": [ref("Needs"), ref("Base")]},
        {**ref("Base"), "required": ["id", "pin", "name"]},
        {"allOf": [ref("Base")], "oneOf": [ref("Needs")]},
    ],
)
async def test_what_is_never_sent_is_not_required_by_another_branch(load, schema):
    fields = {"id": {"allOf": [ref("Id")]}, "pin": {"writeOnly": True}, "name": {}}
    shared = {
        "Id": {"readOnly": True},
        "Base": {"properties": fields},
        "Needs": {"required": ["id", "pin", "name"]},
    }
    paths = operation(verb="post", requestBody=content(schema), responses={"200": content(schema)})
    paths["/plain"] = {"put": {"requestBody": content({"items": ref("Needs")})}}
    methods = (await load(document(paths, components={"schemas": shared}))).methods
    assert methods["op"].input.accepts({"body": {"pin": 1, "name": 1}})
    assert not methods["op"].input.accepts({"body": {"id": 1, "name": 1}})
    assert methods["op"].output.accepts({"id": 1, "name": 1})
    assert not methods["op"].output.accepts({"pin": 1, "name": 1})
    assert not methods["put_plain"].input.accepts({"body": [{"pin": 1, "name": 1}]})


@pytest.mark.parametrize(
    ("suffix", "own", "target"),
    [
        ("", "/v2", "/v2/x"),
        ("/v1", "OTHER/v1", "/v1/x"),
        ("/proxy/v1", "OTHER/uploads", "/proxy/uploads/x"),
        ("/mine", "OTHER/uploads", "/mine/x"),
    ],
)
async def test_an_operations_own_server_gives_a_path_but_no_host(
    load, server, serve, suffix, own, target
):
    other = serve(Scripted())
    paths = operation(servers=[{"url": own.replace("OTHER", other.url)}])
    await (await load(document(paths, servers=[{"url": "/v1"}]), suffix)).call("op")
    assert [seen.target for seen in server.seen] == [target]
    assert not other.seen


async def test_a_closed_class_can_be_extended(load):
    def closed(name, **more):
        return {"properties": {name: {"type": "integer"}}, "additionalProperties": False, **more}

    shared = {"Pet": closed("age"), "Cat": closed("lives", allOf=[ref("Pet")])}
    body = content({"properties": {"cat": ref("Cat"), "pet": ref("Pet")}})
    up = await load(
        document(operation(verb="put", requestBody=body), components={"schemas": shared})
    )
    accepts = up.methods["op"].input.accepts
    assert accepts({"cat": {"age": 1, "lives": 9}})
    for wrong in (
        {"cat": {"age": "1"}},
        {"cat": {"lives": "9"}},
        {"cat": {"x": 1}},
        {"pet": {"lives": 9}},
    ):
        assert not accepts(wrong)


@pytest.mark.parametrize(
    ("schema", "meant", "wrong"),
    [
        ({"type": "array", "items": {"type": "string"}, "enum": ["a", "b"]}, ["a"], ["c"]),
        ({"type": "string", "enum": [1, True]}, "true", "2"),
        ({"type": "integer", "enum": ["1", "2"]}, 2, 3),
        ({"type": "boolean", "enum": ["true"]}, True, False),
        ({"type": "string", "pattern": "/^[a-z]+$/"}, "abc", "ABC"),
        ({"type": "string", "pattern": "/^[a-z]+$/gi"}, "ABC", "1"),
    ],
)
async def test_a_schema_that_nothing_could_fit_is_read_as_it_was_meant(load, schema, meant, wrong):
    up = await load(
        document(operation(parameters=[{"name": "v", "in": "query", "schema": schema}]))
    )
    assert up.methods["op"].input.accepts({"v": meant})
    assert not up.methods["op"].input.accepts({"v": wrong})


async def test_include_and_exclude(load):
    paths = {
        "/pets": {"get": {"operationId": "list pets"}, "delete": {}, "trace": {}},
        "/pets/all": {"get": {"tags": ["admin"]}},
        "/orders": {"get": {}},
    }
    up = await load(document(paths), include=["* /pets*"], exclude=["DELETE *", "tag:admin"])
    assert list(up.methods) == ["list_pets"]
    assert up.methods["list_pets"].spec.idempotent is True


@pytest.mark.parametrize(
    ("suffix", "declared", "target"),
    [
        ("", "/api/{v}", "/api/v3/ping"),
        ("", "OWN/api/", "/api/ping"),
        ("", "OTHER/api", "/ping"),
        ("/", "/api", "/ping"),
        ("/mine/", "/api", "/mine/ping"),
    ],
)
async def test_the_endpoint_outranks_servers(load, server, serve, suffix, declared, target):
    url = declared.replace("OWN", server.url).replace("OTHER", serve(Scripted()).url)
    servers = [{"url": url, "variables": {"v": {"default": "v3"}}}]
    await (await load(document(PING, servers=servers), suffix)).call("op")
    assert [seen.target for seen in server.seen] == [target]


async def test_credentials_go_only_where_the_operator_said(drive, serve, server):
    host = serve(Scripted(lambda seen: document(PING, servers=[{"url": server.url}])))
    entry = {"protocol": "openapi", "spec": f"{host.url}/api.json", "headers": {"x-key": "k"}}
    await (await drive(**entry, endpoint=server.url)).call("op")
    assert "x-key" not in host.seen[0].headers
    assert server.seen.pop().headers["x-key"] == "k"
    with pytest.raises(ConfigError, match="set `endpoint`"):
        await drive(**entry)
    assert not server.seen


async def test_a_yaml_url_alone_is_enough_and_is_fetched_again_cheaply(drive, server):
    text = b"openapi: 3.1.0\nservers: [{url: v1}]\npaths: {/ping: {get: {}}}"
    server.answer = lambda seen: (
        Raw(304) if "if-none-match" in seen.headers else Raw(200, text, {"etag": '"1"'})
    )
    spec = f"{server.url}/docs/api.yaml?key=k"
    up = await drive(protocol="openapi", spec=spec, health_check={"timeout_ms": 60_000})
    assert f"http://{up.backend.address}" == server.url
    assert await up.describe() is await up.describe()
    assert server.seen[-1].headers["if-none-match"] == '"1"'
    server.answer = lambda seen: {}
    await up.call("get_ping")
    assert server.seen[-1].target == "/docs/v1/ping"


async def test_an_edit_is_followed_but_a_broken_one_is_not(load, tmp_path):
    up = await load(document(PING))
    (tmp_path / "api.txt").write_text('{"openapi": ')
    assert list((await up.describe()).methods) == ["op"]
    assert "api.txt" in up.backend.notes[0]
    (tmp_path / "api.txt").write_text(json.dumps(document({"/new": {"get": {}}})))
    assert list((await up.describe()).methods) == ["get_new"]
    assert not up.backend.notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "1.2"}', "or Swagger 2.0"),
        ("<html>Sign in</html>", "not an OpenAPI 3 or"),
        ('{"openapi": "3.1.0",\n"paths": {,}}', "line 2"),
        ("openapi: 3.1.0\npaths: {}\npaths: {}", "api.txt:3: duplicate key"),
        ("openapi: 3.1.0", "offers nothing"),
    ],
)
async def test_an_unusable_document_names_the_cause(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        await load(text)


async def test_shared_schemas_are_held_once(load):
    paths = {f"/{n}": {"put": {"requestBody": content({"items": ref("Big")})}} for n in range(200)}
    big = {"description": "x" * 500_000, "type": "integer"}
    up = await load(document(paths, components={"schemas": {"Big": big}}))
    assert len(up.methods) == 200
    assert up.methods["put_199"].input.problem({"body": ["text"]}).path == "/body/0"


async def test_health_makes_no_request_unless_asked(load, server):
    quiet = await load(document(PING))
    asking = await load(document(PING), health_check={"path": "/healthz"})
    assert (await quiet.backend.health()).problem is None
    server.answer = lambda seen: Raw(503)
    assert (await asking.backend.health()).problem == "/healthz answered HTTP 503"
    assert [seen.target for seen in server.seen] == ["/healthz"]
    server.stop()
    assert "cannot be reached" in (await quiet.backend.health()).problem


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"spec": "api.json"}, "needs `protocol: openapi`"),
        ({"exclude": ["x"]}, "`protocol: mcp` or `openapi`"),
        ({"protocol": "openapi", "spec": "api.json"}, "needs `endpoint`"),
        ({"protocol": "openapi", "spec": "file:///api.json"}, "a file, or a URL"),
        ({"protocol": "mcp", "command": ["x"], "headers": {"a": "b"}}, "from `env`"),
        ({"protocol": "mcp", "command": ["x"], "replicas": 2}, "do not apply"),
        ({"protocol": "mcp"}, "needs `endpoint`"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(settings, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert({"name": "up", **settings}, PluginConfig)


@pytest.mark.parametrize("own", ["http://elsewhere/../admin", "/%2e%2e/admin"])
async def test_an_operations_own_server_cannot_leave_the_endpoints_path(load, own):
    paths = {**PING, "/x": {"get": {"servers": [{"url": own}]}}}
    up = await load(document(paths), "/tenant")
    assert list(up.methods) == ["op"]
    assert "not a plain path" in up.backend.notes[0]


@pytest.mark.parametrize(
    ("shared", "names"),
    [
        ("items_post", ["get_items", "items_post"]),
        ("items_get", ["items_get", "post_items"]),
        ("items", ["items", "post_items"]),
    ],
)
async def test_a_shared_id_goes_to_the_verb_that_it_names(load, shared, names):
    up = await load(document({"/items": {v: {"operationId": shared} for v in ("get", "post")}}))
    assert list(up.methods) == names
    assert [m.spec.description for m in up.methods.values()] == ["GET /items", "POST /items"]


async def test_a_shared_id_excludes_both_and_includes_only_its_keeper(load):
    paths = {**PING, "/items": {verb: {"operationId": "items_get"} for verb in ("get", "post")}}
    assert list((await load(document(paths), exclude=["*_get"])).methods) == ["op"]
    assert list((await load(document(paths), include=["*_get"])).methods) == ["items_get"]
