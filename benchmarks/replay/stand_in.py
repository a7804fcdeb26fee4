"""A service on loopback that answers with a document's examples, and judges each request.

It runs in openapi-core's own environment: `python -m benchmarks.replay.stand_in DOCUMENT`. It
prints its port, then reads one line of JSON for each step, and prints one:

    {"plan": [VERB, PATH]}   the values to call that operation with, and its answers
    {"answer": N}            the next request gets that answer
    {"seen": true}           the last request's target and headers
    {"judge": true}          what is wrong with the last request
"""

import contextlib
import json
import re
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.datatypes import RequestParameters
from openapi_core.testing import MockRequest
from openapi_schema_validator import OAS30WriteValidator, OAS31Validator
from werkzeug.datastructures import Headers, ImmutableMultiDict
from werkzeug.http import parse_cookie

from benchmarks.replay.examples import FILE, Examples, Json

_IGNORED_HEADERS = ("accept", "content-type", "authorization")  # as the specification says
_PREFERRED = ("^application/json", "merge-patch", "json$", r"^\*/\*", "urlencoded", "multipart")
_TEXT = re.compile("^text/|xml|yaml|ndjson|jwt|graphql|csv")
_PART = re.compile(r'name="([^"]*)"\r\n\r\n(.*?)\r\n--', re.DOTALL)
_NOTHING = object()


