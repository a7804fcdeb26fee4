"""Delays work that only a slow call needs, so that a quick one never pays for it."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

DELAY_S = 0.05


class Deferred(Generic[K, V]):
    """Calls `action(key, value)` within DELAY_S of `add`, unless the key has left `pending`."""

    def __init__(self, action: Callable[[K, V], None]) -> None:
        self.pending: dict[K, V] = {}
        self._action = action
        self._is_due = False

    def add(self, key: K, value: V) -> None:
        self.pending[key] = value
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(DELAY_S, self._act)

    def _act(self) -> None:
        self._is_due = False
        while self.pending:
            self._action(*self.pending.popitem())
