"""What a run has done so far, by step, so that it can go on without doing any of it again."""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec

from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.events import Events, RunAction
from cordis_harness.core.failure import Delivery, Failure, StoredFailure
from cordis_harness.core.step import ENDED
from cordis_harness.core.target import Target
from cordis_harness.expressions.paths import current_time
from cordis_harness.runs.record import Entry, Path, PendingCall, new_id
from cordis_harness.runs.storage import Checkpoints

_BACKUP = ">"  # starts no node's id
_WRITE = "write"  # true once it may have been sent; then false if it was not, or its failure
_NOW = "now"
_USED = "used_s"
_MAX_FLUSH_S = 60  # DBOS waits for a lost database without end
_MAX_INTENT_S = 5  # a write waits in one of its plugin's slots

UNREADABLE: Entry = ((), _WRITE, True)  # stands for lost checkpoints: anything may have been sent

_INTERRUPTED = "The gateway stopped while this write was in flight, so it was not sent again"


class Journal:
    """Only in memory until it has `checkpoints`. `accept` is awaited once the input passes."""

    def __init__(self, run_id: str | None, events: Events, earlier: Iterable[Entry] = ()) -> None:
        self._run_id = run_id
        self.checkpoints: Checkpoints | None = None
        self.accept: Callable[[], Awaitable[None]] | None = None
        self.turn: Callable[[], Awaitable[None]] | None = None  # see `Pace`
        self.held_s = 0.0  # for how long any of its calls has waited for a turn
        self._held_until = 0.0
        self.pending: list[PendingCall] = []
        self.is_pausing = False  # it is to send no further call
        self.started = time.monotonic()  # as if it had never waited
        self._events = events
        self._notes: defaultdict[Path, dict[str, Any]] = defaultdict(dict)
        self._children: defaultdict[Path, set[str]] = defaultdict(set)
        self._earlier: dict[tuple[Path, str], Any] = {}
        self._stood_in_for: set[Path] = set()  # those with a backup that may have written
        if earlier:
            self._restore(earlier)

    def _restore(self, earlier: Iterable[Entry]) -> None:
        for path, what, value in earlier:
            self._keep(tuple(path), what, value)
        self._earlier = {(path, what): value for path, what, value in self.entries}
        self._stood_in_for = {
            path[:depth]
            for path, notes in self._notes.items()
            for depth, name in enumerate(path)
            if name.startswith(_BACKUP) and _may_have_written(notes.get(_WRITE))
        }

    @property
    def run_id(self) -> str:
        """A new run gets one when it is needed, as most calls that could be stored never are."""
        self._run_id = self._run_id or new_id()
        return self._run_id

    @property
    def root(self) -> "JournalStep":
        return JournalStep(self, ())

    @property
    def entries(self) -> list[Entry]:
        return [(path, *note) for path, notes in self._notes.items() for note in notes.items()]

    @property
    def used_s(self) -> float:
        """How long it had run at its last checkpoint."""
        return float(self._notes[()].get(_USED, 0))

    @property
    def has_written(self) -> bool:
        return any(_may_have_written(notes.get(_WRITE)) for notes in self._notes.values())

    async def begin_storing(self, checkpoints: Checkpoints) -> None:
        """For a run that is under way. All so far is one checkpoint, over `UNREADABLE`."""
        self._notes[()].setdefault(_WRITE, False)
        self.note_time()
        self.checkpoints = checkpoints
        for entry in self.entries:
            checkpoints.add(entry)
        await checkpoints.flush()

    async def take_turn(self) -> None:
        if self.turn and self.checkpoints and not self.is_pausing:
            began = time.monotonic()
            await self.turn()
            now = time.monotonic()
            held_s, self._held_until = now - max(began, self._held_until), now
            self.held_s += held_s
            self.started += held_s

    def note_time(self) -> None:
        self.root.note(_USED, time.monotonic() - self.started)

    def _keep(self, path: Path, what: str, value: Any) -> None:
        if path not in self._notes:
            for depth, name in enumerate(path):
                self._children[path[:depth]].add(name)
        self._notes[path][what] = value
        if what == ENDED and self._forget_within(path):
            self._notes[path][_WRITE] = True

    def _forget_within(self, path: Path) -> bool:
        """Whether any of those steps may have written.

        The memory budget no longer counts their results, such as a nested pipeline's nodes'.
        """
        has_written = False
        for name in self._children.pop(path, ()):
            child = (*path, name)
            has_written |= _may_have_written(self._notes.pop(child, {}).get(_WRITE))
            has_written |= self._forget_within(child)
        return has_written


