"""A node's params: filling them in, and tracing a refused one back to where it came from."""

from typing import Any

from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression, LeftOutError, Template, fill
from cordis_harness.expressions.paths import Root, Scope, json_type
from cordis_harness.pipelines.binding import Bound
from cordis_harness.pipelines.shapes import Shape
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import pointer_steps

Keys = tuple[str, ...]  # those that lead to a param


def params_of(
    mapping: Template, scope: Scope, bound: Bound, target: Target, skipped: list[Keys]
) -> dict[str, Any]:
    """Notes in `skipped` the params that a skipped node left out. Raises Failure."""

    def may_be_absent(expression: Expression, keys: Keys) -> bool:
        return expression in bound.declared or is_optional(target, keys)

    try:
        params = fill(mapping, scope, may_be_absent, skipped)
    except LeftOutError:
        return {}
    if type(params) is not dict:
        message = f"`input_mapping` must give an object, not the type {json_type(params)}"
        raise Failure("invalid_params", message)
    return params


def is_optional(target: Target, keys: Keys) -> bool:
    """Whether the contract declares this param, and does not require it."""
    holder: Shape | None = Shape.of(target.input)
    for key in keys[:-1]:
        holder = holder and holder.declared(key)
    return bool(keys and holder and holder.declared(keys[-1]) and keys[-1] not in holder.required)


def traced(failure: Failure, mapping: Template, params: Any, skipped: list[Keys]) -> Failure:
    """A contract's refusal names the plugin's param. This adds the expression behind it."""
    if failure.kind != "invalid_params" or failure.sent or failure.nodes:
        return failure
    keys: Keys = ()
    for key in pointer_steps(str(failure.data.get("path", ""))):
        if not (isinstance(mapping, dict) and key in mapping):
            break
        mapping, keys, params = mapping[key], (*keys, key), params.get(key, LeftOutError)
    if not isinstance(mapping, Expression):
        return failure
    text, advice = shorten(mapping.text), None
    origin = f"it comes from `{text}`"
    if keys in skipped:
        origin += ", which reads a node that was skipped"
        advice = "give this node a `condition`, a `fallback_strategy` or `on_skipped_input: skip`"
    elif params is LeftOutError and mapping.path:
        origin += ", which is absent"
        advice = f"give this node `condition: has({text})`, or a `fallback_strategy`"
        if mapping.path.root in (Root.INPUT, Root.CONTEXT):
            name = ".".join(map(str, mapping.path.steps))
            advice = f"add {name!r} to the {mapping.path.root.name.lower()}"
    data = {"expression": mapping.text, "suggestion": advice or failure.data.get("suggestion")}
    return failure.replace(data, message=f"{failure.message}; {origin}")
