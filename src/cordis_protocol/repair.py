"""Makes a valid JSON Schema of one that has mistakes, at the cost of only the mistaken keywords."""

from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.drafts import respell
from cordis_protocol.findings import Place, dotted
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import CONDITIONS, children, referred, subschemas
from cordis_protocol.validator import SchemaError, publishable

_MAX_REPAIRS = 200


def repaired(source: Any) -> tuple[Any, list[str]]:
    """The schema as it can be published, and a note on each mistake. A valid one is unchanged."""
    notes: list[str] = []
    schema = source
    for _ in range(_MAX_REPAIRS):
        try:
            return publishable(schema), notes
        except SchemaError as error:
            cause = str(error).removeprefix("not a valid JSON Schema: ")
            if not isinstance(schema, dict):
                break
            if schema is source:
                schema = _tidied(source)
            elif place := _drop(schema, error.place) or _drop_address(schema):
                notes.append(f"{shorten(dotted(place))} is ignored: {cause}")
            else:
                break
    is_object = isinstance(source, dict) and source.get("type") == "object"
    return {"type": "object"} if is_object else {}, [f"it is not checked: {cause}"]


def _tidied(source: dict[str, Any]) -> dict[str, Any]:
    """A copy without the mistakes whose meaning is plain."""
    copy: dict[str, Any] = json_codec.decode_trusted(json_codec.encode(source))
    for _, schema in subschemas(copy):
        if "draft-0" not in str(copy.get("$schema")):
            respell(schema)
        for keyword in ("required", "type"):
            names = schema.get(keyword)
            if isinstance(names, list) and all(isinstance(name, str) for name in names):
                schema[keyword] = list(dict.fromkeys(names))
    return copy


def _drop(schema: dict[str, Any], place: Place) -> Place:
    """Removes the innermost keyword on the way to `place`, and gives its own place.

    A condition goes whole.
    """
    for steps, child in children(schema):
        if tuple(map(str, place[: len(steps)])) != tuple(map(str, steps)):
            continue
        if steps[0] in CONDITIONS:
            break
        if isinstance(child, dict) and place[len(steps) :]:
            within = _drop(child, place[len(steps) :])
            return within and (*steps, *within)
        if steps[1:] and not isinstance(child, dict):  # a property or a branch stays, but open
            schema[str(steps[0])][steps[1]] = {}
            return steps
    if place and place[0] in schema:
        del schema[str(place[0])]
        if place[0] == "patternProperties":  # or the properties that it allowed would be refused
            schema.pop("additionalProperties", None)
        return place[:1]
    return ()


def _drop_address(root: dict[str, Any]) -> Place:
    """Removes one `$ref` that leads nowhere, else one `$schema` or `$id`: errors with no place."""
    for keyword in ("$ref", "$schema", "$id"):
        for steps, schema in subschemas(root):
            if keyword in schema and referred(root, str(schema[keyword])) is None:
                return _drop(root, (*steps, keyword))
    return ()
