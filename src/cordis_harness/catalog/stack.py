"""Builds the stack that serves a method. The order of the policies is written here, once.

layers       record, then access: outermost, so that they see fallbacks and refusals too
intake       deadline, context, input; asks for a `user_message` on the way out
fallback     outside the breaker, so that it answers while the circuit is open
breaker      outside retries: it counts calls, not attempts
limits       outside retries: a call keeps its slot between attempts
retry        outside balancing, so that a second attempt can go elsewhere
attempt      balance, transport breaker, timer, token, backend, output check
"""

import dataclasses
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import UNSET

from cordis_harness.catalog.attempt import Attempts
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.policy import Fallback, FallbackStep, Policy, merge
from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.events import BreakerChanged, Events
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.target import Dispatch, Kind, Layer, Target
from cordis_harness.policies import intake
from cordis_harness.policies.breaker import BreakerRule
from cordis_harness.policies.cache import ResultCache
from cordis_harness.policies.claims import Issuer
from cordis_harness.policies.coerce import coerced
from cordis_harness.policies.fallback import FallbackChain, with_fallback
from cordis_harness.policies.keyed_breaker import KeyTemplate, MethodBreakers
from cordis_harness.policies.retry import with_retries
from cordis_protocol import large_json
from cordis_protocol.contract import Method, MethodSpec
from cordis_runtime.timers import Timers

log = logging.getLogger("cordis.catalog")

_EXPLAINED = {"plugin_error", "contract_violation", "timeout"}
_EXPLAINED_FOR_NODES = _EXPLAINED | {"invalid_params"}


def unknown_method(name: str = "(unknown)") -> Method:
    return Method(MethodSpec(name=name, input_schema={"type": "object"}, output_schema={}))


@dataclass
class StackBuilder:
    events: Events
    issuer_for: Callable[[PluginSource], Issuer]
    layers: list[Layer] = field(default_factory=list)  # outermost first
    cache: ResultCache = field(default_factory=ResultCache)
    timers: Timers = field(default_factory=Timers)
    clock: Clock = time.monotonic
    random: Callable[[], float] = random.random

    def targets(self, plugin: Plugin, dispatch: Dispatch) -> list[Target]:
        plugin.limiter.configure(plugin.policies.of_plugin())
        config = plugin.source.config
        sends_token = config.is_native if config.send_token is None else config.send_token
        issuer = self.issuer_for(plugin.source) if sends_token else None
        variants = plugin.variants()
        if variants:
            plugin.breakers = {k: v for k, v in plugin.breakers.items() if k in variants}
            return [self._target(plugin, m, issuer, dispatch, "method") for m in variants.values()]
        # With no contract, calls can only fall back: as their method's policy says, if it has one.
        named = {**config.methods, **plugin.policies.override.methods}
        unknowns = [unknown_method(), *map(unknown_method, named)]
        return [self._target(plugin, [m], issuer, dispatch, "unknown") for m in unknowns]

    def with_layers(self, target: Target) -> Target:
        service = target.service
        for layer in reversed(self.layers):
            service = layer(target, service)
        return dataclasses.replace(target, service=service)

    def _target(
        self,
        plugin: Plugin,
        variants: list[Method],
        issuer: Issuer | None,
        dispatch: Dispatch,
        kind: Kind,
    ) -> Target:
        method = variants[0]
        policy = plugin.policies.of_method(method)
        idempotent = all(
            plugin.policies.of_method(other).idempotent for other in variants[1:]
        ) and bool(policy.idempotent)
        attempts = Attempts(
            plugin, method.name, policy, issuer, self.events, self.timers, self.clock, self.random
        )
        target = Target(plugin.name, method, attempts, idempotent, kind)

        service: Service = attempts.__call__
        if policy.retry_count:
            service = with_retries(
                service,
                idempotent=idempotent,
                budget=plugin.budget,
                has_untried_replica=attempts.has_untried_replica,
                clock=self.clock,
                random=self.random,
            )
        service = self._limited(service, plugin, method.name)
        if kind == "method":
            service = self._breakers(plugin, method.name, policy).wrap(service, self.clock)
        if steps := _fitting_fallbacks(policy, target):
            chain = FallbackChain(
                steps,
                owner=target.id,
                method=method,
                idempotent=idempotent,
                dispatch=dispatch,
                cache=self.cache,
                clock=self.clock,
            )
            service = with_fallback(service, chain)
        service = _with_intake(service, plugin, variants, attempts)
        return self.with_layers(dataclasses.replace(target, service=service))

    def _limited(self, service: Service, plugin: Plugin, name: str) -> Service:
        """A method's own limits apply within its plugin's, which all its methods share."""
        service = plugin.limiter.wrap(service, self.clock)
        own = plugin.policies.set_for(name)
        if not (own.max_concurrency or own.rate_limit):
            return service
        limiter = plugin.method_limiters[name]
        limiter.configure(
            merge(Policy, own, Policy(max_queue=plugin.policies.of_plugin().max_queue))
        )
        return limiter.wrap(service, self.clock)

    def _breakers(self, plugin: Plugin, name: str, policy: Policy) -> MethodBreakers:
        if name not in plugin.breakers:
            plugin.breakers[name] = MethodBreakers(
                lambda state: self.events.emit(BreakerChanged(plugin.name, name, state))
            )
        settings = policy.circuit_breaker
        template = KeyTemplate(
            settings.key if settings and settings.key else name.replace("{", "(").replace("}", ")")
        )
        plugin.breakers[name].configure(BreakerRule.of(settings), template)
        return plugin.breakers[name]


def _fitting_fallbacks(policy: Policy, target: Target) -> list[Fallback]:
    """A contract may arrive after the config was accepted, and outlaw a fixed value."""
    steps = list(policy.fallback or ())
    for step in policy.fallback or ():
        if (
            isinstance(step, FallbackStep)
            and step.value is not UNSET
            and (problem := target.method.output_problem(step.value))
        ):
            log.error(
                "%s: a fallback value is not used, as it breaks the output schema: %s",
                target.id,
                problem,
            )
            steps.remove(step)
    return steps


def _with_intake(
    inner: Service, plugin: Plugin, variants: list[Method], attempts: Attempts
) -> Service:
    timeout_s = (attempts.policy.timeout_ms or 0) / 1000
    retry_count = attempts.policy.retry_count or 0
    served_since = attempts.clock()
    coerces = plugin.source.config.coerce
    bounds_ride_in_params = plugin.pool.protocol == "jsonrpc"

    async def admitted(call: Call) -> Reply:
        if bounds_ride_in_params:
            intake.take_bounds_from_params(call)
        intake.set_deadline(call, timeout_s, served_since)
        call.retry_count = (
            retry_count if call.retry_bound is None else min(retry_count, call.retry_bound)
        )
        try:
            if call.node:
                intake.require_context(call, call.node.required_context_fields)
            if coerces:
                call.params = coerced(call.params, variants[0].input)
            intake.check_input_of_any(call, variants)
            if call.input_size >= large_json.LARGE:
                await large_json.let_others_run()
            return await inner(call)
        except Failure as failure:
            was_queued = failure.kind == "timeout" and not failure.sent
            if was_queued or failure.blame is Blame.REPLICA:  # there is no one to ask
                raise
            if failure.kind in (_EXPLAINED_FOR_NODES if call.node else _EXPLAINED):
                await attempts.explain(call, failure)
            raise

    return admitted
