"""`coerce: true`: accepts a model's "5" where the schema wants 5."""

from collections.abc import Container
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.patterns import TooSlowError
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import pointer_steps

_MAX_REPAIRS = 64
_ABOUT_TYPE = {"type", "enum", "const", "anyOf", "oneOf"}


def coerced(
    params: dict[str, Any],
    schema: Schema,
    only: Container[str] | None = None,
    keep: Container[str] = (),
) -> dict[str, Any]:
    """Reads as JSON the strings that the schema refuses for their type, or `only` those params.

    The strings in `keep` stay as they are.
    """
    repaired: Any = params
    for _ in range(_MAX_REPAIRS):
        try:
            problem = schema.problem(repaired, quick=True)
        except TooSlowError as error:
            problem = error.guess
        if problem is None or problem.keyword not in _ABOUT_TYPE:
            break
        steps = pointer_steps(problem.path)
        if only is not None and (not steps or steps[0] not in only):
            break
        try:
            repaired = _with_text_decoded(repaired, steps, keep)
        except (LookupError, TypeError, ValueError):
            break
    return repaired  # type: ignore[no-any-return]


def _with_text_decoded(value: Any, steps: list[str], keep: Container[str]) -> Any:
    if not steps:
        if (
            not isinstance(value, str)
            or value in keep
            or isinstance(decoded := json_codec.decode(value.encode()), str)
        ):
            raise TypeError
        return decoded
    if not isinstance(value, list | dict):
        raise TypeError
    copy: Any = value.copy()
    step = int(steps[0]) if isinstance(value, list) else steps[0]
    copy[step] = _with_text_decoded(copy[step], steps[1:], keep)
    return copy
