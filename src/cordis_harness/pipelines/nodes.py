"""What one node does in a run: its condition, its calls and its fallback."""

import asyncio
import copy
from typing import Any

import msgspec

from cordis_harness.config.policy import FallbackStep
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import (
    Expression,
    LeftOutError,
    Template,
    but_for_items,
    fill,
)
from cordis_harness.expressions.paths import ExpressionError, NoOutputError, Scope, json_type
from cordis_harness.pipelines.binding import Bound
from cordis_harness.pipelines.model import Node
from cordis_harness.pipelines.shapes import Shape
from cordis_harness.policies.fallback import FallbackChain, FallbackContext, is_backup

MAX_ITEMS = 10_000
MAX_GATHERED = 256 * 1024 * 1024  # bytes of results that one `for_each` may hold
_DEFAULT_CONCURRENCY = 8
_NO_BACKUP = "No backup ran, as both writes could take effect; see `backup_after_uncertain_write`"
_LARGE = 64 * 1024


class NodeRunner:
    """Serves the nodes of one run. A reply of None means that the node is skipped."""

    def __init__(self, bound: Bound, call: Call, shared: FallbackContext) -> None:
        self.scope = Scope(call.request.params, call.request.context)
        self.wrote = False  # a call that is not idempotent ran, or may have
        self._bound = bound
        self._call = call
        self._shared = shared

    def is_wanted(self, node: Node) -> bool:
        """Raises Failure."""
        if node.condition is None:
            return True
        try:
            verdict = node.condition.evaluate(self.scope)
        except NoOutputError:
            return False
        except ExpressionError as error:
            raise node.condition.failure(error) from None
        if type(verdict) is not bool:
            raise node.condition.failure(
                f"it gives the type {json_type(verdict)}, not true or false"
            )
        return verdict

    async def run(self, node: Node) -> Reply | None:
        """Raises Failure."""
        if node.for_each is None:
            return await self._call_once(node, node.mapping)
        try:
            items = fill(node.for_each, self.scope, lambda e, _: e in self._bound.declared, [])
        except LeftOutError:
            return None
        if type(items) is not list:
            message = f"`for_each` needs a list, and was given the type {json_type(items)}"
            raise Failure("invalid_params", message)
        if len(items) > MAX_ITEMS:
            raise Failure("too_large", f"`for_each` takes at most {MAX_ITEMS:,} items")
        return await self._call_for_each(node, items)

    async def fallback(self, node: Node, failure: Failure, *, was_called: bool) -> Reply | None:
        """What the node's `fallback_strategy` answers, if anything. Raises Failure."""
        if not node.settings.fallback_strategy:
            return None
        if not was_called and node.for_each is None:
            try:
                target = self._target(node)
                params = self._params(node.mapping, target, [])
            except Failure:
                pass  # so no backup can be asked, but a fixed value still answers
            else:
                if reply := await self._backup_or_cache(node, target, params, failure):
                    return reply
        steps = [s for s in node.settings.fallback_strategy if not _needs_params(s)]
        chain = self._chain(steps, self._bound.target)
        return _explained(await chain.answer(self._call, failure.kind), failure)

    def _target(self, node: Node) -> Target:
        try:
            return self._shared.dispatch.find(node.capability, GATEWAY, self._call)
        except Failure:
            message = f"Nothing serves {node.settings.capability!r} now"
            raise Failure("unavailable", message, retry_after_s=1) from None

    def _params(
        self, mapping: Template, target: Target, skipped: list[tuple[str, ...]]
    ) -> dict[str, Any]:
        def may_be_absent(expression: Expression, keys: tuple[str, ...]) -> bool:
            return expression in self._bound.declared or _is_optional(target, keys)

        try:
            params = fill(mapping, self.scope, may_be_absent, skipped)
        except LeftOutError:
            return {}
        if type(params) is not dict:
            message = f"`input_mapping` must give an object, not the type {json_type(params)}"
            raise Failure("invalid_params", message)
        return params

    async def _call_once(self, node: Node, mapping: Template) -> Reply | None:
        target = self._target(node)
        skipped: list[tuple[str, ...]] = []
        params = self._params(mapping, target, skipped)
        skips_too = skipped and node.settings.on_skipped_input == "skip"
        if skips_too and not all(_is_optional(target, keys) for keys in skipped):
            return None
        pipeline_id, now = node.call_settings.pipeline_id, self._shared.clock()
        call = self._call.child(pipeline_id, node.capability, params, now, node.call_settings)
        reply = (await self._shared.dispatch.call(call)).result
        if isinstance(reply, Failure):
            is_uncertain_write = reply.maybe_executed and not target.idempotent
            self.wrote |= is_uncertain_write
            skips_backups = is_uncertain_write and not node.settings.backup_after_uncertain_write
            if fallback := await self._backup_or_cache(node, target, params, reply, skips_backups):
                return fallback
            if skips_backups and any(map(is_backup, node.settings.fallback_strategy)):
                raise reply.replace({"note": _NO_BACKUP})
            raise reply
        self.wrote |= not target.idempotent
        if reply.size > _LARGE:
            _share_text(params, reply.value)
        if node.settings.fallback_strategy:
            self._chain(node.settings.fallback_strategy, target).remember(
                self._carrier(node, params), reply
            )
        return reply

    async def _call_for_each(self, node: Node, items: list[Any]) -> Reply | None:
        replies: list[Reply | None] = [None] * len(items)
        failures: list[Failure] = []
        waiting = enumerate(items)
        mapping = but_for_items(node.mapping, self.scope)
        gathered = 0

        async def work() -> None:
            nonlocal gathered
            for index, item in waiting:
                if failures:
                    return
                try:
                    self.scope.item = item  # it is read before anything is awaited
                    reply = replies[index] = await self._call_once(node, mapping)
                    gathered += reply.size if reply else 0
                    if gathered > MAX_GATHERED:
                        message = f"The results of `for_each` exceed {MAX_GATHERED >> 20} MiB"
                        raise Failure("too_large", message)
                except Failure as failure:
                    failures.append(failure.replace({"item": index}))
                if index % 64 == 63:  # an open circuit answers without ever waiting
                    await asyncio.sleep(0)

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(len(items), node.settings.max_concurrency or _DEFAULT_CONCURRENCY)):
                workers.create_task(work())
        if failures:
            replies.clear()  # the failure's traceback keeps this frame
            raise failures[0]
        answered = [reply for reply in replies if reply]
        if items and not answered:
            return None
        return Reply(
            [reply.value if reply else None for reply in replies],
            sum(reply.size for reply in answered),
            fallback=next((reply.fallback for reply in answered if reply.fallback), None),
            violation=next((reply.violation for reply in answered if reply.violation), None),
            http=[r and r.http for r in replies] if any(r.http for r in answered) else None,
        )

    async def _backup_or_cache(
        self,
        node: Node,
        target: Target,
        params: dict[str, Any],
        failure: Failure,
        skips_backups: bool = False,
    ) -> Reply | None:
        """A backup or the cache. These stand in for one call; a fixed value, for the whole node."""
        steps = []
        for step in node.settings.fallback_strategy:
            if not _needs_params(step):
                break
            if not (skips_backups and is_backup(step)):
                steps.append(step)
        if not steps:
            return None
        try:
            reply = await self._chain(steps, target).answer(
                self._carrier(node, params), failure.kind
            )
        except Failure:  # a backup's write, with an unknown outcome
            self.wrote = True
            raise
        self.wrote |= reply is not None and not self._bound.idempotent
        return _explained(reply, failure)

    def _carrier(self, node: Node, params: dict[str, Any]) -> Call:
        """The run's call with a node's params, so that a backup gets a deadline of its own."""
        call = copy.copy(self._call)
        path = (*call.request.intent_trace, node.call_settings.pipeline_id)
        call.amend(name=node.capability, params=params, node=node.call_settings, intent_trace=path)
        return call

    def _chain(self, steps: Any, target: Target) -> FallbackChain:
        return FallbackChain(steps, target, self._shared, covers_refusals=True)


def _share_text(params: dict[str, Any], output: Any) -> None:
    """A run keeps every output, so long text that a plugin only hands back is kept once."""
    if type(output) is dict:
        sent = {len(v): v for v in params.values() if type(v) is str and len(v) > _LARGE}
        for key, value in output.items() if sent else ():
            if type(value) is str and value == sent.get(len(value)):
                output[key] = sent[len(value)]


def _needs_params(step: object) -> bool:
    return isinstance(step, FallbackStep) and step.value is msgspec.UNSET


def _explained(reply: Reply | None, failure: Failure) -> Reply | None:
    return reply and reply.replace(fallback={**(reply.fallback or {}), "error": failure.as_error()})


def _is_optional(target: Target, keys: tuple[str, ...]) -> bool:
    """Whether the contract declares this param, and does not require it."""
    holder: Shape | None = Shape.of(target.method.input.source)
    for key in keys[:-1]:
        holder = holder and holder.declared(key)
    return bool(keys and holder and holder.declared(keys[-1]) and keys[-1] not in holder.required)
