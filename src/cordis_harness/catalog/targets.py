"""Makes a plugin's targets from its contracts and policies, before any layer wraps them."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

import msgspec

from cordis_harness.backends.accounts import Accounts
from cordis_harness.catalog.attempt import Attempts
from cordis_harness.catalog.chooser import ReplicaChooser
from cordis_harness.catalog.curation import HAS_FAULT
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.patch import Override
from cordis_harness.config.policy import Policy, declared_policy
from cordis_harness.config.runs import approval_of
from cordis_harness.core.call import Call, Clock, Reply
from cordis_harness.core.events import Events
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import IntakeRules, Kind, Target
from cordis_harness.policies.claims import Issuer
from cordis_harness.policies.fallback import is_backup
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.mcp_features import PREFIX, PROMPT, READ
from cordis_runtime.timers import Timers

UNKNOWN = "(unknown)"  # stands for any method of a plugin with no contract yet
_CONTENT = (PREFIX + READ, PREFIX + PROMPT)


async def unbuilt(call: Call) -> Reply:
    """Stands for a stack that the dispatcher has yet to build."""
    raise Failure("internal_error", "This target's stack has not been built")


@dataclass(eq=False)
class Generation:
    """What the targets of one build of a plugin share.

    A stack may be built after a reload, for a pipeline's run that began before it. So its layers
    read the settings here, and only the plugin's state on its `owner`.
    """

    source: PluginSource
    complete: Callable[["PluginTarget"], "PluginTarget"]  # a copy with `attempts` as its service
    accounts: Accounts | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class PluginTarget(Target):
    """A target that a plugin serves, with what its layers are built from."""

    owner: Plugin
    policy: Policy
    generation: Generation
    attempts: Attempts = field(init=False, repr=False)  # only on the copy that layers are given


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
        """With no stacks. Thousands may be made in one step, so those that are alike share much."""
        config, policies, variants = plugin.source.config, plugin.policies, plugin.variants()
        generation = plugin.generation = self._generation(plugin)
        since = self._clock()
        named = {**config.methods, **policies.override.methods}
        strays = [policies.set_for(name) for name in named if name not in variants]
        fixes = any(own.fixed for name, own in config.methods.items() if name not in variants)
        disables = any(stray.enabled is False for stray in strays)
        with_rule = {name for name, own in config.methods.items() if own.require is not None}

        unpatched = replace(policies, override=Override())
        approvals = {n: m.approval for n, m in config.methods.items() if m.approval is not None}
        # Which method one under an unknown name was meant for cannot be told.
        is_in_doubt = any(setting and name not in variants for name, setting in approvals.items())

        def has_rules(method: Method, kind: Kind) -> bool:
            may_be_any = kind == "unknown" and method.name == UNKNOWN and bool(with_rule)
            return config.require is not None or method.name in with_rule or may_be_any

        def target(contracts: list[Method], kind: Kind) -> PluginTarget:
            method, policy = contracts[0], policies.of_method(contracts[0])
            if kind == "feature":  # a tool's stand-in is no answer to these, nor can they write
                policy = msgspec.structs.replace(policy, fallback=None, idempotent=True)
            others = map(policies.of_method, contracts[1:])
            idempotent = all(one.idempotent for one in (policy, *others))
            rules = IntakeRules(
                tuple(contracts) if contracts[1:] else (),
                (policy.timeout_ms or 0) / 1000,
                policy.retry_count or 0,
                config.coerce,
                bounds_in_params=plugin.pool.protocol == "jsonrpc",
                served_since=since,
            )
            curation = policies.curation_of(method, policy)
            setting = approvals.get(method.name, is_in_doubt or config.approval)
            if kind == "feature" and method.name not in _CONTENT:  # as tools are listed
                setting = False
            is_read = kind == "feature" or (
                idempotent and all(unpatched.of_method(one).idempotent for one in contracts)
            )
            approval = approval_of(setting, is_read)
            backups = [s.plugin or plugin.name for s in policy.fallback or () if is_backup(s)]
            # A setting under a name that no method has may be meant for this one.
            may_be_disabled = disables and policies.set_for(method.name).enabled is None
            lacks_fixed = fixes and not curation.fixed
            is_unnamed = kind == "unknown" and method.name not in config.methods
            if kind == "method" and (lacks_fixed or may_be_disabled):
                curation = replace(curation, refusal=HAS_FAULT)
            elif is_unnamed and (lacks_fixed or (may_be_disabled and backups)):
                curation = replace(curation, refusal="The plugin is not up")
            return (FeatureTarget if kind == "feature" else PluginTarget)(
                plugin.name, method, unbuilt, idempotent, kind, rules,
                calls=frozenset(backups),
                lists_output=policy.on_violation != "warn" or plugin.pool.protocol == "mcp",
                curation=curation, has_rules=has_rules(method, kind) or bool(approval),
                approval=approval, is_read=is_read,
                owner=plugin, policy=policy, generation=generation,
            )  # fmt: skip

        usual: dict[Policy, Callable[..., Target]] = {}  # by what the contract declares

        def of_method(contracts: list[Method]) -> Target:
            method = contracts[0]
            if len(contracts) > 1 or method.name in named:
                return target(contracts, "method")
            if (declared := declared_policy(method)) not in usual:
                usual[declared] = _like(target(contracts, "method"))
            return usual[declared](method)

        features = {n: m for c in plugin.pool.contracts for n, m in c.features.items()}
        if variants or features:
            methods = list(map(of_method, variants.values()))
            return methods + [target([method], "feature") for method in features.values()]
        # With no contract, calls can only fall back: as their method's policy says, if it has one.
        return [target([m], "unknown") for m in (unknown_method(), *map(unknown_method, named))]

    def _generation(self, plugin: Plugin) -> Generation:
        config = plugin.source.config
        sends_token = config.is_native if config.send_token is None else config.send_token
        issuer = self._issuer_for(plugin.source) if sends_token else None

        def complete(target: PluginTarget) -> PluginTarget:
            chooser = ReplicaChooser(plugin, target.method.name, self._random)
            minter = functools.cache(issuer.minter) if issuer else None
            attempts = Attempts(
                chooser, target.policy, minter, self._events, self._timers, self._clock
            )
            copy = replace(target, service=attempts.make)
            copy.attempts = attempts
            return copy

        return Generation(plugin.source, complete, plugin.pool.accounts)


def _like(target: PluginTarget) -> Callable[[Method], Target]:
    """Makes targets that differ from this one only in their method."""
    given = [(one, getattr(target, one.name)) for one in fields(target) if one.init]
    plugin, _, *rest = (value for one, value in given if not one.kw_only)
    named = {one.name: value for one, value in given if one.kw_only}
    return lambda method: PluginTarget(plugin, method, *rest, **named)