class StandIn(Examples):
    def __init__(self, document: Json) -> None:
        super().__init__(document)
        self._is_3_0 = document["openapi"].startswith("3.0")
        self._schemas = (OAS30WriteValidator if self._is_3_0 else OAS31Validator)(document)
        self._plan: Json = {}
        self.answer: Json = {"status": 200, "media_type": None}
        self.request: tuple[str, str, Headers, bytes] | None = None

    def step(self, asked: Json) -> Any:
        if "plan" in asked:
            self._plan = self._planned(*asked["plan"])
            return {k: v for k, v in self._plan.items() if k != "operation"}
        if "answer" in asked:
            self.answer, self.request = self._plan["answers"][asked["answer"]], None
            return {}
        if "seen" in asked and self.request:
            return {"target": self.request[1], "headers": dict(self.request[2])}
        return {"faults": self._faults()}

    def _planned(self, verb: str, path: str) -> Json:
        item = self.resolve(self.document["paths"][path])
        own = item[verb.lower()]
        listed = map(self.resolve, [*item.get("parameters", ()), *own.get("parameters", ())])
        parameters = [
            parameter
            for (place, name), parameter in {(p["in"], p["name"]): p for p in listed}.items()
            if place != "header" or name.lower() not in _IGNORED_HEADERS
        ]
        operation = {"parameters": parameters, "responses": {}}
        plan: Json = {"verb": verb, "path": path, "operation": operation, "parameters": []}
        for parameter in parameters:
            holder = next(iter(parameter.get("content", {}).values()), parameter)
            one_segment = parameter["in"] == "path" and not parameter.get("x-multi-segment")
            value = self._valid(holder, one_segment=one_segment, is_parameter=True)
            if value is not _NOTHING:
                plan["parameters"].append([parameter["in"], parameter["name"], value])
            elif parameter.get("required"):
                plan["no_value_for"] = parameter["name"]
        body = self.resolve(own.get("requestBody"))
        if content := body.get("content"):
            operation["requestBody"] = body
            media_type = min(content, key=lambda m: [not re.search(p, m) for p in _PREFERRED])
            value = self._body(media_type, content[media_type])
            if value is not _NOTHING:
                plan["body"] = value
            elif body.get("required"):
                plan["no_value_for"] = "the body"
        return plan | {"answers": self._answers(verb, own.get("responses", {}))}

    def _valid(self, holder: Json, *, one_segment: bool = False, is_parameter: bool = False) -> Any:
        """The first value that fits its schema, as many documents' examples do not."""
        schema = self.resolve(holder.get("schema"))
        validator = self._schemas.evolve(schema=schema | {"readOnly": False})
        for value in self.candidates(holder):
            is_blank = value is None or (is_parameter and value in ("", [], {}))
            try:
                if (
                    not is_blank
                    and not (one_segment and "/" in str(value))
                    and validator.is_valid(value)
                ):
                    return value
            except Exception:
                continue
        return _NOTHING

    def _body(self, media_type: str, media: Json) -> Any:
        schema = self.resolve(media.get("schema"))
        is_structured = any(re.search(p, media_type) for p in _PREFERRED)
        if "multipart" in media_type and schema.get("format") == "binary":
            return {"file": FILE}
        if is_structured and schema.get("format") != "binary":
            return self._valid(media) if schema else {}
        if _TEXT.search(media_type):
            return self._valid(media) if schema.get("type") == "string" else "<text/>"
        return FILE

    def _answers(self, verb: str, responses: Json) -> list[Json]:
        answers = []
        for status, response in responses.items():
            if not re.fullmatch("2..", status):
                continue
            code = int(status) if status.isdecimal() else 200
            content = self.resolve(response).get("content") or {}
            if verb == "HEAD" or code in (204, 205) or not content:
                answers.append({"status": code, "media_type": None, "value": None})
                continue
            for media_type, media in content.items():
                if re.search(r"[/+]json(;|$)|^\*/\*", media_type):
                    media_type = "application/json" if "*" in media_type else media_type
                    written = list(map(_parsed, self.written(media)))
                    values = written or [self.made_up(media.get("schema"), 2)]
                    common = {"status": code, "media_type": media_type, "is_own": bool(written)}
                    answers += [common | {"value": value} for value in values]
        value = None if verb == "HEAD" else "text"
        return answers or [{"status": 200, "media_type": value and "text/plain", "value": value}]

    def _faults(self) -> list[str]:
        if self.request is None:
            return ["no request arrived"]
        plan, (verb, target, headers, body) = self._plan, self.request
        url, template = urlsplit(target), re.split("[?#]", plan["path"])[0] or "/"
        plain = {
            p["name"]
            for p in plan["operation"]["parameters"]
            if p.get("style", "simple") == "simple"
        }
        values = {n: v for place, n, v in plan["parameters"] if place == "path" and n in plain}
        expected = "".join(
            re.escape(str(values[part])) if index % 2 and type(values.get(part)) in (str, int)
            else ".+" if index % 2 else re.escape(unquote(part))
            for index, part in enumerate(re.split(r"\{([^{}]+)\}", template))
        )  # fmt: skip
        found = re.search(expected + "$", unquote(url.path))
        if verb != plan["verb"] or not found:
            return [f"another operation was called: {verb} {url.path}"]
        content_type = headers.get("content-type", "")
        if re.search("[/+]json", content_type) and json.loads(body) != plan.get("body"):
            return ["the body is not the value that was given"]
        query = parse_qsl(url.query, keep_blank_values=True)
        operation, faults = self._readable(query, body.decode("latin-1"), content_type)
        # The validator sees this operation alone, so it cannot mistake it for another.
        paths, here = self.document["paths"], {"servers": [{"url": "/"}], "parameters": []}
        item = paths.get(template, {}) | here | {verb.lower(): operation}
        alone = self.document | {"paths": _Only({template: item}, paths), "security": []}
        request = MockRequest(
            "http://stand-in", verb.lower(), found[0], path_pattern=template,
            data=body or None, content_type=content_type,
        )  # fmt: skip
        request.parameters = RequestParameters(
            query=ImmutableMultiDict(query),
            header=headers,
            cookie=parse_cookie(headers.get("cookie", "")),
            path=_path_values(template, url.path),
        )
        validator = V30RequestValidator if self._is_3_0 else V31RequestValidator
        readers = {content_type: json.loads} if content_type.endswith("json") else {}
        spec = SchemaPath.from_dict(alone)
        errors = validator(spec, extra_media_type_deserializers=readers).iter_errors(request)
        return faults + [
            f"{type(e).__name__}: {str(e)[:150]}: {str(e.__cause__)[-200:]}" for e in errors
        ]

    def _readable(
        self, query: list[tuple[str, str]], body: str, content_type: str
    ) -> tuple[Json, list[str]]:
        """The operation, less what openapi-core cannot read; and the faults in those parts.

        It reads `deepObject` only for a flat object, and a wildcard's body only as bytes.
        """
        plan, operation = self._plan, dict(self._plan["operation"])
        deep = {p["name"] for p in operation["parameters"] if p.get("style") == "deepObject"}
        operation["parameters"] = [p for p in operation["parameters"] if p["name"] not in deep]
        sent = [
            (n, v, query) for place, n, v in plan["parameters"] if place == "query" and n in deep
        ]
        content = operation.get("requestBody", {}).get("content", {})
        if "*/*" in content and content_type == "application/json":
            operation["requestBody"] = {"content": {content_type: content["*/*"]} | content}
        media_type = content_type.partition(";")[0]
        media = content.get(media_type, {})
        deep = {n for n, e in media.get("encoding", {}).items() if e.get("style") == "deepObject"}
        if deep:
            is_multipart = media_type.startswith("multipart/")
            fields = (
                _PART.findall(body) if is_multipart else parse_qsl(body, keep_blank_values=True)
            )
            sent += [(n, v, fields) for n, v in plan["body"].items() if n in deep]
            schema = self.resolve(media["schema"])
            rest = {
                "type": "object",
                "properties": {n: s for n, s in schema["properties"].items() if n not in deep},
                "required": [name for name in schema.get("required", ()) if name not in deep],
            }
            operation["requestBody"] = {"content": {media_type: media | {"schema": rest}}}
        wrong = [one[0] for one in sent if not _is_sent_in_brackets(*one)]
        return operation, [f"deepObject: {name} is not the value that was given" for name in wrong]


