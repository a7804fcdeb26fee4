"""Makes a plugin's targets from its contracts and policies, before any layer wraps them."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from cordis_harness.catalog.attempt import Attempts
from cordis_harness.catalog.chooser import ReplicaChooser
from cordis_harness.catalog.curation import guarded
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.policy import Policy
from cordis_harness.core.call import Clock
from cordis_harness.core.events import Events
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import IntakeRules, Kind, Target
from cordis_harness.policies.claims import Issuer
from cordis_harness.policies.fallback import is_backup
from cordis_protocol.contract import Method, MethodSpec
from cordis_runtime.timers import Timers

UNKNOWN = "(unknown)"  # stands for any method of a plugin with no contract yet


@dataclass(frozen=True, kw_only=True)
class PluginTarget(Target):
    """A target that a plugin serves, with what its layers are built from."""

    owner: Plugin
    policy: Policy
    attempts: Attempts


class FeatureTarget(PluginTarget):
    """Resources and prompts may show anything of a server, so they need the whole plugin."""

    def allows(self, caller: Caller) -> bool:
        is_whole = caller.may(self.plugin) and not (
            caller.deny and any(caller.is_denied(self.plugin, n) for n in self.owner.variants())
        )
        return is_whole and super().allows(caller)


def unknown_method(name: str = UNKNOWN) -> Method:
    return Method(MethodSpec(name=name, input_schema={"type": "object"}, output_schema={}))


class TargetFactory:
    def __init__(
        self,
        events: Events,
        issuer_for: Callable[[PluginSource], Issuer],
        clock: Clock,
        random: Callable[[], float] = random.random,
    ) -> None:
        self._events, self._issuer_for = events, issuer_for
        self._clock, self._random = clock, random
        self._timers = Timers()

    def targets(self, plugin: Plugin) -> list[Target]:
        config, variants = plugin.source.config, plugin.variants()
        sends_token = config.is_native if config.send_token is None else config.send_token
        minter = functools.cache(self._issuer_for(plugin.source).minter) if sends_token else None
        with_fixed = {name: own for name, own in config.methods.items() if own.fixed}
        with_rule = {name for name, own in config.methods.items() if own.require is not None}

        def has_rules(method: Method, kind: Kind) -> bool:
            may_be_any = kind == "unknown" and method.name == UNKNOWN and bool(with_rule)
            return config.require is not None or method.name in with_rule or may_be_any

        def target(contracts: list[Method], kind: Kind) -> Target:
            method, policy = contracts[0], plugin.policies.of_method(contracts[0])
            if kind == "feature":  # a tool's stand-in is no answer to these, nor can they write
                policy = msgspec.structs.replace(policy, fallback=None, idempotent=True)
            others = map(plugin.policies.of_method, contracts[1:])
            idempotent = all(one.idempotent for one in (policy, *others))
            chooser = ReplicaChooser(plugin, method.name, self._random)
            attempts = Attempts(chooser, policy, minter, self._events, self._timers, self._clock)
            rules = IntakeRules(
                tuple(contracts),
                (policy.timeout_ms or 0) / 1000,
                policy.retry_count or 0,
                config.coerce,
                bounds_in_params=plugin.pool.protocol == "jsonrpc",
            )
            curation = plugin.policies.curation_of(method, policy)
            if kind == "method" or (kind == "unknown" and method.name not in config.methods):
                curation = guarded(curation, with_fixed, variants)
            backups = (s.plugin or plugin.name for s in policy.fallback or () if is_backup(s))
            return (FeatureTarget if kind == "feature" else PluginTarget)(
                plugin.name, method, attempts.make, idempotent, kind, rules,
                calls=frozenset(backups),
                lists_output=policy.on_violation != "warn" or plugin.pool.protocol == "mcp",
                curation=curation, has_rules=has_rules(method, kind),
                owner=plugin, policy=policy, attempts=attempts,
            )  # fmt: skip

        features = {n: m for c in plugin.pool.contracts for n, m in c.features.items()}
        if variants or features:
            methods = [target(contracts, "method") for contracts in variants.values()]
            return methods + [target([method], "feature") for method in features.values()]
        # With no contract, calls can only fall back: as their method's policy says, if it has one.
        named = {**config.methods, **plugin.policies.override.methods}
        return [target([m], "unknown") for m in (unknown_method(), *map(unknown_method, named))]
