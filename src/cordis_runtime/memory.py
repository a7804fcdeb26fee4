"""The memory budget: what requests in flight hold, in all, by caller and by plugin."""

import asyncio
import contextvars
from collections import deque
from types import TracebackType

from cordis_runtime.http import MAX_BODY_BYTES, HttpError

ALLOWANCE = 16 * 1024  # each request has this much of its own; the budget counts the rest
SMALL = 1024  # text that is shorter is never weighed
_OVERSIZE_FACTOR = 40  # the costliest JSON takes 36 times its length
CALLER_WEIGHT = 8  # a caller may hold eight times what is still free: most of it, but never all
_READING_WEIGHT = 0.5  # of one plugin's answers: the rest are better off waiting at the plugin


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
    """One request at a time may be `oversize`: it is then counted apart, against its own limit.

    That lets the largest body in, and lets one of several that wait on each other finish.
    """

    def __init__(self, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.max_body_bytes = max_body_bytes
        self.bytes = Quota(8 * MAX_BODY_BYTES)
        self.by_plugin: dict[str, int] = {}  # the input of calls that run or wait
        self._reading: dict[str, int] = {}
        self.oversize: Hold | None = None
        self._waiting: dict[tuple[str, str], deque[tuple[Hold, int, asyncio.Future[None]]]] = {}
        self._is_waking = False

    @property
    def held(self) -> int:
        return self.bytes.used + (self.oversize.size if self.oversize else 0)

    @property
    def max_oversize(self) -> int:
        return max_oversize(self.max_body_bytes, int(self.bytes.ceiling))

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
        return hold is self.oversize or held > quota.ceiling - quota.used

    def _fits(self, hold: "Hold", more: int, plugin: str | None = None) -> bool:
        quota = self.bytes
        return quota.has_room(quota.by_caller.get(hold.caller, 0), more, CALLER_WEIGHT) and (
            plugin is None or quota.has_room(self._reading.get(plugin, 0), more, _READING_WEIGHT)
        )

    def _grant(self, hold: "Hold", more: int, plugin: str | None = None) -> bool:
        """Whether the request may grow. An answer, which names its plugin, has been paid for with
        a call, so it may become oversize however small it is."""
        size = hold.size + more
        if size <= ALLOWANCE:
            return True
        if hold is self.oversize:
            return size <= self.max_oversize
        if self._fits(hold, more, plugin):
            return True
        is_worthy = plugin is not None or size > self.bytes.ceiling / 4
        if self.oversize or not is_worthy or size > self.max_oversize:
            return False
        self.bytes.add(hold.caller, -_counted(hold.size))
        self.oversize = hold
        self._wake_soon()
        return True

    def _book(self, hold: "Hold", amount: int) -> None:
        before = hold.size
        hold.size += amount
        if hold is not self.oversize:
            self.bytes.add(hold.caller, _counted(hold.size) - _counted(before))
        elif amount <= 0 and (hold.size <= ALLOWANCE or self._fits(hold, hold.size)):
            self.oversize = None
            self.bytes.add(hold.caller, _counted(hold.size))
        if amount <= 0:
            self._wake_soon()

    async def _wait(self, hold: "Hold", more: int, plugin: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault((hold.caller, plugin), deque()).append((hold, more, turn))
        try:
            await turn
        finally:
            self._wake_soon()  # the next in line

    def _wake_soon(self) -> None:
        if self._waiting and not self._is_waking:
            self._is_waking = True
            asyncio.get_running_loop().call_soon(self._wake)

    def _wake(self) -> None:
        """Wakes the first of each line if it may go on, and whoever waits for the oversize one."""
        self._is_waking = False
        for (caller, plugin), line in list(self._waiting.items()):
            while line and line[0][2].done():
                line.popleft()
            if not line:
                del self._waiting[caller, plugin]
            for place, (hold, more, turn) in enumerate(line):
                is_next = not place and hold.budget and self._grant(hold, more, plugin)
                if not turn.done() and (is_next or hold is self.oversize or not hold.budget):
                    turn.set_result(None)


class Hold:
    """What one request holds. It counts nothing once it is closed, or without a budget."""

    __slots__ = ("attributed", "budget", "caller", "gathered", "has_waited", "size")

    def __init__(self, budget: Budget | None) -> None:
        self.budget = budget
        self.caller = ""
        self.size = 0
        self.gathered = 0  # the part of `size` that is results of `for_each`
        self.attributed = 0  # the part that counts against plugins' shares too
        self.has_waited = False

    @property
    def root(self) -> "Hold":
        return self

    def take(self, amount: int) -> None:
        """Raises HttpError if there is no room."""
        root = self.root
        if (budget := root.budget) and amount > 0 and not budget._grant(root, amount):
            _refuse_if_beyond(budget, root.size + amount)
            raise HttpError(503, "the gateway has no memory to spare for this caller")
        self.add(amount)

    async def wait_for(self, amount: int, plugin: str) -> None:
        """Takes room for a plugin's answer. Raises HttpError if there can never be enough."""
        root = self.root
        while (budget := root.budget) and not budget._grant(root, amount, plugin):
            _refuse_if_beyond(budget, root.size + amount)
            root.has_waited = True
            await budget._wait(root, amount, plugin)
        self.add(amount)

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
        self.budget = None


class Part(Hold):
    """A `with` block within a request, such as a node's call. What it took is given back."""

    __slots__ = ("_root", "_token", "took")

    def __init__(self) -> None:
        super().__init__(None)
        self._root = current().root
        self.took = 0  # what it had at its end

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


_UNCOUNTED = Hold(None)
_current = contextvars.ContextVar("hold", default=_UNCOUNTED)
current = _current.get  # the hold of the request that this task works for
work_for = _current.set


def max_oversize(max_body_bytes: int, max_bytes_in_flight: int) -> int:
    return max(_OVERSIZE_FACTOR * max_body_bytes, max_bytes_in_flight)


def _tally(totals: dict[str, int], name: str, amount: int) -> None:
    if total := totals.pop(name, 0) + amount:
        totals[name] = total


def _counted(size: int) -> int:
    return size - ALLOWANCE if size > ALLOWANCE else 0


def _refuse_if_beyond(budget: Budget, size: int) -> None:
    if size > (most := budget.max_oversize):
        raise HttpError(413, f"one request may take at most {most / 2**20:.0f} MiB of memory")
