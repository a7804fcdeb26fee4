"""Makes a schema that stood alone into a part of a larger JSON Schema 2020-12 document."""

from typing import Any
from urllib.parse import quote, unquote, urldefrag, urljoin

from cordis_harness.toolset.inlining import NOTES
from cordis_protocol import json_codec
from cordis_protocol.subschemas import Steps, subschemas

_BASE = "https://schema.invalid/"  # relative ids need a base; nothing is ever fetched


def embedded(source: Any, home: str) -> Any:
    """A copy to put at the pointer `home`, with only plain pointers from the root as references.

    A `$dynamicRef` becomes a reference to the schema that it names at first.
    """
    schema = json_codec.decode_trusted(json_codec.encode(source))  # unshares YAML's aliases too
    if isinstance(schema, dict) and "/draft-0" in schema.get("$schema", ""):
        _drop_what_references_override(schema)
    targets, references = _addresses(schema)
    for _, inner in list(subschemas(schema)):
        _update_draft(inner)
    pointers = {id(inner): home + _pointer(steps) for steps, inner in subschemas(schema)}
    for inner, address in references:
        resource, _, fragment = address.partition("#")
        if (target := targets.get(unquote(address))) is not None and id(target) in pointers:
            inner["$ref"] = pointers[id(target)]
        elif (root := targets.get(f"{resource}#")) is not None:  # to a boolean, say
            inner["$ref"] = pointers.get(id(root), home) + fragment
    return schema


def _addresses(schema: Any) -> tuple[dict[str, Any], list[tuple[dict[str, Any], str]]]:
    """Each schema by every address that it has, and each reference. Ids and anchors are removed."""
    targets: dict[str, Any] = {}
    references = []
    resources: dict[Steps, tuple[str, Steps]] = {}  # the address and place of the enclosing one
    for steps, inner in subschemas(schema):
        outer = (resources[steps[:-n]] for n in (1, 2) if steps[:-n] in resources)
        base, start = next(outer, (_BASE, ()))
        targets[unquote(f"{base}#{_pointer(steps[len(start) :])}")] = inner
        if isinstance(inner.get("$id"), str):
            address = _address(base, inner.pop("$id"))
            targets[unquote(address)] = inner
            if address.endswith("#"):  # else it is an anchor, as draft 7 writes them
                base, start = address[:-1], steps
        for keyword in ("$anchor", "$dynamicAnchor"):
            if keyword in inner:
                targets[f"{base}#{inner.pop(keyword)}"] = inner
        if reference := inner.pop("$dynamicRef", None) or inner.get("$ref"):
            references.append((inner, _address(base, reference)))
        resources[steps] = base, start
    return targets, references


def _drop_what_references_override(schema: dict[str, Any]) -> None:
    """Up to draft 7, nothing beside a `$ref` counts."""
    for _, inner in subschemas(schema):
        if "$ref" in inner:
            for keyword in inner.keys() - {"$ref", "$defs", "definitions", *NOTES}:
                del inner[keyword]


def _update_draft(schema: dict[str, Any]) -> None:
    """Respells what an older draft spelt otherwise."""
    schema.pop("$schema", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for name, needs in schema.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        schema.setdefault(keyword, {})[name] = needs
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _pointer(steps: Steps) -> str:
    names = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
    return "".join("/" + quote(name, safe="$") for name in names)


def _address(base: str, reference: str) -> str:
    url, fragment = urldefrag(reference)
    return f"{urljoin(base, url)}#{fragment}"  # urljoin alone drops a `urn:` base
