"""What answers when the plugin cannot."""

from collections.abc import Sequence
from typing import Any

from cordis_harness.config.policy import Fallback, FallbackStep
from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Dispatch, Target
from cordis_harness.policies.cache import ResultCache
from cordis_protocol import json_codec
from cordis_protocol.contract import Method

_FIXED: dict[str, Any] = {"empty": {}, "skip": None, "return_empty_list": []}


class Diverted(Failure):
    """The only replicas are degraded. It never reaches a caller."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The plugin is answering slowly")


def find_backup(dispatch: Dispatch, step: FallbackStep, plugin: str, method: str | None) -> Target:
    """With no `method`: the backup's method of the same name, else its only one."""
    try:
        return dispatch.find(step.plugin or plugin, step.method or method, GATEWAY)
    except Failure:
        if step.method:
            raise
        return dispatch.find(step.plugin, None, GATEWAY)


class FallbackChain:
    """`owner` is the id of the target that the steps stand in for."""

    def __init__(
        self,
        steps: Sequence[Fallback],
        *,
        owner: str,
        method: Method,
        idempotent: bool,
        dispatch: Dispatch,
        cache: ResultCache,
        clock: Clock,
        covers_refusals: bool = False,
    ) -> None:
        self._covers_refusals = covers_refusals
        self._steps = steps
        self._owner = owner
        self._method = method
        self.idempotent = idempotent
        self._dispatch = dispatch
        self._cache = cache
        self._clock = clock
        ages = [s.cache.max_age_s for s in steps if isinstance(s, FallbackStep) and s.cache]
        self._keep_s = max(ages, default=0) if idempotent else 0
        if method.retention_s is not None:
            self._keep_s = min(self._keep_s, method.retention_s)
        self._contract_digest = json_codec.digest(method.spec) if self._keep_s else ""

    def remember(self, call: Call, reply: Reply) -> None:
        if self._keep_s and not reply.violation and not reply.fallback:
            data = json_codec.encode([reply.value, reply.content])
            self._cache.put(self._cache_key(call), data, self._clock(), self._keep_s)

    async def answer(self, call: Call, cause: str, *, backups_only: bool = False) -> Reply | None:
        """The first step that can answer. Raises a backup's refusal, or its uncertain write."""
        for step in self._steps:
            details: dict[str, Any] = {}
            if isinstance(step, FallbackStep) and (step.plugin or step.method):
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
                reply.fallback = {"strategy": strategy, "cause": cause, **details}
                return reply
        return None

    async def _from_backup(
        self, step: FallbackStep, call: Call, details: dict[str, Any]
    ) -> Reply | None:
        plugin = self._owner.partition("/")[0]
        try:
            backup = find_backup(
                self._dispatch, step, plugin, call.asked_method or self._method.name
            )
        except Failure:
            return None
        now = self._clock()
        if backup.id in (*call.intent_trace[1:], self._owner) or now >= call.deadline:
            return None
        try:
            reply = await backup.service(call.child(self._owner, call.params, now, call.node))
        except Failure as failure:
            refused = failure.blame is Blame.REQUEST
            if refused and (self._covers_refusals or not failure.sent):  # or not its kind of params
                return None
            if failure.may_repeat(backup.idempotent or self.idempotent):
                return None
            raise
        reply.nodes = None
        if backup.allows(call.caller):
            details["backup"] = backup.id
        return reply

    def _from_cache(self, call: Call, max_age_s: float, details: dict[str, Any]) -> Reply | None:
        found = self._cache.get(self._cache_key(call), self._clock()) if self._keep_s else None
        if found is None or found[1] > max_age_s:
            return None
        details["age_s"] = round(found[1], 3)
        value, content = json_codec.decode_trusted(found[0])
        return Reply(value, len(found[0]), content)

    def _cache_key(self, call: Call) -> str:
        who = [call.caller.name, call.context]
        return json_codec.digest([self._owner, self._contract_digest, call.params, who])


def with_fallback(inner: Service, chain: FallbackChain) -> Service:
    async def falling_back(call: Call) -> Reply:
        call.divertible = True
        while True:
            try:
                reply = await inner(call)
            except Diverted:
                if stand_in := await chain.answer(
                    call, "degraded", backups_only=not chain.idempotent
                ):
                    return stand_in
                call.divertible = False  # nowhere else to go, so the call goes through
            except Failure as failure:
                if failure.may_repeat(chain.idempotent) and (
                    stand_in := await chain.answer(call, failure.kind)
                ):
                    return stand_in
                raise
            else:
                chain.remember(call, reply)
                return reply

    return falling_back
