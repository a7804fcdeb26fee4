"""What a call to a target can lead to, through nodes and backups."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.config.policy import Fallback
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Target
from cordis_harness.pipelines.registry import bound_of
from cordis_harness.policies.fallback import find_backup, is_backup


class Reach(NamedTuple):
    is_whole: bool  # every contract is known
    has_approval: bool
    names: list[tuple[str, str]]  # each one's plugin and method
    retention_s: float  # the shortest `data_retention_policy`
    pipelines: dict[str, bytes]  # their files, by id


def reach_of(start: Target, index: Index) -> Reach:
    reached, seen = [start], {(start.plugin, start.method.name)}
    for target in reached:
        for other in _called_by(target, index):
            if (other.plugin, other.method.name) not in seen:
                seen.add((other.plugin, other.method.name))
                reached.append(other)
    contracts = (m for target in reached for m in (target.method, *target.intake.contracts))
    return Reach(
        all(target.kind != "unknown" and target.is_checked for target in reached),
        any(target.approval for target in reached),
        sorted(seen),
        min((m.retention_s for m in contracts if m.retention_s is not None), default=math.inf),
        {t.id: bound_of(t).pipeline.file.data for t in reached if t.kind == "pipeline"},
    )


def _called_by(target: Target, index: Index) -> Iterator[Target]:
    if isinstance(target, PluginTarget):
        yield from _backups(target.policy.fallback or (), target, index)
        return
    for node in bound_of(target).pipeline.nodes.values():
        with contextlib.suppress(Failure):
            yield (own := index.lookup(node.capability, GATEWAY))
            yield from _backups(node.settings.fallback_strategy, own, index)


def _backups(steps: Iterable[Fallback], own: Target, index: Index) -> Iterator[Target]:
    for step in filter(is_backup, steps):
        with contextlib.suppress(Failure):
            yield find_backup(index.lookup, step, own.plugin, own.method.name)
