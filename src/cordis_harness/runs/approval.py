"""The layer at which a call whose input has passed becomes a run, or waits for approval."""

import logging
import weakref
from collections.abc import Awaitable, Callable

import msgspec

from cordis_harness.auth.rules import Rule, plugin_problems, rules_of
from cordis_harness.catalog.targets import Generation, PluginTarget
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Target
from cordis_harness.expressions.paths import ExpressionError
from cordis_harness.pipelines.registry import check_input
from cordis_harness.runs.journal import step_of
from cordis_harness.runs.record import Entry, Payload, PendingCall
from cordis_protocol import json_codec

log = logging.getLogger("cordis.runs")

_APPROVED = "approved"  # a step's note: the digest of the call that was shown
_WAS_APPROVED = "was_approved"  # the root's, as a nested pipeline's notes go when it ends
_CANNOT_WAIT = (
    "This needs approval, and a resource or prompt cannot wait for that."
    " With `approval: writes`, it would need none"
)
_misspelt = weakref.WeakKeyDictionary[Generation, dict[str | None, str]]()


def layer(target: Target, inner: Service) -> Service:
    needs_approval = _condition(target)  # first, as any stack reviews its plugin's expressions
    if not (target.approval or target.serves_runs):
        return inner
    is_pipeline = target.kind == "pipeline"

    async def in_run(call: Call) -> Reply:
        step = step_of(call)
        if call.dialogue and not target.idempotent:
            step.note_earlier_rounds(call.dialogue)
        if is_pipeline and (step.journal.accept or target.approval):
            check_input(target, call)
        if needs_approval(call):
            _require_approval(target, call)
        if not step.path or (target.idempotent and not is_pipeline):  # a write settles later
            await step.settle(call)
        return await inner(call)

    def plain(call: Call) -> Awaitable[Reply]:
        return inner(call) if call.step is None else in_run(call)

    def guarded(call: Call) -> Awaitable[Reply]:
        if call.step:
            return in_run(call)
        if call.caller is not GATEWAY and needs_approval(call):
            raise Failure("forbidden", _CANNOT_WAIT)
        return inner(call)

    return guarded if target.approval else plain


def was_approved(payload: Payload) -> bool:
    """Whether the run has waited before."""
    return any(what == _WAS_APPROVED for _, what, _ in payload.journal)


def approved(payload: Payload) -> Payload:
    """With leave for each call that waits."""
    grants: list[Entry] = [(call.path, _APPROVED, call.digest) for call in payload.pending]
    journal = [*payload.journal, *grants, ((), _WAS_APPROVED, True)]
    return msgspec.structs.replace(payload, journal=journal, pending=[])


def _condition(target: Target) -> Callable[[Call], bool]:
    """Only a sound expression that gives false lets a call through."""
    if _is_misspelt(target) or isinstance(target.approval, bool):
        return lambda call: bool(target.approval)
    rule = Rule(target.approval)

    def holds(call: Call) -> bool:
        rule.mark_judged(call)
        try:
            return rule.evaluate(call.request) is not False
        except ExpressionError:
            return True

    return holds


def _is_misspelt(target: Target) -> bool:
    """A contract may come after the config was accepted, and show that.

    It is settled with a generation's first stack, while the plugin still has the same contracts.
    """
    if not isinstance(target, PluginTarget):
        return False
    generation, name = target.generation, target.method.name
    config = generation.source.config
    if generation not in _misspelt:
        methods = target.owner.variants() if rules_of(config, "approval") else {}
        _misspelt[generation] = dict(plugin_problems(config, methods, "approval"))
        for key, problem in _misspelt[generation].items():
            covered = f"{target.plugin}/{key}" if key else target.plugin
            log.error("every call to %s waits until its `approval` is fixed: %s", covered, problem)
    has_own = name in config.methods and config.methods[name].approval is not None
    return (name if has_own else None) in _misspelt[generation]


def _require_approval(target: Target, call: Call) -> None:
    """Raises Failure unless exactly this call has been approved."""
    if target.kind == "unknown":  # its input cannot be checked, and only a backup could answer
        call.passed_rules = False
        raise Failure("unavailable", "The plugin is not up", retry_after_s=1)
    step, request = step_of(call), call.request
    digest = json_codec.digest([target.id, request.params])
    if step.recall(_APPROVED) != digest:
        pending = PendingCall(
            path=step.path,
            digest=digest,
            target=target.id,
            params=request.params,
            fixed=tuple(target.curation.fixed),
            node=request.node.id if request.node else None,
        )
        step.journal.pending.append(pending)
        raise Failure("waiting", "The call is waiting for approval")
