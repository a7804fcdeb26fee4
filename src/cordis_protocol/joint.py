"""Compiles as one the schemas that lead to mostly the same definitions.

Nearly every answer of an API such as Stripe's leads to most of its document. Compiled apart, twenty
of them fill the shelf, and from then on each call compiles its own again.
"""

from collections.abc import Callable
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.schema import compiled
from cordis_protocol.validator import SchemaError, Validator

_MIN_BYTES = 64 << 10  # a smaller schema is quick to compile alone
_MAX_GROWTH = 2  # of what is compiled for a schema, over what it would be alone
_DRAFT = "https://json-schema.org/draft/2020-12/schema"


class _Joint:
    """It is immutable, so threads need no lock. Each root is a property of one schema."""

    def __init__(self, roots: dict[str, Any], definitions: dict[str, Any]) -> None:
        self.roots, self.definitions = roots, definitions

    @compiled
    def validator(self) -> Validator:
        schema = {"$schema": _DRAFT, "properties": self.roots, "$defs": self.definitions}
        return Validator(schema, asserts_formats=False)

    def has_room(self, reached: dict[str, Any]) -> bool:
        parts = len(self.roots) + len(self.definitions.keys() | reached)
        return parts <= _MAX_GROWTH * len(reached)


class Joints:
    """Those of one document. Its schemas are in normal form, and formats are not asserted."""

    def __init__(self) -> None:
        self._of: dict[str, _Joint] = {}  # by the key of each root

    def check(self, key: str, root: Any, reached: dict[str, Any]) -> Callable[[Any], bool] | None:
        """Tells whether a value fits `root`. None for a schema that is best compiled alone."""
        if key not in self._of and not self._join(key, root, reached):
            return None
        return lambda value: self._of[key].validator.is_valid({key: value})

    def _join(self, key: str, root: Any, reached: dict[str, Any]) -> bool:
        text = json_codec.encode([root, reached])
        if len(text) < _MIN_BYTES or b'"$ref":"#"' in text:
            return False
        known = dict.fromkeys(self._of.copy().values())
        old = next((one for one in known if one.has_room(reached)), _Joint({}, {}))
        new = _Joint(old.roots | {key: root}, old.definitions | reached)
        try:
            if new.validator.may_be_slow:  # it would put the others' checks under a timer
                return False
        except SchemaError:
            return False
        self._of |= dict.fromkeys(new.roots, new)
        return True
