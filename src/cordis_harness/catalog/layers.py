"""The layers that only a plugin's methods have, joining each policy to the plugin's state."""

import asyncio
import contextlib
import operator
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from cordis_harness.catalog.replica import Replica
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.config.policy import Policy, merge
from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.events import BreakerChanged, Events
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.target import Layer, Target
from cordis_harness.policies.admission import Admission, priority_of
from cordis_harness.policies.breaker import BreakerRule
from cordis_harness.policies.fallback import (
    FallbackChain,
    FallbackContext,
    value_problem,
    with_fallback,
)
from cordis_harness.policies.keyed_breaker import KeyTemplate, MethodBreakers
from cordis_harness.policies.retry import with_retries
from cordis_protocol.names import shorten

_EXPLAINED = {"plugin_error", "contract_violation", "timeout"}
_HAS_USER_SESSIONS = operator.attrgetter("backend.has_user_sessions")
_MIN_EXPLAIN_S, _MAX_EXPLAIN_S = 0.05, 0.5


def for_plugins(layer: Callable[[PluginTarget, Service], Service]) -> Layer:
    """A layer that pipelines do without."""

    def wrap(target: Target, inner: Service) -> Service:
        return layer(target, inner) if isinstance(target, PluginTarget) else inner

    return wrap


@dataclass
class PluginLayers:
    events: Events
    fallbacks: FallbackContext
    clock: Clock
    random: Callable[[], float] = random.random
    admission: Admission = field(default_factory=Admission)

    def user_message(self, target: PluginTarget, inner: Service) -> Service:
        async def explained(call: Call) -> Reply:
            try:
                return await inner(call)
            except Failure as failure:
                if _is_explained(call, failure) and (
                    said := await self._ask(target, call, failure)
                ):
                    raise failure.replace(data={"user_message": said}) from None
                raise

        return explained if target.generation.source.config.is_native else inner

    def fallback(self, target: PluginTarget, inner: Service) -> Service:
        # A contract may arrive after the config was accepted, and outlaw a fixed value.
        steps = [s for s in target.policy.fallback or () if not value_problem(s, target.method)]
        return (
            with_fallback(inner, FallbackChain(steps, target, self.fallbacks)) if steps else inner
        )

    def breaker(self, target: PluginTarget, inner: Service) -> Service:
        if target.kind != "method":
            return inner
        plugin, name, settings = target.owner, target.method.name, target.policy.circuit_breaker
        if is_new := name not in plugin.breakers:
            plugin.breakers[name] = MethodBreakers(
                lambda state: self.events.emit(BreakerChanged(plugin.name, name, state))
            )
        key = settings and settings.key
        template = KeyTemplate(key or name.replace("{", "(").replace("}", ")"))
        if is_new or plugin.generation is target.generation:
            plugin.breakers[name].configure(BreakerRule.of(settings), template)

        def has_user_sessions() -> bool:
            return any(map(_HAS_USER_SESSIONS, plugin.pool.replicas.values()))

        is_mcp = target.generation.source.config.protocol == "mcp"
        return plugin.breakers[name].wrap(inner, self.clock, has_user_sessions if is_mcp else None)

    def shares(self, target: PluginTarget, inner: Service) -> Service:
        plugin, admission = target.owner, self.admission
        return admission.wrap(
            inner,
            plugin.name,
            lambda: plugin.limiter.running + plugin.limiter.queued,
            lambda: target.policy.priority or priority_of(target.method, admission.priorities),
        )

    def limits(self, target: PluginTarget, inner: Service) -> Service:
        """A method's own limits apply within its plugin's, which all its methods share."""
        plugin, name = target.owner, target.method.name
        service = plugin.limiter.wrap(inner, self.clock)
        own = plugin.policies.set_for(name)
        if not (own.max_concurrency or own.rate_limit):
            return service
        shared_queue = Policy(max_queue=plugin.policies.of_plugin().max_queue)
        plugin.method_limiters[name].configure(merge(Policy, own, shared_queue))
        return plugin.method_limiters[name].wrap(service, self.clock)

    def retries(self, target: PluginTarget, inner: Service) -> Service:
        if not target.policy.retry_count:
            return inner
        return with_retries(
            inner,
            idempotent=target.idempotent,
            budget=target.owner.budget,
            has_untried_replica=lambda c: bool(target.attempts.chooser.untried(c, self.clock())),
            clock=self.clock,
            random=self.random,
        )

    async def _ask(self, target: PluginTarget, call: Call, failure: Failure) -> str | None:
        """Best effort: nothing here may hide the real error."""
        replica = next(iter((*reversed(call.tried), *target.owner.pool.ready)), None)
        if not isinstance(replica, Replica) or not (method := replica.method(target.method.name)):
            return None
        code = shorten(failure.data.get("error_code", failure.kind.upper()))
        timeout_s = min(max(call.deadline - self.clock(), _MIN_EXPLAIN_S), _MAX_EXPLAIN_S)
        with contextlib.suppress(Failure, TimeoutError):
            credentials = target.attempts.credentials(call, replica, method)
            async with asyncio.timeout(timeout_s):
                said = await replica.backend.explain(code, call, credentials)
            return said and credentials.redactor.message(said)
        return None


def _is_explained(call: Call, failure: Failure) -> bool:
    was_queued = failure.kind == "timeout" and not failure.sent
    if was_queued or failure.blame is Blame.REPLICA or "user_message" in failure.data:
        return False
    return failure.kind in _EXPLAINED or (
        failure.kind == "invalid_params" and bool(call.request.node)
    )
