"""Builds a method's stack of layers at its first call, and keeps only so many built."""

import weakref
from collections import deque
from collections.abc import Callable

from cordis_harness.catalog.targets import PluginTarget, unbuilt
from cordis_harness.core.target import Target

MAX_BUILT = 2048  # each is about a hundred objects, which the garbage collector must visit


class Stacks:
    """No state lives in a stack, so the oldest can be dropped, and built again if it is called."""

    def __init__(self, stacked: Callable[[Target], Target]) -> None:
        self._stacked = stacked
        self._built: deque[weakref.ref[Target]] = deque()

    def build(self, target: Target) -> None:
        assert isinstance(target, PluginTarget)
        target.service = self._stacked(target.generation.complete(target)).service
        self._built.append(weakref.ref(target))
        if len(self._built) > MAX_BUILT and (oldest := self._built.popleft()()):
            oldest.service = unbuilt
