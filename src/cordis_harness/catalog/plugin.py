"""A plugin as the gateway knows it: its pool, and the state that outlives a reload."""

from collections import defaultdict
from dataclasses import dataclass, field

from cordis_harness.catalog.curation import curation_of
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Status
from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.fleet import Scaling
from cordis_harness.config.harness import GlobalSettings, PluginSource
from cordis_harness.config.patch import Override
from cordis_harness.config.plugin import Tuning
from cordis_harness.config.policy import DEFAULT_POLICY, Policy, declared_policy, merge
from cordis_harness.core.curation import Curation
from cordis_harness.core.target import Target
from cordis_harness.policies.keyed_breaker import MethodBreakers
from cordis_harness.policies.limits import Limiter
from cordis_harness.policies.retry import RetryBudget
from cordis_protocol.contract import Method

_NOTHING_SET = Policy()


@dataclass(frozen=True)
class Policies:
    """Every source of policy for one plugin."""

    override: Override
    config: Tuning
    shared: GlobalSettings
    # By what a contract declares. Most of a large plugin's methods come to the same policy.
    _usual: dict[Policy, Policy] = field(default_factory=dict, init=False, compare=False)

    def of_plugin(self) -> Policy:
        return merge(Policy, self.override, self.config, self.shared, DEFAULT_POLICY)

    def set_for(self, name: str) -> Policy:
        """Only what was set for this method by name."""
        layers = self.override.methods.get(name), self.config.methods.get(name)
        return merge(Policy, *layers) if any(layers) else _NOTHING_SET

    def of_method(self, method: Method) -> Policy:
        name, declared = method.name, declared_policy(method)
        if name in self.override.methods or name in self.config.methods:
            return self._merged(name, declared)
        if declared not in self._usual:
            self._usual[declared] = self._merged(name, declared)
        return self._usual[declared]

    def _merged(self, name: str, declared: Policy) -> Policy:
        return merge(
            Policy,
            self.override.methods.get(name),
            self.override,
            self.config.methods.get(name),
            self.config,
            declared,
            self.shared,
            DEFAULT_POLICY,
        )

    def curation_of(self, method: Method, policy: Policy | None = None) -> Curation:
        """Only the file can set it, bar what is policy."""
        own = self.config.methods.get(method.name)
        own = own if isinstance(own, MethodSettings) else None
        return curation_of(method, own, policy or self.of_method(method))

    def in_force(self, method: Method) -> Policy:
        """For showing: a method's own limits hold within its plugin's, whichever was set last."""
        own = self.set_for(method.name)
        has_queue = own.max_concurrency and own.max_queue is not None
        limits = Policy(
            max_concurrency=own.max_concurrency,
            max_queue=(own if has_queue else self.of_plugin()).max_queue,
            rate_limit=own.rate_limit,
        )
        return merge(Policy, limits, self.of_method(method))

    @property
    def scaling(self) -> Scaling | None:
        return self.override.scaling_over(self.config.scaling)


@dataclass(eq=False)
class Plugin:
    source: PluginSource
    pool: Pool
    policies: Policies
    targets: list[Target] = field(default_factory=list)
    withheld: frozenset[str] = frozenset()  # the methods that the lock file does not accept
    quarantined: str | None = None  # the reason; a reload lifts it
    budget: RetryBudget = field(default_factory=RetryBudget)
    limiter: Limiter = field(default_factory=Limiter)
    method_limiters: defaultdict[str, Limiter] = field(default_factory=lambda: defaultdict(Limiter))
    breakers: dict[str, MethodBreakers] = field(default_factory=dict)  # by method
    built_from: object = None  # what `targets` were made from
    generation: object = None  # that of `targets`

    @property
    def name(self) -> str:
        return self.source.config.name

    def variants(self) -> dict[str, list[Method]]:
        """Each method's contracts: more than one only while replicas differ."""
        variants: dict[str, list[Method]] = {}
        for contract in self.pool.contracts:
            for name, method in contract.methods.items():
                variants.setdefault(name, []).append(method)
        return variants

    def status(self, now: float) -> tuple[Status, str | None]:
        """With the reason, unless all is well."""
        if self.quarantined:
            return Status.REJECTED, f"quarantined until the next reload: {self.quarantined}"
        if slow := [replica.address for replica in self.pool.ready if replica.is_degraded(now)]:
            return Status.DEGRADED, f"P95 is far above its baseline on {', '.join(slow)}"
        if warnings := [r.backend.warning for r in self.pool.ready if r.backend.warning]:
            return Status.DEGRADED, warnings[0]
        return self.pool.status()
