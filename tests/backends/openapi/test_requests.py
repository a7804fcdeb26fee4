"""What is sent is what the document describes."""

import contextlib
import email
import email.policy
import itertools
import json

import pytest

from benchmarks.replay.run import offer_of
from cordis_harness.core.failure import Failure
from cordis_harness.toolset.listed import Listed
from cordis_protocol.findings import ConfigError
from cordis_runtime.yaml_file import read_foreign
from tests.backends.openapi.documents import content, document, operation, ref

BINARY = {"type": "string", "format": "binary"}
BASE64, BYTES = "AP8=", b"\x00\xff"
MULTIPART, FORM = "multipart/form-data", "application/x-www-form-urlencoded"


def parts(seen):
    """Each part's name, media type and bytes, as another parser reads them."""
    head = f"content-type: {seen.headers['content-type']}\r\n\r\n".encode()
    message = email.message_from_bytes(head + seen.body, policy=email.policy.HTTP)
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


def posting(media, verb="post", **fields):
    body = {"content": media, "required": True}
    return document(operation(verb=verb, requestBody=body), **fields)


def holding(**fields):
    return {"type": "object", "properties": fields}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [ref("Upload"), holding(note={})]},
        {"oneOf": [holding(url={}), ref("Upload")]},
        {**ref("Upload"), "required": ["file"]},
        {"allOf": [holding(file={"allOf": [BINARY]})]},
        {"allOf": [holding(file={"oneOf": [BINARY, {"type": "null"}]})]},
        {"type": "object", "additionalProperties": BINARY},
    ],
)
async def test_a_file_is_found_at_any_nesting(load, server, schema):
    shared = {"schemas": {"Upload": holding(file=BINARY)}}
    up = await load(posting({MULTIPART: {"schema": schema}}, components=shared))
    await up.call("op", {"body": {"file": BASE64}})
    assert parts(server.seen[0]) == [("file", "application/octet-stream", BYTES)]


@pytest.mark.parametrize(
    ("schema", "params"),
    [
        (BINARY, {"file": BASE64}),
        ({"type": "array", "items": BINARY}, {"file": [BASE64]}),
        (holding(file={"type": "string"}), {"file": {"base64": BASE64}}),
        ({}, {"body": {"file": {"base64": BASE64}}}),
    ],
)
async def test_a_file_that_is_loosely_described(load, server, schema, params):
    await (await load(posting({MULTIPART: {"schema": schema}}))).call("op", params)
    assert parts(server.seen[0]) == [("file", "application/octet-stream", BYTES)]


async def test_a_file_chooses_multipart_over_json(load, server):
    schema = {"schema": holding(name={}, files={"type": "array", "items": BINARY})}
    up = await load(posting({"application/json": schema, MULTIPART: schema}))
    await up.call("op", {"name": "a"})
    await up.call("op", {"name": "a", "files": [BASE64]})
    assert server.seen[0].json == {"name": "a"}
    assert [data for _, _, data in parts(server.seen[1])] == [b"a", BYTES]


@pytest.mark.parametrize(
    "media",
    [
        {MULTIPART: {"schema": holding(logo={"oneOf": [BINARY, {"type": "string"}]})}},
        {
            "application/json": {"schema": holding(logo={"type": "string"})},
            MULTIPART: {"schema": holding(logo=BINARY)},
        },
    ],
)
async def test_text_stays_text_where_a_field_may_also_be_a_file(load, server, media):
    up = await load(posting(media))
    await up.call("op", {"logo": "name"})
    await up.call("op", {"logo": {"base64": BASE64}})
    assert b"name\r\n" in server.seen[0].body or server.seen[0].json == {"logo": "name"}
    assert parts(server.seen[1])[0][2] == BYTES


async def test_each_part_follows_its_encoding(load, server):
    encoding = {
        "photo": {"contentType": "image/png, image/jpeg"},
        "meta": {"contentType": "application/vnd.meta+json"},
        "notes": {"contentType": "text/markdown"},
        "link": {"style": "deepObject", "explode": True},
        "ids": {"explode": False},
    }
    schema = holding(photo={"type": "string"}, meta={}, notes={}, link={}, ids={})
    up = await load(posting({MULTIPART: {"schema": schema, "encoding": encoding}}))
    given = {
        "photo": BASE64,
        "meta": {"a": 1},
        "notes": "# a",
        "link": {"to": "a b"},
        "ids": [1, 2],
    }
    await up.call("op", given)
    assert parts(server.seen[0]) == [
        ("photo", "image/png", BYTES),
        ("meta", "application/vnd.meta+json", b'{"a":1}'),
        ("notes", "text/markdown", b"# a"),
        ("link[to]", "text/plain", b"a b"),
        ("ids", "text/plain", b"1,2"),
    ]


