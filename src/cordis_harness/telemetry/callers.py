"""Recent calls by caller and target. Callers' names come from tokens too: never a metric label."""

from cordis_harness.core.events import Refused
from cordis_harness.telemetry.tally import COARSE_STEP_S, COLUMNS, Timeline

MAX_PAIRS = 500
# No plugin's name has brackets.
REFUSED = "(refused)"
OTHER_TOOLS = "(other tools)"
OTHER_CALLERS = "(other callers)"
STRANGERS = "(not let in)"

Key = tuple[str, str, str]  # the caller, the plugin and the method


class Callers:
    """Past its bound it counts a caller's further tools together, and then further callers."""

    def __init__(self) -> None:
        self.timelines: dict[Key, Timeline] = {}
        self._swept_at = 0.0

    def timeline(self, key: Key, now: float) -> Timeline:
        if key not in self.timelines and len(self.timelines) >= MAX_PAIRS:
            self._forget_idle(now)
            key = self._within_bounds(key)
        return self.timelines.get(key) or self.timelines.setdefault(key, Timeline())

    def add_refusal(self, refusal: Refused, now: float) -> None:
        name = refusal.caller.name if refusal.caller else STRANGERS
        self.timeline((name, REFUSED, REFUSED), now).add(now, 0, 0, None)

    def _within_bounds(self, key: Key) -> Key:
        if len(self.timelines) < MAX_PAIRS:
            return key
        tools = REFUSED if key[1] == REFUSED else OTHER_TOOLS
        has_room = (key[0], tools, tools) in self.timelines or len(self.timelines) < 2 * MAX_PAIRS
        return (key[0] if has_room else OTHER_CALLERS, tools, tools)

    def _forget_idle(self, now: float) -> None:
        if now - self._swept_at >= COARSE_STEP_S:
            self._swept_at, since = now, now - COLUMNS * COARSE_STEP_S
            self.timelines = {k: t for k, t in self.timelines.items() if t.open_until > since}
