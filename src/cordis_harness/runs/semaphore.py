"""A semaphore for threads that lets the lowest rank in first."""

import contextlib
import heapq
import itertools
import threading
from collections.abc import Iterator


class PrioritySemaphore:
    def __init__(self, at_once: int) -> None:
        self._free = at_once
        self._lock = threading.Lock()
        self._arrivals = itertools.count()
        self._waiting: list[tuple[str, int, threading.Event]] = []

    def acquire(self, rank: str) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn = threading.Event()
            heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        turn.wait()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                heapq.heappop(self._waiting)[2].set()
            else:
                self._free += 1

    @contextlib.contextmanager
    def taken(self, rank: str = "") -> Iterator[None]:
        self.acquire(rank)
        try:
            yield
        finally:
            self.release()
