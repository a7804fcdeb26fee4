"""A method's breakers: one for each key, and a wider one over them all."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.failure import Failure
from cordis_harness.policies.breaker import Breaker, BreakerRule, State
from cordis_protocol import json_codec
from cordis_protocol.contract import KEY_FIELD

MAX_KEYS = 10_000
KEYS_THAT_OPEN_THE_METHOD = 20
_MAX_KEY_PART = 128

Key = tuple[str, ...]


class KeyTemplate:
    """`weather.{city}`, or `{place.city}` for a nested param. A key is the tuple of values."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._pattern = KEY_FIELD.sub("%s", text.replace("%", "%%"))
        self.paths = [field.strip().split(".") for field in KEY_FIELD.findall(text)]

    def key(self, params: dict[str, Any]) -> Key:
        return tuple(_key_part(_dig(params, path)) for path in self.paths)

    def show(self, key: Key) -> str:
        return self._pattern % key


class _Table(OrderedDict[Key, Breaker]):
    """Past its bound it forgets the least recently used closed breaker, else the oldest."""

    def breaker(self, key: Key) -> Breaker:
        if key in self:
            self.move_to_end(key)
            return self[key]
        if len(self) >= MAX_KEYS:
            for _ in range(8):
                oldest = next(iter(self))
                if self[oldest].opened_at is None:
                    break
                self.move_to_end(oldest)
            self.popitem(last=False)
        return self.setdefault(key, Breaker())


class _Pass(msgspec.Struct):
    """How a call was let through. With no key, its breaker is the method's."""

    table: _Table
    key: Key
    probed: Breaker | None = None  # its own, if the call is that one's probe
    probes_whole: bool = False


class MethodBreakers:
    """Outlives reloads. With no key template, the method's own breaker is the only key's."""

    def __init__(self, on_change: Callable[[State], None]) -> None:
        self.rule = BreakerRule()
        self.template = KeyTemplate("")
        self.whole = Breaker()
        self._by_key = _Table()
        self._named_by_callers = _Table()  # apart, so that callers cannot evict shared keys
        self._by_user = _Table()
        self._failing_keys: set[Key] = set()
        self._on_change = on_change

    def configure(self, rule: BreakerRule, template: KeyTemplate) -> None:
        if template.paths != self.template.paths:
            self._by_key.clear()
        self.rule, self.template = rule, template

    @property
    def may_be_open(self) -> bool:
        """It goes through no keys, so it is quick."""
        has_keys = self._by_key or self._named_by_callers or self._by_user
        return self.whole.opened_at is not None or bool(has_keys)

    def not_closed(self, now: float) -> Iterator[tuple[str, State]]:
        """Shared keys that are open or half open. They hold callers' values: never a label."""
        if self.whole.opened_at is not None:
            yield self.template.text, self.whole.state(self.rule, now)
        for key, breaker in self._by_key.items():
            if breaker.opened_at is not None:
                yield self.template.show(key), breaker.state(self.rule, now)

    def private_not_closed(self, now: float) -> Iterator[tuple[str, str | None, State]]:
        """The same of those of one caller: its name, then the key that it named, or None."""
        for table in (self._named_by_callers, self._by_user):
            for key, breaker in table.items():
                if breaker.opened_at is not None:
                    named = None if table is self._by_user else key[1]
                    yield key[0], named, breaker.state(self.rule, now)

    def wrap(
        self, inner: Service, clock: Clock, per_user: Callable[[], bool] | None = None
    ) -> Service:
        """While `per_user` holds, each principal has breakers of its own."""
        whole, rule, template, by_user = self.whole, self.rule, self.template, self._by_user
        keyed = bool(template.paths)
        is_plain = not (keyed or rule.threshold < 1)

        def pass_for(call: Call) -> _Pass:
            key: Key = ()
            table = self._by_key
            if keyed:
                key = template.key(call.request.params)
                call.breaker_key = template.show(key)  # for the plugin to see
            elif (named := call.request.breaker_key) is not None:
                key, call.breaker_key = (call.caller.name, _key_part(named)), named
                table = self._named_by_callers
            if per_user and per_user():
                key = (call.caller.name, _key_part(repr(call.request.principal.identity)), *key)
                table = by_user
            return _Pass(table, key)

        def admit(call: Call) -> _Pass:
            passed = pass_for(call)
            own = passed.table.get(passed.key)
            if whole.opened_at is not None or (own and own.opened_at is not None):
                _refuse_if_open(rule, clock(), whole, own)
                passed.probes_whole = whole.admit()
                passed.probed = own if own and own.admit() else None
                call.retry_count = 0  # exactly one probe
            return passed

        async def guarded(call: Call) -> Reply:
            # While nothing fails, a call need not even find out which breaker is its own.
            is_calm = is_plain and whole.opened_at is None and not by_user
            passed = None if is_calm and call.request.breaker_key is None else admit(call)
            failed = None
            try:
                reply = await inner(call)
                failed = False
                return reply
            except Failure as failure:
                failed = True if failure.counts else None
                raise
            finally:
                if passed or failed or whole.streak or by_user:
                    self._settle(passed or pass_for(call), clock(), failed)

        return guarded

    def _settle(self, passed: _Pass, now: float, failed: bool | None) -> None:
        table, key, probes_whole = passed.table, passed.key, passed.probes_whole
        counts = failed or self.rule.threshold < 1
        if not key:
            if counts or probes_whole or self.whole.streak:
                self._record(self.whole, now, failed, probes_whole)
            return
        if own := passed.probed or (table.breaker(key) if counts else table.get(key)):
            self._record(own, now, failed, passed.probed is not None)
        if table is self._by_key:
            self._record_across_keys(key, now, failed, probes_whole)
        elif probes_whole:  # a caller's own key may close it, but never prolong it
            self._record(self.whole, now, None if failed else failed, is_probe=True)

    def _record(self, breaker: Breaker, now: float, failed: bool | None, is_probe: bool) -> None:
        was_closed = breaker.opened_at is None
        breaker.record(self.rule, now, failed, is_probe)
        if was_closed != (breaker.opened_at is None):
            self._on_change(State.OPEN if was_closed else State.CLOSED)

    def _record_across_keys(
        self, key: Key, now: float, failed: bool | None, is_probe: bool
    ) -> None:
        if is_probe:
            self._record(self.whole, now, failed, is_probe)
        elif failed is False:
            self._failing_keys.clear()
        elif failed and self.whole.opened_at is None:
            self._failing_keys.add(key)
            if len(self._failing_keys) >= KEYS_THAT_OPEN_THE_METHOD:
                self._failing_keys.clear()
                self.whole.open(now)
                self._on_change(State.OPEN)


def _refuse_if_open(rule: BreakerRule, now: float, *breakers: Breaker | None) -> None:
    for breaker in breakers:
        if breaker and breaker.refuses(rule, now):
            message = "The circuit is open after repeated failures"
            raise Failure("circuit_open", message, retry_after_s=breaker.wait_s(rule, now))


def _dig(value: Any, path: list[str]) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _key_part(value: Any) -> str:
    text = value if isinstance(value, str) else json_codec.encode_sorted(value).decode()
    if len(text) <= _MAX_KEY_PART:
        return text
    return f"{text[:64]}…{json_codec.digest(text)[:32]}"