async def test_reserved_characters_pass_where_allowed_but_add_no_parameter(load, server):
    parameters = [{"name": "q", "in": "query", "allowReserved": True}]
    body = {"content": {FORM: {"encoding": {"to": {"allowReserved": True}}}}}
    up = await load(document(operation(verb="post", parameters=parameters, requestBody=body)))
    await up.call("op", {"q": "a/b:c,d%20e&admin=1#f+", "body": {"to": "x@y/z", "cc": "x@y"}})
    assert server.seen[0].target == "/x?q=a/b:c,d%20e%26admin=1%23f%2B"
    assert server.seen[0].body == b"to=x@y/z&cc=x%40y"


async def test_a_merge_patch_takes_null_to_delete_a_field(load, server):
    schema = {"type": "object", "properties": {"note": {"type": "string"}}}
    up = await load(posting({"application/merge-patch+json": {"schema": schema}}, "patch"))
    params = Listed(up.methods["op"]).restore({"note": None})
    assert up.methods["op"].input.accepts(params)
    await up.call("op", params)
    assert server.seen[0].json == {"note": None}


async def test_an_object_is_a_merge_patch_and_a_list_a_json_patch(load, server):
    kinds = (
        "json-patch+json",
        "strategic-merge-patch+json",
        "merge-patch+json",
        "apply-patch+yaml",
    )
    media = {f"application/{kind}": {"schema": {"type": "object"}} for kind in kinds}
    up = await load(posting(media, "patch"))
    await up.call("op", {"body": {"spec": None}})
    await up.call("op", {"body": [{"op": "remove", "path": "/spec"}]})
    sent = [seen.headers["content-type"] for seen in server.seen]
    assert sent == ["application/merge-patch+json", "application/json-patch+json"]


@pytest.mark.parametrize(
    ("declared", "value", "sent"),
    [
        ("application/json; version=2", BASE64, "application/json; version=2"),
        ("*/*", BASE64, "application/octet-stream"),
        ("image/*", {"base64": BASE64, "media_type": "image/gif"}, "image/gif"),
    ],
)
async def test_the_declared_media_type_is_sent(load, server, declared, value, sent):
    await (await load(posting({declared: {"schema": BINARY}}))).call("op", {"body": value})
    assert server.seen[0].headers["content-type"] == sent


@pytest.mark.parametrize(
    ("placeholder", "mark"), [("v", {"x-multi-segment": True}), ("+v", {}), ("v+", {})]
)
async def test_a_value_of_several_segments(load, server, placeholder, mark):
    item = {"parameters": [{"name": "v", "in": "path", **mark}]}
    paths = {
        f"/files/{{{placeholder}}}": item | {"get": {"operationId": "op"}},
        f"/files/{{{placeholder}}}/owner": item | {"get": {"operationId": "owner"}},
    }
    up = await load(document(paths))
    for name, value in (("op", "src/a b.py"), ("op", ""), ("owner", "src/owner")):
        await up.call(name, {"v": value})
    for value in ("src/../../x", "/etc", "a//b", "a\\..", "a/b/owner", "a/" * 99 + "a"):
        with pytest.raises(Failure, match="Invalid params"):
            await up.call("op", {"v": value})
    targets = ["/files/src/a%20b.py", "/files/", "/files/src/owner/owner"]
    assert [seen.target for seen in server.seen] == targets


@pytest.mark.parametrize(
    ("key", "parameters", "params", "target"),
    [
        ("/x#Action=List", [{"name": "a", "in": "query"}], {"a": 1}, "/x?a=1"),
        ("/x?acl&a=1", [{"name": "b", "in": "query"}], {"b": 2}, "/x?acl&a=1&b=2"),
        ("/x?q={text}", [{"name": "text", "in": "path"}], {"text": "a&b"}, "/x?q=a%26b"),
        ("/x?q={q}", [{"name": "q", "in": "query"}], {}, "/x"),
        ("/x/{undeclared}", [], {"undeclared": 7}, "/x/7"),
    ],
)
async def test_paths_as_they_are_written(load, server, key, parameters, params, target):
    await (await load(document(operation(key, parameters=parameters)))).call("op", params)
    assert server.seen[0].target == target


