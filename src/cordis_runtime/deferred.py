"""Delays work that only a slow call needs, so that a quick one never pays for it."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

DELAY_S = 0.05
_SWEEP_S = DELAY_S / 2


class Deferred(Generic[K, V]):
    """Calls `action(key, value)` within DELAY_S of `add`, unless the key has left `pending`.

    A key is acted on by the second sweep that finds it, as the first also finds quick calls.
    """

    def __init__(self, action: Callable[[K, V], None]) -> None:
        self.pending: dict[K, V] = {}
        self._action = action
        self._found: list[K] = []  # by the last sweep
        self._is_due = False

    def add(self, key: K, value: V) -> None:
        self.pending[key] = value
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        slow, self._found = self._found, [*self.pending]
        self._is_due = bool(self._found)
        if self._is_due:
            asyncio.get_running_loop().call_later(_SWEEP_S, self._sweep)
        for key in slow:
            if key in self.pending:
                self._action(key, self.pending.pop(key))
