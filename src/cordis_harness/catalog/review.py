"""Checks a plugin's policy against its real contracts and the other plugins."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cordis_harness.catalog import curation
from cordis_harness.catalog.plugin import Policies
from cordis_harness.catalog.tool_names import tool_name
from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.policy import FallbackStep, Policy
from cordis_harness.policies.fallback import is_backup, value_problem
from cordis_harness.policies.keyed_breaker import KeyTemplate
from cordis_protocol.contract import Method
from cordis_protocol.findings import Place
from cordis_protocol.names import did_you_mean
from cordis_protocol.pacing import paced

HOW_TO_REPEAT = "if it is safe to repeat, set `idempotent: true` in its contract or under `methods`"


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
    remarkable = _remarkable(subject)
    for method in paced(remarkable):
        yield from _review_method(method, policies)
    yield from _review_writes(remarkable, policies)
    yield from _review_curation(name, plugins)


def _remarkable(subject: Subject) -> list[Method]:
    """Those with a fallback, a breaker's key or retries that someone asked for. Most have none."""
    policies = subject.policies
    whole, named = policies.of_plugin(), {*policies.config.methods, *policies.override.methods}
    asks_for_retries = policies.override.retry_count or policies.config.retry_count
    if whole.fallback or asks_for_retries or (whole.circuit_breaker and whole.circuit_breaker.key):
        return list(subject.methods.values())
    return [
        method
        for name, method in subject.methods.items()
        if name in named or method.spec.retry_count or method.spec.circuit_breaker
    ]


def _review_curation(name: str, plugins: Mapping[str, Subject]) -> Iterator[Remark]:
    subject, renamed = plugins[name], {}
    for method, own in _method_settings(subject).items():
        for place, message in curation.faults(own, subject.methods.get(method)):
            yield Remark(("methods", method, *place), message)
        if own.tool_name:
            renamed[method] = own.tool_name
    holders: dict[str, list[str]] = {wanted: [] for wanted in renamed.values()}
    for plugin, other in plugins.items() if renamed else ():
        settings = _method_settings(other)
        for method in paced(other.methods or settings):
            chosen = settings[method].tool_name if method in settings else None
            if (held := chosen or tool_name(plugin, method)) in holders:
                holders[held].append(f"{plugin}/{method}")
    for method, wanted in renamed.items():
        if rivals := [one for one in holders.get(wanted, ()) if one != f"{name}/{method}"]:
            message = f"{wanted!r} is also the tool name of {rivals[0]}"
            yield Remark(("methods", method, "tool_name"), message)


def _method_settings(subject: Subject) -> dict[str, MethodSettings]:
    entries = subject.policies.config.methods.items()
    return {name: own for name, own in entries if isinstance(own, MethodSettings)}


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
    for index, step in enumerate(policy.fallback or ()):
        if problem := value_problem(step, method):
            yield Remark(
                (*_place(method.name, own, "fallback"), index),
                f"this value breaks the output schema of {method.name}: {problem}",
            )
    key = policy.circuit_breaker and policy.circuit_breaker.key
    for path in KeyTemplate(key).paths if key else ():
        declared = method.input.normal.get("properties")  # only here, as this compiles the schema
        if declared and path[0] not in declared:
            hint = did_you_mean(path[0], declared)
            message = f"{method.name} has no param {path[0]!r}, so its calls share a breaker{hint}"
            place = _place(method.name, own, "circuit_breaker")
            yield Remark((*place, "key"), message, is_fault=False)


def _review_writes(methods: list[Method], policies: Policies) -> Iterator[Remark]:
    """One remark for each setting, however many methods it reaches."""
    limited: dict[tuple[Place, str], list[str]] = {}
    for method in paced(methods):
        policy, own = policies.of_method(method), policies.set_for(name := method.name)
        asking = (own, policies.override, policies.config, method.spec)
        effects = {}
        if policy.retry_count and any(source.retry_count for source in asking):
            effects["retry_count"] = "only calls that did not run are retried"
        if policy.fallback:
            effects["fallback"] = "this applies only to calls that did not run"
            if any(isinstance(step, FallbackStep) and step.cache for step in policy.fallback):
                effects["fallback"] += ", and nothing is cached"
        for field, effect in () if policy.idempotent else effects.items():
            limited.setdefault((_place(name, own, field), effect), []).append(name)
    for (place, effect), names in limited.items():
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        message = f"{listed} {'are' if names[1:] else 'is'} not idempotent, so {effect}"
        yield Remark(place, f"{message}; {HOW_TO_REPEAT}", is_fault=False)


def _place(method: str, own: Policy, field: str) -> Place:
    return ("methods", method, field) if getattr(own, field) is not None else (field,)