async def test_what_3_2_adds(load, server):
    whole = {"name": "all", "in": "querystring", "content": {FORM: {"schema": {"type": "object"}}}}
    cookie = {"name": "c", "in": "cookie", "style": "cookie"}
    body = {"content": {"application/json": {"$ref": "#/components/mediaTypes/Search"}}}
    item = {
        "query": {"requestBody": body},
        "additionalOperations": {"COPY": {"parameters": [whole, cookie]}},
    }
    shared = {"mediaTypes": {"Search": {"schema": holding(n={"type": "integer"})}}}
    up = await load(document({"/x": item}, "3.2.0", components=shared), "?key=k")
    await up.call("query_x", {"n": 1})
    await up.call("copy_x", {"all": {"a": [1, 2]}, "c": "a%2Fb/c"})
    for params in ({"all": {"key": "mine"}}, {"c": "a; admin=1"}):
        with pytest.raises(Failure, match="Invalid params"):
            await up.call("copy_x", params)
    query, copy = server.seen
    assert (query.verb, query.json, up.methods["query_x"].spec.idempotent) == (
        "QUERY",
        {"n": 1},
        True,
    )
    assert (copy.verb, copy.target) == ("COPY", "/x?key=k&a=1&a=2")
    assert copy.headers["cookie"] == "c=a%2Fb/c"
    assert up.methods["query_x"].input.problem({"n": "1"})


SWAGGER = """
swagger: 2.0
host: api.example.com
basePath: /v2
consumes: [application/json]
parameters:
  Id: {name: id, in: path, required: true, type: integer, minimum: 0, exclusiveMinimum: true}
paths:
  /pets/{id}:
    parameters: [$ref: '#/parameters/Id']
    get:
      parameters:
        - {name: csv, in: query, type: array, items: {type: string}}
        - {name: multi, in: query, type: array, collectionFormat: multi}
        - {name: tsv, in: query, type: array, collectionFormat: tsv}
        - {name: x-pipes, in: header, type: array, collectionFormat: pipes}
      responses: {200: {$ref: '#/responses/Pet'}}
    put:
      parameters: [{name: pet, in: body, required: true, schema: {$ref: '#/definitions/Pet'}}]
    post:
      parameters:
        - {name: photo, in: formData, type: file, required: true}
        - {name: tags, in: formData, type: array}
    patch:
      consumes: [application/x-www-form-urlencoded]
      parameters: [{name: name, in: formData, type: string}]
responses:
  Pet: {schema: {$ref: '#/definitions/Pet'}}
definitions:
  Pet:
    required: [name]
    properties:
      name: {type: string, example: 007}
      mother: {$ref: '#/definitions/Pet'}
      age: {type: integer, x-nullable: true}
"""


async def test_swagger_2_0(load, server):
    up = await load(SWAGGER)
    lists = dict.fromkeys(("csv", "multi", "tsv", "x-pipes"), ["a", "b"])  # noqa: RUF024
    await up.call("get_pets_id", {"id": 1, **lists})
    await up.call("put_pets_id", {"id": 1, "name": "Rex", "age": None})
    await up.call("post_pets_id", {"id": 1, "photo": BASE64, "tags": ["a", "b"]})
    await up.call("patch_pets_id", {"id": 1, "name": "a b"})
    get, put, post, patch = server.seen
    assert get.target == "/v2/pets/1?csv=a,b&multi=a&multi=b&tsv=a%09b"
    assert get.headers["x-pipes"] == "a|b"
    assert put.json == {"name": "Rex", "age": None}
    assert [data for _, _, data in parts(post)] == [BYTES, b"a,b"]
    assert (patch.headers["content-type"], patch.body) == (FORM, b"name=a%20b")
    method = up.methods["get_pets_id"]
    assert method.input.problem({"id": 0})
    assert method.output.problem({"name": "Rex", "mother": {}}).path == "/mother/name"


