"""Explains a failure under `$ref`, `anyOf` or `oneOf` in bounded time.

Deciding is quick, as the validator remembers what it found behind each `$ref`. Explaining is not:
it remembers nothing, and collects the errors of every branch at every level. So a copy of the
schema puts each of these under an `if`, which only decides, and opens just the part that fails.
"""

import time
from collections.abc import Callable
from typing import Any

import jsonschema_rs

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
                return self._at_choice(error, path, fits_several=None in errors)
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
        """Whether a tag, which is a property with one allowed value, names another branch."""
        for schema in applicable([self._branches[branch]], self._normal, {"allOf"}):
            properties = schema_at(schema, ["properties"]) if isinstance(value, dict) else {}
            for name in properties:
                inner = schema_at(properties, [name])
                allowed = [inner["const"]] if "const" in inner else inner.get("enum", ())
                if len(allowed) == 1 and value.get(name, allowed[0]) != allowed[0]:
                    return True
        return False

    def _at_choice(self, error: Error, path: Path, *, fits_several: bool) -> Problem:
        [keyword] = schema_at(self._root, [*error.schema_path[:-2], "if"])
        count = "more than one" if fits_several else "none"
        message = f"the value fits {count} of the schemas under {keyword!r}"
        owner = schema_at(self._root, error.schema_path[:-4])
        return Problem.at(path, message, GENERAL_ADVICE, keyword, owner)
