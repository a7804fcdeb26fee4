"""The memory budget: what requests in flight hold, in all, by caller and by plugin."""

import asyncio
import contextvars
from collections import deque
from types import TracebackType
from typing import Any

import msgspec

from cordis_runtime.http import MAX_BODY_BYTES, HttpError
from cordis_runtime.turns import Turns

ALLOWANCE = 16 * 1024  # each request has this much of its own; the budget counts the rest
SMALL = 1024  # text that is shorter is never weighed
_OVERSIZE_FACTOR = 40  # the costliest JSON takes 36 times its length
CALLER_WEIGHT = 8  # a caller may hold eight times what is still free: most of it, but never all
_WAITING_WEIGHT = 3  # what can wait stops sooner, to leave its caller room for what cannot
_MAX_SMALL_OVERSIZE = 8
_READING_WEIGHT = 0.5  # of one plugin's answers: the rest are better off waiting at the plugin

_Turn = tuple["Hold", int, asyncio.Future[None]]  # who waits, and for how many bytes


class Quota:
    """An amount that is shared out: the more is in use, the smaller each share."""

    __slots__ = ("by_caller", "calm", "ceiling", "used")

    def __init__(self, ceiling: float) -> None:
        self.used = 0
        self.by_caller: dict[str, int] = {}
        self.resize(ceiling)

    def resize(self, ceiling: float) -> None:
        self.ceiling = ceiling
        self.calm = ceiling / 2  # below this, everyone is within their share

    def has_room(self, held: int, more: int, weight: float, part: float = 1) -> bool:
        """Whether one who has `held` may have `more`, of only that `part` of the ceiling."""
        return held + more < weight * (self.ceiling * part - self.used - more)

    def add(self, caller: str, amount: int) -> None:
        self.used += amount
        _tally(self.by_caller, caller, amount)