def test_junk_anywhere_in_a_document_crashes_nothing(tmp_path):
    body = {
        "application/json": {"schema": {"allOf": [ref("A")], "additionalProperties": False}},
        MULTIPART: {
            "schema": holding(f=BINARY, g={"oneOf": [BINARY]}),
            "encoding": {"f": {"contentType": "a/b"}},
        },
        "application/json-patch+json": {"schema": {"type": "array", "items": {}, "enum": [1]}},
    }
    parameters = [
        {"name": "v", "in": "path", "style": "label", "x-multi-segment": True, "schema": ref("A")}
    ]
    answers = {"200": {"content": body, "headers": {"a": {}}}, "302": {"content": body}}
    paths = operation(
        "/x/{v}?a={b}",
        "post",
        parameters=parameters,
        requestBody={"content": body},
        responses=answers,
        servers=[{"url": "/{p}", "variables": {"p": {"default": 1}}}],
        security=[],
        tags=["a"],
    )
    shared = {
        "A": holding(a={"type": "string", "nullable": True, "pattern": "a"}) | {"required": ["a"]}
    }
    originals = [
        document(paths, components={"schemas": shared}),
        read_foreign(SWAGGER.encode(), tmp_path),
    ]

    def variants(value):
        yield from (None, 7, "http://[", [[]], {"$ref": {}})
        if isinstance(value, dict):
            yield from (value | {k: v} for k in value for v in variants(value[k]))
        elif isinstance(value, list):
            yield from (
                [*value[:i], v, *value[i + 1 :]]
                for i, item in enumerate(value)
                for v in variants(item)
            )

    file, served = tmp_path / "api.json", 0
    for variant in itertools.chain(*map(variants, originals)):
        file.write_text(json.dumps(variant))
        with contextlib.suppress(ConfigError):
            for method in offer_of(file)[1].contract.methods.values():
                assert method.input.source["type"] == "object"
                method.output.problem({})
                served += 1
    assert served > 1000


async def test_kubernetes_takes_a_number_where_its_document_says_text(load):
    port = {"type": "string", "format": "int-or-string"}
    up = await load(document(operation(verb="put", requestBody=content(holding(port=port)))))
    accepts = up.methods["op"].input.accepts
    assert [accepts({"port": value}) for value in (80, "http", True)] == [True, True, False]


async def test_a_cookie_is_escaped_only_where_it_must_be(load, server):
    up = await load(document(operation(parameters=[{"name": "c", "in": "cookie"}])))
    for value in ("a+b/c==", 'a; admin="1"%'):
        await up.call("op", {"c": value})
    sent = [seen.headers["cookie"] for seen in server.seen]
    assert sent == ["c=a+b/c==", "c=a%3B%20admin=%221%22%25"]


async def test_a_file_that_is_described_by_its_url_can_be_sent(load, server):
    book = {"type": "object", "properties": {"cover": {"type": "string", "format": "uri"}}}
    either = {name: {"schema": book} for name in ("application/json", "multipart/form-data")}
    up = await load(document(operation(verb="post", requestBody={"content": either})))
    for cover in ("https://a.test/b", {"base64": "cGl4ZWxz", "filename": "b.png"}):
        assert up.methods["op"].input.accepts({"cover": cover})
        await up.call("op", {"cover": cover})
    assert server.seen[0].json == {"cover": "https://a.test/b"}
    assert b'filename="b.png"' in server.seen[1].body
    assert b"pixels" in server.seen[1].body


@pytest.mark.parametrize("media_type", [FORM, MULTIPART, "application/json"])
@pytest.mark.parametrize("schema", [{"type": "object"}, holding(name={})])
async def test_a_body_cannot_turn_a_post_into_a_delete(load, server, media_type, schema):
    up = await load(posting({media_type: {"schema": schema}}))
    fields = {"_method": "DELETE"}
    with pytest.raises(Failure, match="_method"):
        await up.call("op", fields if "properties" in schema else {"body": fields})
    assert not server.seen


async def test_a_document_may_ask_for_another_method_in_a_body(load, server):
    schema = {"allOf": [holding(_method={"const": "PUT"})]}
    up = await load(posting({FORM: {"schema": schema}}))
    await up.call("op", {"body": {"_method": "PUT"}})
    assert server.seen[0].body == b"_method=PUT"