class _Only(dict):  # type: ignore[type-arg]
    """Lists only its own items, while references still reach the others."""

    def __init__(self, own: Json, others: Json) -> None:
        super().__init__(own)
        self._others = others

    def __missing__(self, key: str) -> Any:
        return self._others[key]


def _parsed(example: Any) -> Any:
    """Many documents give an example of JSON as its text."""
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(value := json.loads(example), dict | list):
            return value
    return example


def _is_sent_in_brackets(name: str, value: Any, pairs: list[tuple[str, str]]) -> bool:
    def leaves(key: str, inner: Any) -> list[tuple[str, str]]:
        if isinstance(inner, dict | list):
            steps = inner.items() if isinstance(inner, dict) else enumerate(inner)
            return [leaf for step, item in steps for leaf in leaves(f"{key}[{step}]", item)]
        return [] if inner is None else [(key, inner if type(inner) is str else json.dumps(inner))]

    return leaves(name, value) == [pair for pair in pairs if pair[0].partition("[")[0] == name]


def _path_values(template: str, path: str) -> dict[str, str]:
    parts = re.split(r"\{([^{}]+)\}", template)
    pattern = "(.+?)".join(re.escape(part) for part in parts[::2])
    found = re.search(pattern + "$", unquote(path))
    return dict(zip(parts[1::2], found.groups(), strict=True)) if found else {}


def serve(stand_in: StandIn) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def __getattr__(self, name: str) -> Any:
            if name.startswith("do_"):
                return self._answer
            raise AttributeError(name)

        def _answer(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            stand_in.request = self.command, self.path, Headers(self.headers.items()), body
            answer, data = stand_in.answer, b""
            self.send_response(answer["status"])
            if media_type := answer["media_type"]:
                value = answer["value"]
                data = (value if media_type == "text/plain" else json.dumps(value)).encode()
                self.send_header("content-type", media_type)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    warnings.simplefilter("ignore")
    stand_in = StandIn(json.loads(Path(sys.argv[1]).read_bytes()))
    print(serve(stand_in).server_port, flush=True)
    for line in sys.stdin:
        try:
            said = stand_in.step(json.loads(line))
        except Exception as error:  # a document that this reader or the validator cannot follow
            said = {"gave_up": f"{type(error).__name__}: {error}"[:200]}
        print(json.dumps(said), flush=True)


if __name__ == "__main__":
    main()
