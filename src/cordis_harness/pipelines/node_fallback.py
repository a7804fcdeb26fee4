"""A node's `fallback_strategy`. A backup or the cache stands in for one call; a value, for all."""

import copy
from typing import Any

import msgspec

from cordis_harness.config.policy import FallbackStep
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.step import Step
from cordis_harness.core.target import Target
from cordis_harness.pipelines.model import Node
from cordis_harness.policies.fallback import FallbackChain, FallbackContext, is_backup


class NodeFallbacks:
    """For the nodes of the run that `call` is. An answer carries the error that it covers."""

    def __init__(self, call: Call, shared: FallbackContext) -> None:
        self._call = call
        self._shared = shared

    def remember(
        self, node: Node, target: Target, params: dict[str, Any], reply: Reply, made: Call
    ) -> None:
        chain = self._chain(node.settings.fallback_strategy, target)
        chain.remember(self._carrier(node, params, made), reply)

    async def backup_or_cache(
        self,
        node: Node,
        target: Target,
        params: dict[str, Any],
        failure: Failure,
        skips_backups: bool,
        run_step: Step | None,
        made: Call | None,
    ) -> Reply | None:
        """Raises the Failure of a backup's write whose outcome is unknown."""
        if failure.kind in ("forbidden", "auth_required") or target.denies(self._call.caller):
            return None  # either would give what was refused
        if target.has_ruled_nodes:
            return None  # it may have failed before it came to a rule that would refuse
        steps = []
        for step in node.settings.fallback_strategy:
            if not needs_params(step):
                break
            if not (skips_backups and is_backup(step)):
                steps.append(step)
        if not steps:
            return None
        carrier = self._carrier(node, params, made)
        carrier.step = run_step
        reply = await self._chain(steps, target).answer(carrier, failure.kind)
        return _explained(reply, failure)

    async def fixed_value(self, node: Node, pipeline: Target, failure: Failure) -> Reply | None:
        if failure.kind == "auth_required":
            return None  # the user would never see the link
        steps = [s for s in node.settings.fallback_strategy if not needs_params(s)]
        reply = await self._chain(steps, pipeline).answer(self._call, failure.kind)
        return _explained(reply, failure)

    def _carrier(self, node: Node, params: dict[str, Any], made: Call | None) -> Call:
        """The run's call with a node's params, so that a backup gets a deadline of its own.

        `made` is the node's own call, if it came to that.
        """
        call = copy.copy(self._call)
        path = (*call.request.intent_trace, node.call_settings.pipeline_id)
        call.amend(name=node.capability, params=params, node=node.call_settings, intent_trace=path)
        if made:
            call.account = made.account
            call.amend(judged=made.request.judged)
        return call

    def _chain(self, steps: Any, target: Target) -> FallbackChain:
        return FallbackChain(steps, target, self._shared, covers_refusals=True)


def needs_params(step: object) -> bool:
    return isinstance(step, FallbackStep) and step.value is msgspec.UNSET


def _explained(reply: Reply | None, failure: Failure) -> Reply | None:
    return reply and reply.replace(fallback={**(reply.fallback or {}), "error": failure.as_error()})
