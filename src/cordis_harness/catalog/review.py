"""Checks a plugin's policy against its real contracts and the other plugins."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cordis_harness.catalog.plugin import Policies
from cordis_harness.config.policy import FallbackStep, Policy
from cordis_harness.policies.fallback import is_backup, value_problem
from cordis_harness.policies.keyed_breaker import KeyTemplate
from cordis_protocol.contract import Method
from cordis_protocol.findings import Place
from cordis_protocol.names import did_you_mean


@dataclass(frozen=True)
class Subject:
    policies: Policies
    methods: Mapping[str, Method]  # empty while the contract is unknown


@dataclass(frozen=True)
class Remark:
    place: Place  # within the plugin's entry
    message: str
    is_fault: bool = True


def review(
    name: str, plugins: Mapping[str, Subject], *, others_may_appear: bool
) -> Iterator[Remark]:
    """`others_may_appear`: discovery or a pipeline could supply a backup that is not listed."""
    subject = plugins[name]
    policies = subject.policies
    for method_name in {**policies.config.methods, **policies.override.methods}:
        if subject.methods and method_name not in subject.methods:
            hint = did_you_mean(method_name, subject.methods)
            yield Remark(("methods", method_name), f"the plugin has no such method{hint}")
    for place, policy in _policies_by_place(policies):
        for index, step in enumerate(policy.fallback or ()):
            if is_backup(step):
                yield from _review_backup(
                    name, step, (*place, "fallback", index), plugins, others_may_appear
                )
    if loop := _backup_loop(name, plugins):
        yield Remark(("fallback",), f"backups form a loop: {' -> '.join(loop)}")
    for method in subject.methods.values():
        yield from _review_method(method, policies)


def _policies_by_place(policies: Policies) -> Iterator[tuple[Place, Policy]]:
    for tuning in (policies.config, policies.override):
        yield (), tuning
        yield from ((("methods", name), policy) for name, policy in tuning.methods.items())


def _review_backup(
    name: str,
    step: FallbackStep,
    place: Place,
    plugins: Mapping[str, Subject],
    others_may_appear: bool,
) -> Iterator[Remark]:
    backup = plugins.get(step.plugin or name)
    if backup is None:
        message = f"there is no plugin {step.plugin!r}{did_you_mean(step.plugin or '', plugins)}"
        yield Remark(place, message, is_fault=not others_may_appear)
    elif step.method and backup.methods and step.method not in backup.methods:
        yield Remark(
            place,
            f"the backup has no method {step.method!r}{did_you_mean(step.method, backup.methods)}",
        )


def _backup_loop(name: str, plugins: Mapping[str, Subject]) -> list[str] | None:
    """Over plugin-wide fallbacks. A loop through single methods is cut when a call meets it."""
    paths, seen = [[name]], set()
    while paths:
        path = paths.pop()
        for step in plugins[path[-1]].policies.of_plugin().fallback or ():
            if not isinstance(step, FallbackStep) or not step.plugin or step.plugin not in plugins:
                continue
            if step.plugin == name and (len(path) > 1 or not step.method):
                return [*path, name]
            if step.plugin not in seen and step.plugin != name:
                seen.add(step.plugin)
                paths.append([*path, step.plugin])
    return None


def _review_method(method: Method, policies: Policies) -> Iterator[Remark]:
    policy, own = policies.of_method(method), policies.set_for(method.name)

    def place(field: str) -> Place:
        return ("methods", method.name, field) if getattr(own, field) is not None else (field,)

    for index, step in enumerate(policy.fallback or ()):
        if problem := value_problem(step, method):
            yield Remark(
                (*place("fallback"), index),
                f"this value breaks the output schema of {method.name}: {problem}",
            )
    declared = method.input.normal.get("properties")
    key = policy.circuit_breaker and policy.circuit_breaker.key
    for path in KeyTemplate(key or "").paths:
        if declared and path[0] not in declared:
            hint = did_you_mean(path[0], declared)
            message = f"{method.name} has no param {path[0]!r}, so its calls share a breaker{hint}"
            yield Remark((*place("circuit_breaker"), "key"), message, is_fault=False)
    if not policy.idempotent:
        limited = f"{method.name} is not idempotent, so this applies only to calls that did not run"
        if policy.retry_count and (
            own.retry_count or policies.config.retry_count or method.spec.retry_count
        ):
            yield Remark(place("retry_count"), limited, is_fault=False)
        if policy.fallback:
            uses_cache = any(isinstance(s, FallbackStep) and s.cache for s in policy.fallback)
            yield Remark(
                place("fallback"),
                limited + (", and nothing is cached" if uses_cache else ""),
                is_fault=False,
            )
