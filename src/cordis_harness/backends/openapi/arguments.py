"""An operation's params: their schema, and where in the request each goes."""

import re
from collections.abc import Collection
from typing import Any

from cordis_harness.backends.loose import members, text_of
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.bodies import Body
from cordis_harness.backends.openapi.document import PLACEHOLDER, Document, Json
from cordis_harness.backends.openapi.media import FORM, essence, is_json
from cordis_harness.backends.openapi.operation import WholeQuery
from cordis_harness.backends.openapi.parameters import STYLES, Encode, Parameter
from cordis_harness.backends.openapi.slashes import bare
from cordis_harness.config.plugin import HEADER_NAME

# These steer or frame a request, or are the gateway's own, so no caller may set them.
_NOT_THE_CALLERS = re.compile(
    "accept|accept-encoding|authorization|connection|content-(type|length|encoding)|cookie|expect"
    "|forwarded|host|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|traceparent|cordis-.*"
    "|x-forwarded-.*|x-real-ip|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?"
)
# A body whose schema says more than this cannot be spread among the other params.
_SPREADABLE = {"type", "properties", "required", "additionalProperties", "title", "description"}
_SPREADABLE |= {"example", "examples", "deprecated", "xml", "externalDocs"}


class Arguments:
    """`fixed` has the names, in lower case, that are already set in the query and the headers."""

    def __init__(self, document: Document, fixed: dict[str, Collection[str]]) -> None:
        self._document, self._fixed = document, fixed
        self.schema: Json = {
            "type": "object",
            "properties": {},
            "required": [],
            "additionalProperties": False,  # or a mistyped name would be dropped in silence
        }
        self.placed: dict[str, list[Parameter]] = {place: [] for place in STYLES}
        self.whole_query: WholeQuery | None = None

    def add_parameters(
        self, described: list[Json], path: str, query: str, slashed: dict[str, Encode]
    ) -> None:
        """Placeholders in `query` name query parameters. One with no parameter takes any text."""
        in_query = {bare(name): key for key, name in placeholders_of(query)}
        described = [
            fields | {"in": "query", "name": in_query[name], "argument": name}
            if (name := text_of(fields.get("name"))) in in_query and fields.get("in") == "path"
            else fields
            for fields in described
        ]
        known = {(text_of(f.get("in")), bare(text_of(f.get("name")))) for f in described}
        wanted = [("path", bare(name)) for name in PLACEHOLDER.findall(path)]
        wanted += [("query", key) for key in in_query.values()]
        described += [
            {"in": place, "name": name, "schema": {"type": ["string", "number", "boolean"]}}
            for place, name in dict.fromkeys(wanted)
            if (place, name) not in known
        ]
        for fields in described:
            self._add_parameter(fields, slashed)

    def add_body(self, body: Body, required: list[Any]) -> str | None:
        """Gives the argument that holds it, unless its fields can be params themselves."""
        schema, fields = self.schema, members(body.schema, "properties")
        if (
            not fields
            or any(key not in _SPREADABLE and not key.startswith("x-") for key in body.schema)
            or body.schema.get("type", "object") != "object"
            or any(str(name) in schema["properties"] for name in [*fields, *required])
            or (required and not body.is_required)
        ):
            return self._add("body", "request", body.schema, body.is_required)
        schema["properties"] |= fields
        schema["required"] += required
        del schema["additionalProperties"]
        if "additionalProperties" in body.schema:
            schema["additionalProperties"] = body.schema["additionalProperties"]
        return None

    def _add_parameter(self, fields: Json, slashed: dict[str, Encode]) -> None:
        place, name = text_of(fields.get("in")), text_of(fields.get("name"))
        is_required = place == "path" or fields.get("required") is True
        is_named = HEADER_NAME.fullmatch(name) if place == "header" else name
        if not is_named or place not in (*STYLES, "querystring"):
            if is_required or place in ("body", "formData"):
                raise UnusableError(f"the parameter {name!r} has no usable `name` or `in`")
            return
        if not self._is_the_callers(place, name.lower()):
            return
        media_type, media = next(iter(self._document.content(fields).items()), ("", fields))
        own = members(media, "schema")
        if description := text_of(fields.get("description")):
            own = own | {"description": description}
        argument = self._add(text_of(fields.get("argument")) or name, place, own, is_required)
        if place == "querystring":
            encodings = members(media, "encoding") if essence(media_type) == FORM else None
            whole = Parameter(argument, name, is_json=is_json(media_type))
            self.whole_query = WholeQuery(whole, encodings)
            return
        encode = slashed.get(bare(name)) if place == "path" else None
        self.placed[place].append(
            Parameter.described(
                argument, name, place, fields, is_json=is_json(media_type), encode=encode
            )
        )

    def _is_the_callers(self, place: str, name: str) -> bool:
        if place == "header":
            name = name.replace("_", "-")  # CGI and its heirs read both alike
            return name not in self._fixed["header"] and not _NOT_THE_CALLERS.fullmatch(name)
        if place == "cookie":
            return "cookie" not in self._fixed["header"]
        return place != "query" or name not in self._fixed["query"]

    def _add(self, name: str, place: str, own: Any, is_required: bool) -> str:
        while name in self.schema["properties"]:
            name = f"{place}_{name}"
        self.schema["properties"][name] = own
        if is_required:
            self.schema["required"].append(name)
        return name


def placeholders_of(query: str) -> list[tuple[str, str]]:
    """Each key that a path's query gives a placeholder, with that placeholder."""
    pairs = (pair.partition("=") for pair in query.split("&"))
    return [(k, found[1]) for k, _, v in pairs if (found := PLACEHOLDER.fullmatch(v))]
