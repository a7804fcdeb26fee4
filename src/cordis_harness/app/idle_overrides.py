"""Finds overrides that could have no effect.

A file may name what is yet to come. A PATCH takes effect at once, in place of what works.
"""

from collections.abc import Iterator

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.plugin import Policies
from cordis_harness.catalog.review import HOW_TO_REPEAT, Remark
from cordis_harness.config.policy import Fallback, FallbackStep, Policy
from cordis_harness.core.failure import Failure
from cordis_harness.policies.fallback import find_backup, is_backup
from cordis_protocol.contract import Method
from cordis_protocol.findings import Place


def idle_overrides(plugin: str, policies: Policies, index: Index) -> Iterator[Remark]:
    methods = [target.method for target in index.of_plugin(plugin) if target.kind == "method"]
    scopes: list[tuple[Place, Policy, list[Method]]] = [((), policies.override, methods)]
    for name, own in policies.override.methods.items():
        scopes.append((("methods", name), own, [m for m in methods if m.name == name]))
        if own.max_queue is not None and not policies.set_for(name).max_concurrency:
            message = "a method has a queue of its own only if it has its own `max_concurrency`"
            yield Remark(("methods", name, "max_queue"), message)
    for place, own, served in scopes:
        for number, step in enumerate(own.fallback or ()):
            if reason := _why_idle(step, plugin, served, policies, index):
                yield Remark((*place, "fallback", number), reason)


def _why_idle(
    step: Fallback, plugin: str, methods: list[Method], policies: Policies, index: Index
) -> str | None:
    """None if the step can answer for one of the methods, which are none with no contract."""
    if isinstance(step, FallbackStep) and step.cache:
        if methods and not any(policies.of_method(method).idempotent for method in methods):
            return f"only an idempotent method is cached; {HOW_TO_REPEAT}"
        return None
    if not is_backup(step) or (not methods and index.has_plugin(step.plugin or plugin)):
        return None
    names: list[str | None] = [method.name for method in methods]
    for name in names or [None]:
        try:
            find_backup(index.lookup, step, plugin, name)
            return None
        except Failure as failure:
            reason = "; ".join(filter(None, (failure.message, failure.data.get("suggestion"))))
    return reason
