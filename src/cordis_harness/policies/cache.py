"""Last good results, bounded in bytes and dropped on time."""

from collections import OrderedDict

MAX_BYTES = 64 * 1024 * 1024
_ENTRY_OVERHEAD = 300


class ResultCache:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, tuple[bytes, float, float]] = OrderedDict()

    def put(self, key: str, data: bytes, now: float, keep_s: float) -> None:
        self._drop(key)
        if len(data) <= self._max_bytes // 8:  # one result must not push out all the others
            self._entries[key] = (data, now, now + keep_s)
            self.size += len(data) + _ENTRY_OVERHEAD
        while self.size > self._max_bytes:
            self._drop(next(iter(self._entries)))

    def get(self, key: str, now: float) -> tuple[bytes, float] | None:
        """The data and its age."""
        entry = self._entries.get(key)
        return (entry[0], now - entry[1]) if entry and now < entry[2] else None

    def drop_expired(self, now: float) -> None:
        for key in [key for key, entry in self._entries.items() if now >= entry[2]]:
            self._drop(key)

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= len(entry[0]) + _ENTRY_OVERHEAD
