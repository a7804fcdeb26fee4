"""A document's operations as methods."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.offer import Offer, OfferBuilder, UnusableError
from cordis_harness.backends.openapi.bodies import Body, body_of, is_json
from cordis_harness.backends.openapi.document import Document, server_urls
from cordis_harness.backends.openapi.operation import Operation
from cordis_harness.backends.openapi.parameters import STYLES, Parameter
from cordis_harness.backends.openapi.paths import PathTable, PathTemplate
from cordis_harness.backends.openapi.responses import Responses
from cordis_harness.backends.openapi.schemas import Schemas
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import HEADER_NAME
from cordis_protocol.contract import MethodSpec

_VERBS = ("get", "head", "post", "put", "patch", "delete")
# PUT and DELETE are left to the operator: a fallback could answer for a write that failed.
_READS = ("GET", "HEAD")
# These steer or frame a request, or are the gateway's own, so no caller may set them.
_NOT_THE_CALLERS = re.compile(
    "accept|accept-encoding|authorization|connection|content-(type|length|encoding)|cookie|expect"
    "|forwarded|host|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|traceparent|cordis-.*"
    "|x-forwarded-.*|x-real-ip|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?"
)
# A body whose schema says more than this cannot be spread among the other params.
_SPREADABLE = {"type", "properties", "required", "additionalProperties", "title", "description"}
_SPREADABLE |= {"example", "examples", "deprecated", "xml", "externalDocs"}


class Methods:
    """`base_url` is where paths start, and `fixed_query` is the endpoint's own query."""

    def __init__(
        self, source: PluginSource, document: Document, base_url: str, fixed_query: str
    ) -> None:
        self._config = source.config
        self._document = document
        self._base_url, self._fixed_query = base_url, fixed_query
        self._fixed_names = {n.lower() for n, _ in parse_qsl(fixed_query, keep_blank_values=True)}
        self._fixed_headers = {name.lower() for name in self._config.headers}
        self._inputs, self._outputs = Schemas(document, "readOnly"), Schemas(document, "writeOnly")
        self._builder: OfferBuilder[Operation] = OfferBuilder(source)
        self._operations = list(self._all_operations())
        self._table = PathTable((verb, path) for verb, path, _ in self._operations)

    def offer(self) -> Offer[Operation]:
        for verb, path, described in self._operations:
            given_name = re.sub(r"\s+", "_", text_of(described.get("operationId")).strip())
            name = given_name or "_".join([verb.lower(), *re.findall(r"\w+", path)])
            tags = [f"tag:{tag}" for tag in items_of(described.get("tags"))]
            if self._builder.wants(name, f"{verb} {path}", *tags):
                try:
                    self._builder.add(*self._method(name, verb, path, described))
                except UnusableError as reason:
                    self._builder.leave_out(f"{name} ({verb} {path})", reason)
        info = members(self._document.root, "info")
        return self._builder.build(info.get("title"), info.get("version"))

    def _all_operations(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each with what it inherits from its path."""
        for path, item in members(self._document.root, "paths").items():
            try:
                item = {} if path.startswith("x-") else self._document.resolve(item)
            except UnusableError as reason:
                self._builder.leave_out(path, reason)
                continue
            for verb in (verb for verb in _VERBS if verb in item):
                own = members(item, verb)
                parameters = items_of(item.get("parameters")) + items_of(own.get("parameters"))
                inherited = {"servers": item.get("servers"), **own, "parameters": parameters}
                yield verb.upper(), path, inherited

    def _method(
        self, name: str, verb: str, path: str, described: dict[str, Any]
    ) -> tuple[MethodSpec, Operation]:
        own_servers = server_urls(described)
        if own_servers and set(own_servers).isdisjoint(server_urls(self._document.root) or ["/"]):
            raise UnusableError("it has `servers` of its own, which are never followed")
        schema: dict[str, Any] = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,  # or a mistyped name would be dropped in silence
        }
        placed = self._add_parameters(schema, described["parameters"])
        arguments = frozenset(schema["properties"])
        body = body_of(self._document, described.get("requestBody"))
        named = {parameter.name.lower() for parameter in placed["query"] + placed["cookie"]}
        operation = Operation(
            verb=verb,
            base_url=self._base_url,
            fixed_query=self._fixed_query,
            path=PathTemplate(
                verb,
                path,
                {parameter.name: parameter for parameter in placed["path"]},
                self._table,
                allows_slashes=self._config.allow_encoded_slashes,
            ),
            query=placed["query"],
            headers=placed["header"],
            cookies=placed["cookie"],
            spoken_for=frozenset(named | self._fixed_names | {"_method"}),
            body=body,
            body_argument=self._add_body(schema, body) if body else None,
            arguments=arguments,
            responses=Responses(self._document, verb, members(described, "responses")),
        )
        prose = dict.fromkeys(text_of(described.get(k)).strip() for k in ("summary", "description"))
        spec = MethodSpec(
            name=name,
            description="\n\n".join(filter(None, prose)) or f"{verb} {path}",
            input_schema=self._inputs.standalone(schema),
            output_schema=self._outputs.standalone(operation.responses.schema),
            idempotent=verb in _READS,
        )
        return spec, operation

    def _add_parameters(
        self, schema: dict[str, Any], described: list[Any]
    ) -> dict[str, list[Parameter]]:
        resolved = map(self._document.resolve, described)
        unique = {(text_of(p.get("in")), text_of(p.get("name"))): p for p in resolved}
        placed: dict[str, list[Parameter]] = {place: [] for place in STYLES}
        for (place, name), fields in unique.items():
            style = fields.get("style") or STYLES.get(place, [None])[0]
            is_named = HEADER_NAME.fullmatch(name) if place == "header" else name
            if not is_named or style not in STYLES.get(place, ()):
                raise UnusableError(f"the parameter {name!r} has no usable `name`, `in` or `style`")
            if not self._is_the_callers(place, name.lower()):
                continue
            media_type, media = next(iter(members(fields, "content").items()), ("", fields))
            own = members(media, "schema")
            if description := text_of(fields.get("description")):
                own = own | {"description": description}
            is_required = place == "path" or fields.get("required") is True
            argument = _add_property(schema, name, place, own, is_required)
            explode = bool(fields.get("explode", style == "form"))
            placed[place].append(
                Parameter(argument, name, str(style), explode, is_json(media_type))
            )
        return placed

    def _is_the_callers(self, place: str, name: str) -> bool:
        if place == "header":
            name = name.replace("_", "-")  # CGI and its heirs read both alike
            fixed = {header.replace("_", "-") for header in self._fixed_headers}
            return name not in fixed and not _NOT_THE_CALLERS.fullmatch(name)
        if place == "cookie":
            return "cookie" not in self._fixed_headers
        return place == "path" or name not in self._fixed_names

    def _add_body(self, schema: dict[str, Any], body: Body) -> str | None:
        """Gives the argument that holds it, unless its fields can be params themselves."""
        fields, required = members(body.schema, "properties"), self._inputs.required(body.schema)
        if (
            not fields
            or any(key not in _SPREADABLE and not key.startswith("x-") for key in body.schema)
            or body.schema.get("type", "object") != "object"
            or any(str(name) in schema["properties"] for name in [*fields, *required])
            or (required and not body.is_required)
        ):
            return _add_property(schema, "body", "request", body.schema, body.is_required)
        schema["properties"] |= fields
        schema["required"] += required
        del schema["additionalProperties"]
        if "additionalProperties" in body.schema:
            schema["additionalProperties"] = body.schema["additionalProperties"]
        return None


def _add_property(schema: dict[str, Any], name: str, place: str, own: Any, required: bool) -> str:
    while name in schema["properties"]:
        name = f"{place}_{name}"
    schema["properties"][name] = own
    if required:
        schema["required"].append(name)
    return name
