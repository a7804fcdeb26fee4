"""A configuration that is about to be served, with the contracts that are known for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.plugin import Policies
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.review import Remark, Subject, review
from cordis_harness.catalog.targets import unknown_method
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.config.patch import Override
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_protocol.contract import Method
from cordis_protocol.findings import Finding
from cordis_protocol.pacing import paced


@dataclass
class Draft:
    config: Config
    plugins: Mapping[str, tuple[PluginSource, Pool]]  # configured and discovered
    overrides: Mapping[str, Override]

    @cached_property
    def index(self) -> Index:
        """For resolving names and reading contracts. Its targets cannot be called."""
        targets = []
        for name, subject in self._subjects.items():
            policies = subject.policies
            known = [
                Target(name, method, not_served, curation=policies.curation_of(method))
                if method.name in policies.config.methods
                else Target(name, method, not_served)
                for method in paced(subject.methods.values())
            ]
            targets += known or [Target(name, unknown_method(), not_served, kind="unknown")]
        return Index(
            targets, {n for n, (source, _) in self.plugins.items() if source.is_discovered}
        )

    def remarks(self, name: str) -> Iterator[Remark]:
        settings = self.config.settings
        return review(
            name, self._subjects, others_may_appear=bool(settings.discovery or settings.pipelines)
        )

    def findings(self) -> Iterator[Finding]:
        """Of the file alone. A stale override must never keep a gateway from starting."""
        as_filed = replace(self, overrides={})
        for name in self.config.plugins:
            for remark in as_filed.remarks(name):
                yield self.config.plugin_finding(
                    name, *remark.place, message=remark.message, is_fault=remark.is_fault
                )

    @cached_property
    def _subjects(self) -> dict[str, Subject]:
        return {
            name: Subject(
                Policies(
                    self.overrides.get(name, Override()), source.config, self.config.settings.cordis
                ),
                _methods_of(pool),
            )
            for name, (source, pool) in self.plugins.items()
        }


def _methods_of(pool: Pool) -> Mapping[str, Method]:
    if len(pool.contracts) == 1:
        return pool.contracts[0].methods
    return {n: m for contract in reversed(pool.contracts) for n, m in contract.methods.items()}


async def not_served(call: Call) -> Reply:
    raise Failure("unavailable", "This configuration is not being served")