class Budget:
    """One request of a caller may be `oversize`: those are counted apart, against their own limit.

    That lets the largest body in, and lets one of several that wait on each other finish.
    """

    def __init__(self, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.max_body_bytes = max_body_bytes
        self.bytes = Quota(8 * MAX_BODY_BYTES)
        self.by_plugin: dict[str, int] = {}  # the input of calls that run or wait
        self._reading: dict[str, int] = {}
        self.oversize: dict[str, Hold] = {}  # by caller
        self._waiting: dict[tuple[str, str | None], deque[_Turn]] = {}
        self._is_waking = False
        self.turns = Turns()  # the same callers share the event loop

    @property
    def held(self) -> int:
        return self.bytes.used + self._held_oversize

    @property
    def max_oversize(self) -> int:
        return max_oversize(self.max_body_bytes, int(self.bytes.ceiling))

    @property
    def _held_oversize(self) -> int:
        return sum(hold.size for hold in self.oversize.values())

    def attribute(self, plugin: str, amount: int) -> None:
        """Counts bytes that a request already holds against a plugin's share too."""
        _tally(self.by_plugin, plugin, amount)

    def note_reading(self, plugin: str, amount: int) -> None:
        """The same, for the answers that are being read from it."""
        _tally(self._reading, plugin, amount)
        if amount < 0:
            self._wake_soon()

    def has_waiting(self, caller: str, plugin: str) -> bool:
        return (caller, plugin) in self._waiting

    def is_pressed_by(self, hold: "Hold") -> bool:
        """Whether its caller has more than is left for all the others."""
        quota = self.bytes
        held = quota.by_caller.get(hold.caller, 0)
        return hold.is_oversize or held > quota.ceiling - quota.used

    def _fits(self, hold: "Hold", more: int, weight: float, plugin: str | None = None) -> bool:
        quota = self.bytes
        return quota.has_room(quota.by_caller.get(hold.caller, 0), more, weight) and (
            plugin is None or quota.has_room(self._reading.get(plugin, 0), more, _READING_WEIGHT)
        )

    def _grant(
        self, hold: "Hold", more: int, *, can_wait: bool = False, plugin: str | None = None
    ) -> bool:
        """Whether the request may grow. One that can wait has been paid for with a call, so it
        may become oversize however small it is."""
        size = hold.size + more
        if size <= ALLOWANCE:
            return True
        if hold.is_oversize:
            return self._held_oversize + more <= self.max_oversize
        if self._fits(hold, more, _WAITING_WEIGHT if can_wait else CALLER_WEIGHT, plugin):
            return True
        is_worthy = size > self.bytes.ceiling / 4 or (
            can_wait and len(self.oversize) < _MAX_SMALL_OVERSIZE
        )
        if hold.caller in self.oversize or not is_worthy:
            return False
        if self._held_oversize + size > self.max_oversize:
            return False
        self.bytes.add(hold.caller, -_counted(hold.size))
        self.oversize[hold.caller], hold.is_oversize = hold, True
        self._wake_soon()
        return True

    def _book(self, hold: "Hold", amount: int) -> None:
        before = hold.size
        hold.size += amount
        if not hold.is_oversize:
            self.bytes.add(hold.caller, _counted(hold.size) - _counted(before))
        elif amount <= 0 and (
            hold.size <= ALLOWANCE or self._fits(hold, hold.size, _WAITING_WEIGHT)
        ):
            hold.is_oversize = False
            del self.oversize[hold.caller]
            self.bytes.add(hold.caller, _counted(hold.size))
        if amount <= 0:
            self._wake_soon()

    async def _wait(self, hold: "Hold", more: int, plugin: str | None) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault((hold.caller, plugin), deque()).append((hold, more, turn))
        hold.turns = (*hold.turns, turn)
        try:
            await turn
        finally:
            hold.turns = tuple(other for other in hold.turns if other is not turn)
            self._wake_soon()  # the next in line

    def _wake_soon(self) -> None:
        if self._waiting and not self._is_waking:
            self._is_waking = True
            asyncio.get_running_loop().call_soon(self._wake)

    def _wake(self) -> None:
        """Wakes the first of each line if it may go on, and all that oversize requests wait for."""
        self._is_waking = False
        for (caller, plugin), line in list(self._waiting.items()):
            while line and line[0][2].done():
                line.popleft()
            if not line:
                del self._waiting[caller, plugin]
                continue
            hold, more, turn = line[0]
            if self._grant(hold, more, can_wait=True, plugin=plugin):
                turn.set_result(None)
        for hold in self.oversize.values():
            hold.stop_waiting()


class Hold(msgspec.Struct, eq=False):
    """What one request holds. It counts nothing once it is closed, or without a budget."""

    budget: Budget | None = None
    caller: str = ""
    size: int = 0
    gathered: int = 0  # the part of `size` that is results of `for_each`
    attributed: int = 0  # the part that counts against plugins' shares too
    has_begun: bool = False  # a node of its pipeline has been let in
    has_waited: bool = False
    is_oversize: bool = False
    turns: tuple[asyncio.Future[None], ...] = ()  # its waits for room

    @property
    def root(self) -> "Hold":
        return self

    def take(self, amount: int) -> None:
        """Raises HttpError if there is no room."""
        if self.budget and amount > 0 and self.size + amount <= ALLOWANCE:
            self.size += amount  # the budget counts none of it
            return
        root = self.root
        if (budget := root.budget) and amount > 0 and not budget._grant(root, amount):
            _refuse_if_beyond(budget, root.size + amount)
            raise _no_room()
        self.add(amount)

    async def wait_for(self, amount: int, plugin: str | None = None) -> None:
        """Takes room once there is some, for an answer of `plugin` if that is given.

        Raises HttpError if waiting cannot help.
        """
        root = self.root
        while (budget := root.budget) and amount > 0:
            if budget._grant(root, amount, can_wait=True, plugin=plugin):
                break
            _refuse_if_beyond(budget, root.size + amount)
            if root.is_oversize:  # two of those could wait on each other for ever
                raise _no_room()
            root.has_waited = True
            await budget._wait(root, amount, plugin)
        self.add(amount)

    def stop_waiting(self) -> None:
        for turn in self.turns:
            if not turn.done():
                turn.set_result(None)

    def add(self, amount: int) -> None:
        """Counts bytes whether or not there is room, or gives them back."""
        if self.budget:
            self.budget._book(self, amount)

    def gather(self, amount: int) -> None:
        """Marks bytes as results of `for_each`. Raises HttpError past half of the budget."""
        self.gathered += amount
        if self.budget and amount > 0 and self.gathered > (most := self.budget.bytes.ceiling / 2):
            raise HttpError(413, f"the results of `for_each` take more than {most / 2**20:g} MiB")

    def close(self) -> None:
        if self.size or self.has_waited:
            self.add(-self.size)
            self.stop_waiting()
        self.budget = None


_UNCOUNTED = Hold(None)
_current = contextvars.ContextVar("hold", default=_UNCOUNTED)
current = _current.get  # the hold of the request that this task works for
work_for = _current.set


class Part(Hold):
    """A `with` block within a request, such as a node's call. What it took is given back."""

    took: int = 0  # what it had at its end
    _root: Hold = msgspec.field(default_factory=lambda: current().root)
    _token: Any = None

    @property
    def root(self) -> Hold:
        return self._root

    def __enter__(self) -> "Part":
        self._token = _current.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        _current.reset(self._token)
        self.took = self.size
        self.close()

    def add(self, amount: int) -> None:
        self.size += amount
        self._root.add(amount)

    def gather(self, amount: int) -> None:
        self.gathered += amount
        self._root.gather(amount)

    def close(self) -> None:
        if self.size or self.gathered:
            self.add(-self.size)
            self.gather(-self.gathered)
        self._root = _UNCOUNTED


class Carried(Hold):
    """What a task holds that outlasts its request, and that later requests go on with.

    It is part of the request that it works for, and between two it is a request of its own.
    """

    _holder: Hold = msgspec.field(default_factory=current)
    _is_parked: bool = False

    @property
    def root(self) -> Hold:
        return self._holder.root

    def add(self, amount: int) -> None:
        self.size += amount
        self._holder.add(amount)

    def adopt(self) -> None:
        """All that the request holds is the task's too, such as its input."""
        self.size = self._holder.size

    def park(self) -> None:
        """Leaves its request. Raises HttpError if there is no room."""
        own = Hold(self.root.budget, self.root.caller)
        self._holder.add(-self.size)
        self._holder, self._is_parked = own, True
        own.take(self.size)

    def resume(self) -> None:
        """Joins the current request."""
        if self._is_parked:
            self.close()
            self._holder = current()
            self._holder.add(self.size)

    def close(self) -> None:
        if self._is_parked:  # else its request gives it back
            self._holder.close()
        self._is_parked = False


def max_oversize(max_body_bytes: int, max_bytes_in_flight: int) -> int:
    return max(_OVERSIZE_FACTOR * max_body_bytes, max_bytes_in_flight)


def _tally(totals: dict[str, int], name: str, amount: int) -> None:
    if total := totals.get(name, 0) + amount:
        totals[name] = total
    else:
        totals.pop(name, None)


def _counted(size: int) -> int:
    return size - ALLOWANCE if size > ALLOWANCE else 0


def _no_room() -> HttpError:
    return HttpError(503, "the gateway has no memory to spare for this caller")


def _refuse_if_beyond(budget: Budget, size: int) -> None:
    if size > (most := budget.max_oversize):
        raise HttpError(413, f"one request may take at most {most / 2**20:.0f} MiB of memory")
