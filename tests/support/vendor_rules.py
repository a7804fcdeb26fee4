"""What model vendors ask of a request's `tools`. `problems` gives each rule that a list breaks.

The rules come from the vendors' guides to tool calling and structured output, the field
descriptions in their SDKs, and (marked "refuses") the errors that their users have reported.
Limits on the number of tools in a request are left to the application.
"""

import functools
import json
import re

import jsonschema_rs

FORMATS = ["openai", "deepseek", "responses", "anthropic", "gemini"]

_NAME = r"[A-Za-z0-9_-]{1,64}"
_GEMINI_NAME = r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}"
_SHAPE = {"type", "description", "properties", "required", "additionalProperties", "items"}
_SHAPE |= {"anyOf", "enum", "format", "$ref", "$defs"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_DEEPSEEK_FORMATS = {"email", "hostname", "ipv4", "ipv6", "uuid"}
_OPENAI_FORMATS = _DEEPSEEK_FORMATS | {"date-time", "date", "time", "duration"}
_OPENAI = _SHAPE | _BOUNDS | {"pattern", "const", "minItems", "maxItems"}, _OPENAI_FORMATS
_STRICT = {  # the keywords and string formats of each strict mode
    "openai": _OPENAI,
    "responses": _OPENAI,
    "deepseek": (_SHAPE | _BOUNDS | {"pattern", "const", "default"}, _DEEPSEEK_FORMATS),
    "anthropic": (_SHAPE | {"pattern", "const", "default", "allOf"}, _OPENAI_FORMATS | {"uri"}),
}
_GEMINI = _SHAPE | {"$id", "$anchor", "title", "prefixItems", "minItems", "maxItems", "oneOf"}
_GEMINI |= {"minimum", "maximum", "propertyOrdering"}
_ONE = "items additionalProperties not if then else contains propertyNames unevaluatedProperties"
_METASCHEMA = jsonschema_rs.validator_for({"$ref": "https://json-schema.org/draft/2020-12/schema"})


def problems(format, tools):
    listed = list(functions(format, tools))
    found = [
        f"{name}: {problem}"
        for name, schema, is_strict in listed
        for problem in _of_function(format, name, schema, is_strict)
    ]
    if len({name for name, _, _ in listed}) < len(listed):
        found.append("a name is used twice")
    if format == "anthropic":
        strict = [schema for _, schema, is_strict in listed if is_strict]
        every = [part for schema in strict for part, _ in parts(schema)]
        optional = sum(len(p.get("properties", ())) - len(p.get("required", ())) for p in every)
        unions = sum("anyOf" in p or isinstance(p.get("type"), list) for p in every)
        if len(strict) > 20 or optional > 24 or unions > 16:
            found.append(f"over budget: {len(strict)} tools, {optional} optional, {unions} unions")
    return found


def functions(format, tools):
    """Each tool's name and schema, and whether it is strict."""
    for tool in tools:
        if format == "gemini":
            for one in tool["functionDeclarations"]:
                yield one["name"], one["parametersJsonSchema"], False
        elif format == "anthropic":
            yield tool["name"], tool["input_schema"], tool.get("strict", False)
        else:
            one = tool if format == "responses" else tool["function"]
            yield one["name"], one["parameters"], one.get("strict", format == "responses")


def parts(schema, depth=0):
    """Each schema within, and how many objects and arrays are around it."""
    if not isinstance(schema, dict):
        return
    yield schema, depth
    for key, value in schema.items():
        inner = []
        if key in ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas"):
            inner = value.values()
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            inner = value
        elif key in _ONE.split():
            inner = [value]
        for one in inner:
            yield from parts(one, depth + (key in ("properties", "items")))


def schema_problems(schema):
    """The rules for any tool's schema, so also for one that an MCP client passes on."""
    if not _METASCHEMA.is_valid(schema):
        yield "not JSON Schema 2020-12"
        return
    if schema.get("type") != "object":
        yield "the root is not an object"
    for key in schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}:
        yield f"refuses {key} at the root"
    for part, _ in parts(schema):
        for name in part.get("properties", ()):
            if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
                yield f"refuses the property name {name!r}"
        if "array" in part.get("type", ()) and not isinstance(part.get("items"), dict):
            yield "refuses an array with no items"
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            if not _compiles(pattern):
                yield f"refuses the pattern {pattern!r}"
        if "$ref" in part and _target(schema, part["$ref"]) is None:
            yield f"{part['$ref']} leads nowhere"


