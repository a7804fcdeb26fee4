"""The circuits that are open or half open, also those that stop only one caller."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.policies.breaker import State
from cordis_harness.telemetry import gauges
from cordis_harness.telemetry.gauges import Circuit
from cordis_harness.telemetry.payloads import may_hold_secret

PAGE = 50
_MAX_METHODS = 40
_USUAL_METHODS = 12  # closed ones only fill up to this
_MAX_EXAMPLES = 3


def summary(plugin: Plugin, now: float) -> dict[str, Any]:
    circuits = _tripped(plugin, now)
    states = {c.method: c.state for c in reversed(circuits)}  # the worst of each
    served = (target.method.name for target in plugin.targets if target.kind == "method")
    methods = sorted(served, key=lambda name: name not in states)
    methods = methods[: min(max(len(states), _USUAL_METHODS), _MAX_METHODS)]
    counts = Counter(circuit.state for circuit in circuits)
    return {
        "circuit": gauges.worst_state(circuits),
        "method_circuits": [
            {"method": name, "state": states.get(name, State.CLOSED)} for name in methods
        ],
        "tripped_count": {state: counts[state] for state in State},
        "tripped_keys": [circuit.key for circuit in circuits[:_MAX_EXAMPLES]],
    }


def view(plugins: Iterable[Plugin], now: float, search: str, page: int) -> dict[str, Any]:
    found = [
        (plugin.name, c)
        for plugin in plugins
        for c in _tripped(plugin, now)
        if search.casefold() in f"{plugin.name}/{c.method} {c.key} {c.caller or ''}".casefold()
    ]
    found.sort(key=lambda item: item[1].state is not State.OPEN)
    pages = max(-(-len(found) // PAGE), 1)
    page = min(page, pages - 1)
    rows = [{"plugin": name, **c._asdict()} for name, c in found[page * PAGE :][:PAGE]]
    return {"count": len(found), "page": page, "pages": pages, "circuits": rows}


def _tripped(plugin: Plugin, now: float) -> list[Circuit]:
    """The open ones first, and with no secret in a key."""
    circuits = [*gauges.tripped_circuits(plugin, now), *gauges.callers_circuits(plugin, now)]
    methods = {c.method for c in circuits if c.method}
    hidden = {m: plugin.breakers[m].template.text for m in methods if _has_secret_keys(plugin, m)}
    shown = (c._replace(key=hidden[c.method]) if c.method in hidden else c for c in circuits)
    return sorted(shown, key=lambda c: (c.state is not State.OPEN, c.method or "", c.key))


def _has_secret_keys(plugin: Plugin, method: str) -> bool:
    paths = plugin.breakers[method].template.paths
    variants = plugin.variants().get(method, [])
    return any(may_hold_secret(path, each.input.source) for path in paths for each in variants)
