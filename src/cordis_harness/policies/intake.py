"""The first steps of a call: its bounds, its context and its input."""

from collections.abc import Iterable
from typing import Any

from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure, invalid_params, wrong_type
from cordis_protocol import rpc
from cordis_protocol.contract import Method
from cordis_protocol.token import GATEWAY_CLAIMS

_HURRIED_S = 1
_META_PARAMS = frozenset(rpc.META_PARAMS)


def apply_bounds(call: Call, given: dict[str, Any]) -> None:
    """Reads a caller's `timeout_ms`, `retry_count` and `circuit_breaker_key`. They only lower."""
    if not _names_a_bound(given):
        return
    timeout, retries, key = map(given.get, rpc.META_PARAMS)
    if timeout is not None:
        if type(timeout) not in (int, float) or timeout <= 0:
            raise wrong_type("timeout_ms", "a number above 0")
        call.deadline = min(call.deadline, call.started + min(timeout, 1e12) / 1000)
    if retries is not None:
        if type(retries) not in (int, float) or retries < 0 or retries % 1:
            raise wrong_type("retry_count", "a whole number, 0 or more")
        retries = int(retries)
        call.retry_bound = retries if call.retry_bound is None else min(retries, call.retry_bound)
    if key is not None:
        if type(key) is not str:
            raise wrong_type("circuit_breaker_key", "a string")
        call.breaker_key = key


def take_bounds_from_params(call: Call) -> None:
    if _names_a_bound(call.params):
        apply_bounds(call, call.params)
        call.params = {k: v for k, v in call.params.items() if k not in _META_PARAMS}


def set_deadline(call: Call, timeout_s: float, served_since: float = 0) -> None:
    """A call that waited for its plugin to start gets the whole timeout from then."""
    if call.node and call.node.timeout_ms:
        timeout_s = call.node.timeout_ms / 1000
    own = (call.started if call.started > served_since else served_since) + timeout_s
    call.shortened = call.deadline < own
    if call.shortened:
        call.hurried = call.deadline - call.started < _HURRIED_S
    else:
        call.deadline = own


def require_context(call: Call, fields: Iterable[str]) -> None:
    for field in fields:
        needed = "user_id" if field == "user_id_hash" else field
        if needed not in GATEWAY_CLAIMS and call.context.get(needed) is None:
            raise Failure(
                "missing_context",
                f"The context needs the field {needed!r}",
                path=f"/context/{needed}",
                suggestion=f"add {needed!r} to `context`",
            )


def check_input(call: Call, method: Method) -> None:
    spec = method.spec
    if spec.required_context_fields:
        require_context(call, spec.required_context_fields)
    served = spec.required_output_format
    if served and call.context.get("required_output_format") not in (None, served):
        raise Failure(
            "missing_context",
            f"This method serves only the output format {served!r}",
            path="/context/required_output_format",
            suggestion=f"ask for {served!r}",
        )
    if problem := method.input.problem(call.params):
        raise invalid_params(problem)


def check_input_of_any(call: Call, variants: list[Method]) -> None:
    """Notes which contracts accept the call. There are several only during a rollout."""
    if len(variants) == 1:
        check_input(call, variants[0])
        call.accepted_by = variants
        return
    call.accepted_by = []
    refusals = []
    for method in variants:
        try:
            check_input(call, method)
            call.accepted_by.append(method)
        except Failure as refusal:
            refusals.append(refusal)
    if not call.accepted_by:
        raise refusals[0]


def accepts(call: Call, method: Method) -> bool:
    try:
        check_input(call, method)
    except Failure:
        return False
    return True


def _names_a_bound(given: dict[str, Any]) -> bool:
    return "timeout_ms" in given or "retry_count" in given or "circuit_breaker_key" in given
