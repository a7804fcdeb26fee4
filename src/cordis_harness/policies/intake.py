"""The layer that sets a call's deadline and checks its context and input, for every target."""

import functools
from collections.abc import Awaitable, Iterable
from typing import Any

from cordis_harness.core.call import Call, CallRequest, Clock, Reply, Service
from cordis_harness.core.failure import Failure, invalid_params, wrong_type
from cordis_harness.core.target import Target
from cordis_harness.policies import slow_checks
from cordis_harness.policies.coerce import coerced
from cordis_protocol import large_json, rpc
from cordis_protocol.contract import Method
from cordis_protocol.patterns import TooSlowError
from cordis_protocol.token import GATEWAY_CLAIMS

_SHORT_DEADLINE_S = 1
_BOUNDS = frozenset(rpc.META_PARAMS)
_GIVEN_AS = dict.fromkeys(GATEWAY_CLAIMS) | {"user_id_hash": "user_id"}  # None: not by the caller


def layer(target: Target, inner: Service, clock: Clock) -> Service:
    rules = target.intake
    served_since = clock() if rules.served_since is None else rules.served_since
    contracts = rules.contracts or (target.method,)

    async def after_others(call: Call) -> Reply:
        await large_json.let_others_run()
        return await inner(call)

    async def checked_slowly(call: Call) -> Reply:
        check = functools.partial(_accepting, call.request, contracts, False)
        call.accepted_by = await slow_checks.run(call, check, clock())
        return await inner(call)

    def admitted(call: Call) -> Awaitable[Reply]:
        if rules.bounds_in_params and apply_bounds(call, params := call.request.params):
            call.amend(params={k: v for k, v in params.items() if k not in _BOUNDS})
        if rules.coerce:
            given, judged = call.request.params, call.request.judged
            call.amend(params=coerced(given, target.method.input, keep=judged))
        request = call.request
        node, asked = request.node, request.retry_count
        timeout_s = node.timeout_ms / 1000 if node and node.timeout_ms else rules.timeout_s
        # A call that waited for its plugin to start gets the whole timeout from then.
        own = (call.started if call.started > served_since else served_since) + timeout_s
        if call.deadline < own:
            call.shortened = True
            call.short_deadline = call.deadline - call.started < _SHORT_DEADLINE_S
        else:
            call.deadline = own
        call.retry_count = rules.retry_count if asked is None else min(rules.retry_count, asked)
        if node and (failure := missing_context(request, node.required_context_fields)):
            raise failure
        try:
            call.accepted_by = _accepting(request, contracts, True)
        except TooSlowError:
            return checked_slowly(call)
        return inner(call) if call.body_size < large_json.LARGE else after_others(call)

    return admitted


def apply_bounds(call: Call, given: dict[str, Any]) -> bool:
    """Takes a caller's `timeout_ms`, `retry_count` and `circuit_breaker_key`, if it gave any."""
    if not ("timeout_ms" in given or "retry_count" in given or "circuit_breaker_key" in given):
        return False
    timeout, retries, key = map(given.get, rpc.META_PARAMS)
    if timeout is not None:
        if type(timeout) not in (int, float) or timeout <= 0:
            raise wrong_type("timeout_ms", "a number above 0")
        timeout = min(timeout, call.request.timeout_ms or 1e12)
        call.amend(timeout_ms=timeout)
        call.deadline = min(call.deadline, call.started + timeout / 1000)
    if retries is not None:
        if type(retries) not in (int, float) or retries < 0 or retries % 1:
            raise wrong_type("retry_count", "a whole number, 0 or more")
        earlier = call.request.retry_count
        call.amend(retry_count=int(retries if earlier is None else min(retries, earlier)))
    if key is not None:
        if type(key) is not str:
            raise wrong_type("circuit_breaker_key", "a string")
        call.amend(breaker_key=key)
    return True


def accepts(request: CallRequest, method: Method) -> bool:
    try:
        return not _refusal(request, method, True)
    except TooSlowError:
        return False


def _refusal(request: CallRequest, method: Method, quick: bool) -> Failure | None:
    """Why the contract does not accept the request's context or params."""
    spec = method.spec
    if spec.required_context_fields and (
        failure := missing_context(request, spec.required_context_fields)
    ):
        return failure
    served = spec.required_output_format
    if served and request.context.get("required_output_format") not in (None, served):
        return Failure(
            "missing_context",
            f"This method serves only the output format {served!r}",
            path="/context/required_output_format",
            suggestion=f"ask for {served!r}",
        )
    problem = method.input.problem(request.params, quick)
    return invalid_params(problem) if problem else None


def _accepting(
    request: CallRequest, contracts: tuple[Method, ...], quick: bool
) -> tuple[Method, ...]:
    """Raises the first one's refusal if none accepts the request."""
    first = _refusal(request, contracts[0], quick)
    if len(contracts) > 1:
        others = tuple(method for method in contracts[1:] if not _refusal(request, method, quick))
        if others or not first:
            return others if first else (contracts[0], *others)
    if first:
        raise first
    return contracts


def context_to_give(fields: Iterable[str]) -> list[str]:
    """What a caller puts in `context` for a contract's `required_context_fields`."""
    return list(dict.fromkeys(filter(None, (_GIVEN_AS.get(field, field) for field in fields))))


def missing_context(request: CallRequest, fields: Iterable[str]) -> Failure | None:
    for field in fields:
        needed = _GIVEN_AS.get(field, field)
        if needed and request.context.get(needed) is None:
            return Failure(
                "missing_context",
                f"The context needs the field {needed!r}",
                path=f"/context/{needed}",
                suggestion=f"add {needed!r} to `context`",
            )
    return None
