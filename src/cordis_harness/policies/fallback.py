"""Fallbacks: what answers when the plugin cannot."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from msgspec import UNSET

from cordis_harness.config.policy import Fallback, FallbackStep
from cordis_harness.core.call import Call, Clock, Name, Reply, Service
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Dispatch, Target
from cordis_harness.policies.cache import ResultCache
from cordis_protocol import json_codec
from cordis_protocol.contract import Method
from cordis_protocol.schema import Problem

_FIXED: dict[str, Any] = {"empty": {}, "skip": None, "return_empty_list": []}


class Diverted(Failure):
    """The only replicas are degraded. It never reaches a caller."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The plugin is answering slowly")


@dataclass(frozen=True)
class FallbackContext:
    """What every fallback chain uses of the gateway."""

    dispatch: Dispatch
    cache: ResultCache
    clock: Clock


def is_backup(step: Fallback) -> TypeGuard[FallbackStep]:
    return isinstance(step, FallbackStep) and bool(step.plugin or step.method)


def fixed_value(step: Fallback) -> Any:
    """UNSET for a backup or the cache."""
    return _FIXED[step] if isinstance(step, str) else step.value


def value_problem(step: Fallback, method: Method) -> Problem | None:
    """How a fixed value breaks the output schema."""
    is_value = isinstance(step, FallbackStep) and step.value is not UNSET
    return method.output_problem(step.value) if is_value else None  # type: ignore[union-attr]


def find_backup(
    find: Callable[[Name, Caller], Target], step: FallbackStep, plugin: str, method: str | None
) -> Target:
    """With no `method`: the backup's method of the same name, else its only one."""
    try:
        return find(Name("method", step.plugin or plugin, step.method or method), GATEWAY)
    except Failure as failure:
        if step.method or failure.kind != "not_found":  # no other method stands in for one withheld
            raise
        return find(Name("method", step.plugin), GATEWAY)


class FallbackChain:
    """The steps that stand in for `target`. A pipeline node's also cover a backup's refusal."""

    def __init__(
        self,
        steps: Sequence[Fallback],
        target: Target,
        shared: FallbackContext,
        *,
        covers_refusals: bool = False,
    ) -> None:
        self.target = target
        self._steps, self._shared, self._covers_refusals = steps, shared, covers_refusals
        ages = [s.cache.max_age_s for s in steps if isinstance(s, FallbackStep) and s.cache]
        self._keep_s = max(ages, default=0) if target.idempotent else 0
        if target.method.retention_s is not None:
            self._keep_s = min(self._keep_s, target.method.retention_s)
        self._contract_digest = target.method.digest if self._keep_s else ""

    def remember(self, call: Call, reply: Reply) -> None:
        if self._keep_s and not reply.violation and not reply.fallback:
            data = json_codec.encode([reply.value, reply.content])
            self._shared.cache.put(self._cache_key(call), data, self._shared.clock(), self._keep_s)

    async def answer(self, call: Call, cause: str, *, backups_only: bool = False) -> Reply | None:
        """The first step that can answer. Raises a backup's refusal, or its uncertain write."""
        for step in self._steps:
            details: dict[str, Any] = {}
            if is_backup(step):
                strategy, reply = "plugin", await self._from_backup(step, call, details)
            elif backups_only:
                continue
            elif isinstance(step, str):
                strategy, reply = step, Reply(_FIXED[step])
            elif step.cache:
                strategy, reply = "cache", self._from_cache(call, step.cache.max_age_s, details)
            else:
                strategy, reply = "value", Reply(step.value)
            if reply is not None:
                fallback = {"strategy": strategy, "cause": cause, **details}
                return reply.replace(fallback=fallback, nodes=None)
        return None

    async def _from_backup(
        self, step: FallbackStep, call: Call, details: dict[str, Any]
    ) -> Reply | None:
        target, request, dispatch = self.target, call.request, self._shared.dispatch
        asked = request.name.split()[1] if target.kind == "unknown" else None
        try:
            find = functools.partial(dispatch.find, within=call)
            backup = find_backup(find, step, target.plugin, asked or target.method.name)
        except Failure:
            return None
        now = self._shared.clock()
        if backup.id in (*request.intent_trace[1:], target.id) or now >= call.deadline:
            return None
        name = Name("method", backup.plugin, backup.method.name)
        child = call.child(target.id, name, request.params, now, request.node)
        child.step = call.step and call.step.backup(backup.id)
        if backup.allows(call.caller):
            child.progress = call.progress
        result = (await dispatch.call(child)).result
        if isinstance(result, Reply):
            if backup.allows(call.caller):
                details["backup"] = backup.id
            return result
        is_harmless = not result.maybe_executed or backup.idempotent or target.idempotent
        is_passed_on = result.delivery is Delivery.DECLINED and not self._covers_refusals
        if is_harmless and not is_passed_on and result.kind != "waiting":
            return None
        raise result

    def _from_cache(self, call: Call, max_age_s: float, details: dict[str, Any]) -> Reply | None:
        cache, now = self._shared.cache, self._shared.clock()
        found = cache.get(self._cache_key(call), now) if self._keep_s else None
        if found is None or found[1] > max_age_s:
            return None
        details["age_s"] = round(found[1], 3)
        value, content = json_codec.decode_trusted(found[0])
        return Reply(value, len(found[0]), content)

    def _cache_key(self, call: Call) -> str:
        request = call.request
        who = [request.principal.owner, request.context, call.account.change if call.account else 0]
        return json_codec.digest([self.target.id, self._contract_digest, request.params, who])


def with_fallback(inner: Service, chain: FallbackChain) -> Service:
    async def falling_back(call: Call) -> Reply:
        if call.dialogue and call.dialogue.is_resumed and not chain.target.idempotent:
            return await inner(call)  # a backup would not know that the user has said no
        call.has_fallback = True
        while True:
            try:
                reply = await inner(call)
            except Diverted:
                if answer := await chain.answer(
                    call, "degraded", backups_only=not chain.target.idempotent
                ):
                    return answer
                call.has_fallback = False  # nowhere else to go, so the call goes through
            except Failure as failure:
                if failure.detached().may_repeat(chain.target.idempotent) and (
                    answer := await chain.answer(call, failure.kind)
                ):
                    return answer
                raise
            else:
                chain.remember(call, reply)
                return reply

    return falling_back