class JournalStep:
    """See `core.step.Step`."""

    __slots__ = ("_held_s", "journal", "path")

    def __init__(self, journal: Journal, path: Path) -> None:
        self.journal, self.path = journal, path
        self._held_s = journal.held_s  # what its call's deadline already allows for

    @property
    def idempotency_key(self) -> str | None:
        if self.journal.checkpoints is None:
            return None
        return hashlib.sha256(repr((self.journal.run_id, self.path)).encode()).hexdigest()[:32]

    def child(self, name: str) -> "JournalStep":
        return JournalStep(self.journal, (*self.path, name))

    def backup(self, name: str) -> "JournalStep":
        return self.child(_BACKUP + name)

    def known_children(self) -> set[str]:
        return self.journal._children.get(self.path, set())

    def recall(self, what: str) -> Any:
        return self.journal._earlier.get((self.path, what))

    def note(self, what: str, value: Any) -> None:
        journal = self.journal
        journal._keep(self.path, what, value)
        if journal.checkpoints:
            journal.checkpoints.add((self.path, what, value))
            if what != _USED:
                journal.note_time()

    def note_earlier_rounds(self, dialogue: Dialogue) -> None:
        """A server may have begun this write in a request that was never stored."""
        if dialogue.open_call or dialogue.state is not None:
            self.note(_WRITE, True)

    def now(self) -> str:
        if not (now := self.journal._notes.get(self.path, {}).get(_NOW)):
            self.note(_NOW, now := current_time())
        return now

    def earlier_failure(self, call: Call) -> Failure | None:
        write = self.recall(_WRITE)
        if type(write) is dict and self.path not in self.journal._stood_in_for:
            return msgspec.convert(write, StoredFailure).restored()
        if not (write or self.path in self.journal._stood_in_for):
            return None
        request = call.request
        action = RunAction(
            "interrupt", self.journal.run_id, call.caller.name, request.trace_id,
            "/".join(filter(None, request.name.split())), request.node.id if request.node else None,
        )  # fmt: skip
        self.journal._events.emit(action)
        return Failure("unavailable", _INTERRUPTED, delivery=Delivery.UNKNOWN)

    async def give_way(self, call: Call) -> None:
        await self.journal.take_turn()
        held_s, self._held_s = self.journal.held_s - self._held_s, self.journal.held_s
        call.started += held_s
        call.deadline += held_s

    async def settle(self, call: Call) -> None:
        """Returns once the run may make this call. Raises Failure if it may not."""
        journal, began = self.journal, time.monotonic()
        if accept := journal.accept:
            journal.accept = None
            await accept()
            self._discount(call, began)
        if journal.checkpoints and not self.path:  # a node has had its turn
            await self.give_way(call)
        await self.flush(call, _MAX_FLUSH_S)

    async def flush(self, call: Call, timeout_s: float) -> None:
        """Returns once all that came before is stored. Raises Failure if no call may follow."""
        journal, began = self.journal, time.monotonic()
        is_stored = True
        if journal.checkpoints:
            try:
                async with asyncio.timeout(timeout_s):
                    is_stored = await journal.checkpoints.flush()
            except TimeoutError:
                is_stored, journal.is_pausing = False, True
        # Only this gateway has a user's answers, so their round belongs to the call in flight.
        if (journal.is_pausing and not _is_later_round(call)) or not is_stored:
            raise Failure("waiting", "The run is paused, and will go on")
        if call.caller.is_revoked:
            raise Failure("forbidden", "The key that made this call has been revoked")
        self._discount(call, began)

    def _discount(self, call: Call, began: float) -> None:
        """The database's time is not the plugin's."""
        waited = time.monotonic() - began
        if not self.path:
            call.started = self.journal.started = self.journal.started + waited
        if not (self.path and call.shortened):
            call.deadline += waited


def step_of(call: Call) -> JournalStep:
    assert isinstance(call.step, JournalStep)
    return call.step


def intent_layer(target: Target, inner: Service) -> Service:
    """Stores that a run's write is about to be sent, so that it is never sent twice."""

    async def recorded(call: Call) -> Reply:
        step = step_of(call)
        step.note(_WRITE, True)
        try:
            await step.flush(call, _MAX_INTENT_S)
            return await inner(call)
        except Failure as failure:
            if not _is_midway(call, failure):
                step.note(_WRITE, failure.sent and msgspec.structs.asdict(failure.stored()))
            raise
        except BaseException:
            if not (call.attempts or _is_later_round(call)):
                step.note(_WRITE, False)
            raise

    def announced(call: Call) -> Awaitable[Reply]:
        return inner(call) if call.step is None else recorded(call)

    return announced if target.serves_runs and not target.idempotent else inner


def _is_later_round(call: Call) -> bool:
    return bool(call.dialogue and call.dialogue.is_resumed)


def _is_midway(call: Call, failure: Failure) -> bool:
    """Whether a server has begun the write, and still waits for its user's answers."""
    if call.dialogue and call.dialogue.questions:
        return not call.dialogue.is_precondition
    return not failure.sent and _is_later_round(call)


def _may_have_written(write: Any) -> bool:
    return write["delivery"] == Delivery.UNKNOWN.value if type(write) is dict else bool(write)
