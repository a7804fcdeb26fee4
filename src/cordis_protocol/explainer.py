"""Explains a failure under `$ref`, `anyOf` or `oneOf` in bounded time.

Deciding is quick, as the validator remembers what it found behind each `$ref`. Explaining is not:
it remembers nothing, and collects the errors of every branch at every level. So a copy of the
schema puts each of these under an `if`, which only decides, and opens just the part that fails.
"""

import time
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec
from cordis_protocol.problems import GENERAL_ADVICE, Path, Problem, problem_of, schema_at, value_at
from cordis_protocol.subschemas import applicable, map_children

CHOICES = ("anyOf", "oneOf")
_BUDGET_S = 0.02  # of CPU; past it, the problem is placed at the choice that was reached
_ENTRY = "#/$defs/entry~0"  # no name in a normal form has a tilde

Error = jsonschema_rs.ValidationError


class Explainer:
    """Each branch of the normal form becomes a numbered entry that can be validated alone."""

    def __init__(self, normal: Any, compile: Callable[[Any], jsonschema_rs.Validator]) -> None:
        self._normal = normal
        self._entries: list[Any] = [None]
        self._branches: list[Any] = [normal]  # the entries as they were
        root = self._entries[0] = self._guarded(normal)
        definitions = root.pop("$defs", {})
        self._root = {
            "properties": {str(n): {"$ref": f"{_ENTRY}{n}"} for n in range(len(self._entries))},
            "$defs": definitions | {f"entry~{n}": entry for n, entry in enumerate(self._entries)},
        }
        self._validate = compile(self._root).validate

    def problem(self, value: Any) -> Problem | None:
        path: list[str | int] = []
        error = self._error(0, value)
        ends = time.thread_time() + _BUDGET_S
        while error:
            steps = error.instance_path[1:]
            path, value = path + steps, value_at(value, steps)
            holder = schema_at(self._root, error.schema_path[:-1])
            if "x-branches" not in holder:
                return problem_of(error, self._root, path, value)
            errors: list[Error | None] = []
            for branch in holder["x-branches"]:
                if is_late := time.thread_time() > ends:
                    break
                if not self._is_ruled_out(branch, value):
                    errors.append(self._error(branch, value))
            fitting = [e for e in errors if e and (e.kind.name != "type" or e.instance_path[1:])]
            if len(fitting) != 1 or None in errors or is_late:
                is_decided = isinstance(value, dict) and not (None in errors or is_late)
                at_tag = self._at_tag(holder["x-branches"], path, value) if is_decided else None
                return at_tag or self._at_choice(error, path, fits_several=None in errors)
            error = fitting[0]
        return None

    def _guarded(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        original, schema = schema, map_children(schema, self._guarded)
        guards: list[Any] = []
        if reference := schema.pop("$ref", None):
            referred = {"$ref": f"{_ENTRY}0" if reference == "#" else reference}
            guards.append({"if": referred, "else": referred})
        for keyword in [keyword for keyword in CHOICES if keyword in schema]:
            first = len(self._entries)
            self._entries += schema.pop(keyword)
            self._branches += original[keyword]
            branches = list(range(first, len(self._entries)))
            choice = {keyword: [{"$ref": f"{_ENTRY}{branch}"} for branch in branches]}
            guards.append({"if": choice, "else": {"not": {}, "x-branches": branches}})
        return schema | {"allOf": [*schema.get("allOf", ()), *guards]} if guards else schema

    def _error(self, entry: int, value: Any) -> Error | None:
        try:
            self._validate({str(entry): value})
        except Error as error:
            return error.with_traceback(None)
        return None

    def _is_ruled_out(self, branch: int, value: Any) -> bool:
        """Whether a tag names another branch."""
        tags = _tags(self._parts(branch)) if isinstance(value, dict) else {}
        return any(value.get(name, tag) != tag for name, tag in tags.items())

    def _parts(self, branch: int) -> list[dict[str, Any]]:
        found = applicable([self._branches[branch]], self._normal, {"allOf"})
        return [part for part in found if isinstance(part, dict)]

    def _at_tag(self, branches: list[int], path: Path, value: dict[str, Any]) -> Problem | None:
        """For a tag that every branch for objects has, if it is missing or names none of them."""
        objects = [
            parts
            for parts in map(self._parts, branches)
            if all("object" in part.get("type", "object") for part in parts)
        ]
        tags = list(map(_tags, objects))
        for name in tags[0] if tags else ():
            if not all(name in own for own in tags):
                continue
            allowed = [own[name] for own in tags]
            is_required = all(any(name in p.get("required", ()) for p in o) for o in objects)
            if value[name] not in allowed if name in value else is_required:
                distinct = dict.fromkeys(json_codec.encode(tag).decode() for tag in allowed)
                state = "names none of the choices" if name in value else "is missing"
                advice = f"use one of [{','.join(distinct)}]"
                return Problem.at([*path, name], f"the tag {name!r} {state}", advice, "enum", {})
        return None

    def _at_choice(self, error: Error, path: Path, *, fits_several: bool) -> Problem:
        [keyword] = schema_at(self._root, [*error.schema_path[:-2], "if"])
        count = "more than one" if fits_several else "none"
        message = f"the value fits {count} of the schemas under {keyword!r}"
        owner = schema_at(self._root, error.schema_path[:-4])
        return Problem.at(path, message, GENERAL_ADVICE, keyword, owner)


def _tags(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """The properties that have one allowed value, with that value."""
    tags = {}
    for part in parts:
        for name in schema_at(part, ["properties"]):
            inner = schema_at(part, ["properties", name])
            allowed = [inner["const"]] if "const" in inner else inner.get("enum", ())
            if len(allowed) == 1:
                tags[name] = allowed[0]
    return tags
