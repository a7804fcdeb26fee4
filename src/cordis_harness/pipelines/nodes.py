"""What one node does in a run: its condition, its params and its call."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure, StoredFailure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.step import ENDED, Step
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import LeftOutError, Template, but_for_items, fill
from cordis_harness.expressions.paths import ExpressionError, NoOutputError, Scope, json_type
from cordis_harness.pipelines import progress, results
from cordis_harness.pipelines.binding import Bound
from cordis_harness.pipelines.for_each import call_for_each
from cordis_harness.pipelines.model import Node
from cordis_harness.pipelines.node_fallback import NodeFallbacks
from cordis_harness.pipelines.params import Keys, is_optional, params_of, traced
from cordis_harness.policies.fallback import FallbackContext, is_backup

_NO_BACKUP = "No backup ran, as both writes could take effect; see `backup_after_uncertain_write`"
_LARGE = 64 * 1024


class _Checkpoint(msgspec.Struct, omit_defaults=True):
    """How a node's call ended, with its backups; and what the run knew by then."""

    reply: Reply | None = None
    failure: StoredFailure | None = None
    skip_reason: str | None = None
    wrote: bool = False
    called: bool = False


class NodeRunner:
    """Serves the nodes of one run. A reply of None means that the node is skipped."""

    def __init__(self, bound: Bound, call: Call, scope: Scope, shared: FallbackContext) -> None:
        self.scope = scope
        self.wrote = False  # a call that is not idempotent ran, or may have
        self.called: set[Node] = set()  # those with a call that reached its target
        self.skip_reasons: dict[Node, str] = {}
        self._bound = bound
        self._call = call
        self._shared = shared
        self._fallbacks = NodeFallbacks(call, shared)

    def is_wanted(self, node: Node) -> bool:
        """Raises Failure."""
        condition = node.condition
        if condition is None:
            return True
        try:
            verdict = condition.evaluate(self._scope_of(node))
        except NoOutputError as error:
            self.skip_reasons[node] = f"The condition `{condition.text}` cannot hold: {error}"
            return False
        except ExpressionError as error:
            raise condition.failure(error) from None
        if verdict is True:
            return True
        if verdict is not False:
            raise condition.failure(f"it gives the type {json_type(verdict)}, not true or false")
        self.skip_reasons[node] = f"The condition `{condition.text}` is false"
        return False

    def run(self, node: Node) -> Awaitable[Reply | None]:
        """Raises Failure."""
        if node.for_each is None:
            return results.kept(
                self._call_once(node, node.mapping, self._step(node)), is_item=False
            )
        return self._call_for_each(node, node.for_each)

    async def fallback(self, node: Node, failure: Failure, *, was_called: bool) -> Reply | None:
        """What the node's `fallback_strategy` answers, if anything. Raises Failure."""
        if not node.settings.fallback_strategy:
            return None
        if not was_called and node.for_each is None:
            try:
                target = self._target(node)
                params = params_of(node.mapping, self._scope_of(node), self._bound, target, [])
            except Failure:
                pass  # so no backup can be asked, but a fixed value still answers
            else:
                step = self._step(node)

                def ask() -> Awaitable[Reply | None]:
                    return self._backup_or_cache(node, target, params, failure, step)

                if not target.has_rules and (
                    reply := await (self._checkpointed(node, step, ask) if step else ask())
                ):
                    return reply
        return await self._fallbacks.fixed_value(node, self._bound.target, failure)

    def _target(self, node: Node) -> Target:
        try:
            return self._shared.dispatch.find(node.capability, GATEWAY, self._call)
        except Failure:
            message = f"Nothing serves {node.settings.capability!r} now"
            raise Failure("unavailable", message, retry_after_s=1) from None

    def _scope_of(self, node: Node) -> Scope:
        """To be read before anything is awaited. A resumed node computes what it did before."""
        if step := self._call.step:
            self.scope.now = step.child(node.id).now
        return self.scope

    def _step(self, node: Node) -> Step | None:
        return self._call.step and self._call.step.child(node.id)

    async def _checkpointed(
        self, node: Node, step: Step, work: Callable[[], Awaitable[Reply | None]]
    ) -> Reply | None:
        """Does the work once in the life of a stored run, however often that is resumed."""
        if (stored := step.recall(ENDED)) is not None:
            ended = msgspec.convert(stored, _Checkpoint)
            self.wrote |= ended.wrote
            if ended.called:
                self.called.add(node)
            if ended.skip_reason:
                self.skip_reasons[node] = ended.skip_reason
        else:
            ended = _Checkpoint()
            try:
                reply = await work()
                ended.reply = reply and reply.replace(nodes=None)
            except Failure as failure:
                if failure.kind == "waiting":
                    raise
                ended.failure = failure.replace(nodes=None).stored()
            ended.wrote, ended.called = self.wrote, node in self.called
            ended.skip_reason = self.skip_reasons.get(node)
            step.note(ENDED, ended)
        if ended.failure:
            raise ended.failure.restored()
        return ended.reply

    def _call_once(
        self, node: Node, mapping: Template, step: Step | None
    ) -> Awaitable[Reply | None]:
        if step is None:
            return self._send(node, mapping, None)
        return self._checkpointed(node, step, lambda: self._send(node, mapping, step))

    async def _send(self, node: Node, mapping: Template, step: Step | None) -> Reply | None:
        target = self._target(node)
        skipped: list[Keys] = []
        scope = self._scope_of(node) if step else self.scope
        params = params_of(mapping, scope, self._bound, target, skipped)
        for keys in skipped if skipped and node.settings.on_skipped_input == "skip" else ():
            if not is_optional(target, keys):
                name = ".".join(keys) or "input_mapping"
                self.skip_reasons[node] = f"`{name}` comes from a node that was skipped"
                return None
        if self._call.step:
            await self._call.step.give_way(self._call)
        pipeline_id, now = node.call_settings.pipeline_id, self._shared.clock()
        call = self._call.child(pipeline_id, node.capability, params, now, node.call_settings)
        call.step = step
        if report := self._call.progress:
            node_count = len(self._bound.pipeline.nodes)
            call.progress = progress.of_node(report, node.id, self.scope.statuses, node_count)
        outcome = await self._shared.dispatch.call(call)
        reply = outcome.result
        if outcome.target:
            self.called.add(node)
        if isinstance(reply, Failure):
            if reply.kind == "waiting":
                raise reply
            failure = traced(reply, mapping, params, skipped)
            self.wrote |= failure.maybe_executed and not target.idempotent
            if (outcome.target or target).has_rules and not call.passed_rules:
                raise failure  # a backup or the cache would give what a rule may refuse
            return await self._after_failure(node, target, params, failure, step, call)
        self.wrote |= not target.idempotent
        if reply.size > _LARGE:
            _share_text(params, reply.value)
        if node.settings.fallback_strategy:
            self._fallbacks.remember(node, target, params, reply, call)
        return reply

    async def _call_for_each(self, node: Node, for_each: Template) -> Reply | None:
        skipped: list[Keys] = []
        scope = self._scope_of(node)
        try:
            items = fill(for_each, scope, lambda e, _: e in self._bound.declared, skipped)
        except LeftOutError:
            cause = "reads a node that was skipped" if skipped else "is absent"
            self.skip_reasons[node] = f"`{getattr(for_each, 'text', 'for_each')}` {cause}"
            return None
        mapping, step = but_for_items(node.mapping, scope), self._step(node)

        def call(index: int, item: Any) -> Awaitable[Reply | None]:
            self.scope.item = item  # it is read before anything is awaited
            calling = self._call_once(node, mapping, step and step.child(str(index)))
            return results.kept(calling, is_item=True)

        begun = {int(name) for name in step.known_children() if name.isdigit()} if step else set()
        return await call_for_each(items, call, node.settings.max_concurrency, begun)

    async def _after_failure(
        self,
        node: Node,
        target: Target,
        params: dict[str, Any],
        failure: Failure,
        step: Step | None,
        made: Call,
    ) -> Reply:
        is_uncertain_write = failure.maybe_executed and not target.idempotent
        skips_backups = is_uncertain_write and not node.settings.backup_after_uncertain_write
        if reply := await self._backup_or_cache(
            node, target, params, failure, step, skips_backups, made
        ):
            return reply
        if skips_backups and any(map(is_backup, node.settings.fallback_strategy)):
            raise failure.replace({"note": _NO_BACKUP})
        raise failure

    async def _backup_or_cache(
        self,
        node: Node,
        target: Target,
        params: dict[str, Any],
        failure: Failure,
        step: Step | None,
        skips_backups: bool = False,
        made: Call | None = None,
    ) -> Reply | None:
        try:
            reply = await self._fallbacks.backup_or_cache(
                node, target, params, failure, skips_backups, step, made
            )
        except Failure as raised:  # a backup's write with an unknown outcome, or one that waits
            self.wrote |= raised.kind != "waiting"
            self.called.add(node)
            raise
        if reply and reply.fallback and reply.fallback["strategy"] == "plugin":
            self.called.add(node)
        self.wrote |= reply is not None and not self._bound.idempotent
        return reply


def _share_text(params: dict[str, Any], output: Any) -> None:
    """A run keeps every output, so long text that a plugin only hands back is kept once."""
    if type(output) is dict:
        sent = {len(v): v for v in params.values() if type(v) is str and len(v) > _LARGE}
        for key, value in output.items() if sent else ():
            if type(value) is str and value == sent.get(len(value)):
                output[key] = sent[len(value)]
