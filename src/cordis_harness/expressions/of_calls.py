"""What an expression about one call can read: `$.params`, `$.context` and `$.caller`."""

from typing import Any

from cordis_harness.core.call import CallRequest
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import CLAIMS, ExpressionError, Names, Root, Scope, Step

NAMES = Names(only=("params", "context", "caller"))
_CALLER_FIELDS = ("name", "user", "claims")


def paths_of(expression: Expression) -> list[tuple[Step, ...]]:
    """Each starts with one of those names. Raises ExpressionError for one that must not be read."""
    paths = [read.path.steps for read in expression.reads if read.path.root is Root.INPUT]
    for root, field in (steps[:2] for steps in paths if steps[1:]):
        if root == "caller" and field not in _CALLER_FIELDS:
            raise ExpressionError(f"`$.caller` has no {field!r}, only `name`, `user` and `claims`")
        if root == "context" and field in CLAIMS:
            raise ExpressionError(f"a caller could forge `$.context.{field}`; use `$.caller`")
    return paths


def scope_of(request: CallRequest) -> Scope:
    principal = request.principal
    caller: dict[str, Any] = {"name": principal.caller, "claims": principal.claims}
    if principal.user is not None:  # or a null param would equal a missing user
        caller["user"] = principal.user
    return Scope({"params": request.params, "context": request.context, "caller": caller}, {})
