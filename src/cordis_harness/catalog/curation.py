"""A method's curation: made from its settings, checked, and held on every call."""

from collections.abc import Awaitable, Iterator, Mapping
from typing import Any

from cordis_harness.catalog import params
from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.policy import Policy
from cordis_harness.core.call import Call, CallRequest, Reply, Service
from cordis_harness.core.curation import UNCURATED, Curation
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.expressions import of_calls
from cordis_harness.expressions.expression import (
    Expression,
    Template,
    compile_template,
    expressions_in,
    fill,
)
from cordis_harness.expressions.paths import ExpressionError, Scope
from cordis_harness.policies import intake
from cordis_protocol.contract import Method
from cordis_protocol.findings import Place
from cordis_protocol.imported import ImportedSchema
from cordis_protocol.names import did_you_mean
from cordis_protocol.subschemas import pointer_of

Fault = tuple[Place, str]  # the place is within the method's entry
_NO_SETTINGS = MethodSettings()
HAS_FAULT = "This is not served, as a setting under `methods` has a fault; see the gateway's log"


def curation_of(method: Method, own: MethodSettings | None, policy: Policy) -> Curation:
    enabled = policy.enabled is not False
    if own is None and enabled and policy.max_result_chars is None:
        return UNCURATED
    own = own or _NO_SETTINGS
    given = set(own.fixed)
    return Curation(
        own.tool_name, own.description, own.hide, own.fixed, enabled, policy.max_result_chars,
        input=params.without(method.input, given=given, unlisted=set()) if given else None,
    )  # fmt: skip


def faults(own: MethodSettings, method: Method | None) -> Iterator[Fault]:
    """`method` is None while its contract is unknown."""
    yield from _compiled(own.fixed, method)[1]
    if method and own.hide:
        declared, required = params.declared(method.input), params.required(method.input)
        for index, name in enumerate(own.hide):
            if name not in declared:
                yield ("hide", index), _no_param(method, name, declared)
            elif name in required and name not in own.fixed:
                advice = "to keep it from models, give it a value under `fixed`"
                yield ("hide", index), f"{method.name} requires {name!r}; {advice}"


def layer(target: Target, inner: Service) -> Service:
    """Refuses the calls of a disabled method, and sets `fixed` params."""
    curation = target.curation
    if not curation.enabled:
        return _refusing("not_found", f"{target.id} is disabled")
    if curation.refusal:
        return _refusing("unavailable", curation.refusal)
    if not curation.fixed:
        return inner
    templates, found = _compiled(curation.fixed, target.method)
    if found:  # the contract came late. With a misspelt name, callers could set the real param
        return _refusing("unavailable", HAS_FAULT)
    has_expressions = any(expressions_in(templates))
    constant = None if has_expressions else fill(templates, Scope({}, {}), _never_absent, [])

    def with_fixed(call: Call) -> Awaitable[Reply]:
        given = call.request.params
        # A node's or backup's params were meant for any target, so there the setting just wins.
        if call.request.is_root and not given.keys().isdisjoint(templates):
            raise _cannot_be_set(next(name for name in templates if name in given))
        call.amend(params=given | (constant or _evaluated(templates, call)))
        return inner(call)

    return with_fixed


def _compiled(
    fixed: Mapping[str, Any], method: Method | None
) -> tuple[dict[str, Template], list[Fault]]:
    found: list[Fault] = []

    def fault(place: Place, message: str) -> None:
        found.append((place, message.split("`: ", 1)[-1]))  # less the text, which may be a secret

    templates = {}
    declared = params.declared(method.input) if method and fixed else {}
    for name, value in fixed.items():
        place, before = ("fixed", name), len(found)
        template = templates[name] = compile_template(value, of_calls.NAMES, place, fault)
        expressions = list(expressions_in(template))
        for expression in expressions:
            try:
                of_calls.paths_of(expression)
            except ExpressionError as error:
                fault(expression.place, str(error))
        if not (method and declared):  # an open object takes any name
            continue
        if name not in declared:
            found.append((place, _no_param(method, name, declared)))
        elif not expressions and len(found) == before:
            literal = fill(template, Scope({}, {}), _never_absent, [])
            definitions = method.input.normal.get("$defs", {})
            schema = {"allOf": declared[name] or [{}], "$defs": definitions}
            if not ImportedSchema(schema).accepts(literal):
                found.append((place, f"the input schema of {method.name} would refuse this value"))
    return templates, found


def _evaluated(templates: dict[str, Template], call: Call) -> Any:
    """An expression that fails refuses the call: left out, the param would mean something else."""
    scope, filled = of_calls.scope_of(call.request), {}
    scope.now = call.step.now if call.step else None
    for name, template in templates.items():
        try:
            filled[name] = fill(template, scope, _never_absent, [])
        except Failure:  # its message quotes the expression, which may hold a secret
            raise _not_computed(name, template, call.request) from None
    return filled


def _not_computed(name: str, template: Template, request: CallRequest) -> Failure:
    paths = [steps for one in expressions_in(template) for steps in of_calls.paths_of(one)]
    fields = [str(steps[1]) for steps in paths if steps[0] == "context" and steps[1:]]
    fields += ["user_id" for steps in paths if steps[:2] == ("caller", "user")]
    message = f"The fixed param {name!r} cannot be computed for this call"
    return intake.missing_context(request, fields) or Failure("invalid_params", message)


def _cannot_be_set(name: str) -> Failure:
    return Failure(
        "invalid_params",
        f"Invalid params: {name!r} is set by the gateway",
        path=pointer_of([name]),
        suggestion=f"leave out {name!r}",
    )


def _no_param(method: Method, name: str, declared: Mapping[str, Any]) -> str:
    return f"{method.name} has no param {name!r}{did_you_mean(name, declared)}"


def _refusing(kind: str, message: str) -> Service:
    async def refuse(call: Call) -> Reply:
        raise Failure(kind, message)

    return refuse


def _never_absent(expression: Expression, keys: tuple[str, ...]) -> bool:
    return False
