"""Attributes that are made when first read, and of which only so many are kept."""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shelf:
    """Past either limit, the oldest attribute is taken from its object, to be made again if needed.

    Nothing notes a read, so one that is kept costs what a plain attribute does.
    """

    def __init__(self, max_count: int, max_size: int) -> None:
        self.max_count, self.max_size = max_count, max_size
        self._entries: deque[tuple[weakref.ref[Any], str, int]] = deque()
        self._size = 0
        self._lock = threading.Lock()  # listings are made in threads
        self._gone: list[object] = []  # owners that have died; a callback cannot take the lock
        self._note_gone = self._gone.append

    def put(self, owner: object, name: str, value: object, size: int) -> None:
        with self._lock:
            if self._gone and self._lacks_room(size):  # those must not push out what is in use
                self._gone.clear()
                self._entries = deque(entry for entry in self._entries if entry[0]() is not None)
                self._size = sum(entry[2] for entry in self._entries)
            while self._entries and self._lacks_room(size):
                reference, its_name, freed = self._entries.popleft()
                self._size -= freed
                if oldest := reference():
                    with contextlib.suppress(AttributeError):  # two threads may both have made it
                        delattr(oldest, its_name)
            setattr(owner, name, value)  # `vars` would make a dict, for the collector to visit
            self._entries.append((weakref.ref(owner, self._note_gone), name, size))
            self._size += size

    def _lacks_room(self, size: int) -> bool:
        return len(self._entries) >= self.max_count or self._size + size > self.max_size

    def keeps(self, size: Callable[[Any, Any], int]) -> Callable[[Callable[[Any], T]], "Kept[T]"]:
        """A decorator, like `cached_property`. `size` is given the object and the value."""
        return lambda make: Kept(make, self, size)


class Kept(Generic[T]):
    def __init__(
        self, make: Callable[[Any], T], shelf: Shelf, size: Callable[[Any, Any], int]
    ) -> None:
        self._make, self._shelf, self._size = make, shelf, size
        self.__doc__ = make.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value = self._make(owner)
        self._shelf.put(owner, self._make.__name__, value, self._size(owner, value))
        return value