def _of_function(format, name, schema, is_strict):
    if not re.fullmatch(_GEMINI_NAME if format == "gemini" else _NAME, name):
        yield "not a valid name"
    if "properties" not in schema:
        yield "refuses a root with no properties"
    yield from schema_problems(schema)
    if format == "gemini":
        yield from _of_gemini(schema)
    elif is_strict:
        yield from _of_strict(format, schema)


def _of_strict(format, schema):
    keywords, formats = _STRICT[format]
    names, values = [], []
    for part, depth in parts(schema):
        yield from (f"{key} is not supported" for key in part.keys() - keywords)
        names += part.get("properties", ())
        values += part.get("enum", ())
        if not part.keys() & {"type", "anyOf", "$ref"}:
            yield "a schema has no type"
        if "format" in part and part["format"] not in formats:
            yield f"the format {part['format']} is not supported"
        if any(isinstance(value, dict | list) for value in part.get("enum", ())):
            yield "an enum holds a structure"
        if part.get("type") == "object":
            if part.get("additionalProperties") is not False:
                yield "an object is open"
            if format != "anthropic" and set(part["required"]) != set(part["properties"]):
                yield "a property is optional"
            if format == "deepseek" and not part["properties"]:
                yield "refuses an object with no properties"
        if format == "deepseek" and "null" in part.get("type", ()):
            yield "null is not among the types"
        if format == "anthropic" and re.search(r"\\[bB]", part.get("pattern", "")):
            yield "a pattern has a word boundary"
        if depth > 10:
            yield "over 10 levels"
        if len(part.get("enum", ())) > 250 and len(json.dumps(part["enum"])) > 15_000:
            yield "an enum is too long"
    if format in ("openai", "responses"):
        if (
            len(names) > 5000
            or len(values) > 1000
            or len("".join(map(str, names + values))) > 120e3
        ):
            yield "too many properties, enum values or characters"
        if any(re.search('["\n]', str(value)) for value in values):
            yield "refuses a newline or quote in an enum"


def _of_gemini(schema):
    for part, _ in parts(schema):
        yield from (f"{key} is not supported" for key in part.keys() - _GEMINI)
        if "$ref" in part and not all(key.startswith("$") for key in part):
            yield "a $ref has keywords beside it"
        if any(type(value) not in (str, int, float) for value in part.get("enum", ())):
            yield "an enum holds more than strings and numbers"
        if not set(part.get("required", ())) <= set(part.get("properties", ())):
            yield "refuses a required property that is not defined"
        if "$ref" in part and _requires(_target(schema, part["$ref"]), part, schema, set()):
            yield "a loop of references passes only required properties"


def _requires(part, wanted, root, seen):
    if not isinstance(part, dict) or id(part) in seen:
        return False
    seen.add(id(part))
    needed = [part.get("properties", {}).get(name) for name in part.get("required", ())]
    needed += [*part.get("anyOf", ()), part.get("items") if part.get("minItems") else None]
    needed += [_target(root, part["$ref"])] if "$ref" in part else []
    return part is wanted or any(_requires(inner, wanted, root, seen) for inner in needed)


def _target(root, reference):
    if not reference.startswith("#/") and reference != "#":
        return next((p for p, _ in parts(root) if f"#{p.get('$anchor')}" == reference), None)
    try:
        for step in reference.split("/")[1:]:
            root = root[int(step) if isinstance(root, list) else step]
    except LookupError:
        return None
    return root


@functools.cache
def _compiles(pattern):
    """In Python's engine, and in Rust's, which has no lookarounds or backreferences."""
    try:
        re.compile(pattern)
        jsonschema_rs.validator_for(
            {"pattern": pattern}, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (re.error, ValueError):
        return False
    return True
