"""Values for a document's operations: its own examples, and made-up ones where it has none.

It shares no code with the gateway, so that a misreading there is not repeated here.
"""

import contextlib
import re
from collections.abc import Iterator
from re import _parser as regex  # type: ignore[attr-defined]
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

FILE = "AP8gZmlsZQ=="  # as base64; its bytes are not UTF-8
_FORMATS = {
    "date-time": "2024-05-06T07:08:09Z",
    "date": "2024-05-06",
    "uuid": "3f2b8c1e-5d4a-4b6f-9a7c-1e2d3c4b5a69",
    "email": "a@example.com",
    "uri": "https://example.com/a",
    "byte": "YWJj",
    "binary": FILE,
}
_OPTIONAL_LEVELS, _MAX_LEVELS = 2, 12


class Examples:
    def __init__(self, document: Json) -> None:
        self.document = document

    def resolve(self, value: Any) -> Json:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            for _ in range(16):
                if "$ref" not in value:
                    return value if isinstance(value, dict) else {}
                steps, value = unquote(value["$ref"]).split("/")[1:], self.document
                for step in steps:
                    step = step.replace("~1", "/").replace("~0", "~")
                    value = value[int(step) if isinstance(value, list) else step]
        return {}

    def written(self, holder: Json) -> Iterator[Any]:
        """The examples of a parameter or media type."""
        named = holder.get("examples")
        for example in map(self.resolve, named.values() if isinstance(named, dict) else ()):
            if "value" in example:
                yield example["value"]
        for owner in (holder, self.resolve(holder.get("schema"))):
            if "example" in owner:
                yield owner["example"]

    def candidates(self, holder: Json) -> Iterator[Any]:
        """From the fullest to the plainest."""
        yield from self.written(holder)
        for level in (0, _OPTIONAL_LEVELS):
            for branch in (0, -1):
                yield self.made_up(holder.get("schema"), level, branch)

    def made_up(self, source: Any, level: int = 0, branch: int = 0) -> Any:
        schema = self._merged(source, branch, 0)
        if level > _MAX_LEVELS:
            return None
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else schema["enum"][branch]
        kind = schema.get("type") or ("object" if "properties" in schema else None)
        kind = kind[0] if isinstance(kind, list) else kind or ("items" in schema and "array")
        if kind == "object":
            fields = schema.get("properties", {})
            wanted = [*schema.get("required", ()), *(fields if level < _OPTIONAL_LEVELS else ())]
            return {
                name: self.made_up(fields.get(name), level + 1, branch)
                for name in wanted
                if not self._merged(fields.get(name), branch, 0).get("readOnly")
            }
        if kind == "array":
            count = schema.get("minItems") or int(level <= _OPTIONAL_LEVELS)
            return [self.made_up(schema.get("items"), level + 1, branch)] * min(count, 100)
        if kind in ("integer", "number"):
            least = int(schema.get("minimum", 0)) + 1
            return min(least, schema.get("maximum", least))
        return True if kind == "boolean" else _text(schema)

    def _merged(self, source: Any, branch: int, level: int) -> Json:
        schema = dict(self.resolve(source))
        choices = schema.pop("oneOf", None) or schema.pop("anyOf", None) or [{}]
        for part in filter(None, [*schema.pop("allOf", ()), choices[branch]] * (level < 8)):
            inner = self._merged(part, branch, level + 1)
            fields = schema.get("properties", {}) | inner.get("properties", {})
            required = [*schema.get("required", ()), *inner.get("required", ())]
            schema = inner | schema | {"required": required}
            schema |= {"properties": fields} if fields else {}
        return schema


def _text(schema: Json) -> str:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    if "pattern" in schema:
        with contextlib.suppress(re.error, LookupError):
            return _matching(regex.parse(schema["pattern"]), min(schema.get("minLength", 1), 500))
    return "x1".ljust(min(schema.get("minLength", 0), 5000), "y")[: schema.get("maxLength")]


def _matching(parsed: Any, repeats: int) -> str:
    text = ""
    for code, value in parsed:
        match str(code):
            case "LITERAL":
                text += chr(value)
            case "RANGE":
                text += chr(value[1])
            case "IN" if str(value[0][0]) != "NEGATE":
                text += _matching(value[:1], repeats)
            case "IN" | "ANY" | "NOT_LITERAL" | "CATEGORY":
                text += "1"
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _matching(value[2], 1) * max(value[0], min(value[1], repeats))
            case "SUBPATTERN":
                text += _matching(value[3], repeats)
            case "BRANCH":
                text += _matching(value[1][0], repeats)
    return text
