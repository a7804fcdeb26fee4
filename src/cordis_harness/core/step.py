"""A call's place in a run: what the dispatcher and the pipeline engine ask of a run's journal."""

from typing import TYPE_CHECKING, Any, Protocol

from cordis_harness.core.failure import Failure

if TYPE_CHECKING:
    from cordis_harness.core.call import Call

ENDED = "ended"  # the note after which nothing is recalled of the steps within that one
TOOK = "duration_ms"  # the note of every node that has ended, with or without a call of its own


class Step(Protocol):
    """It is named by its path, so it is the same after a restart, in whatever order calls end."""

    @property
    def idempotency_key(self) -> str | None:
        """For the plugin. None while the run is not stored."""

    def child(self, name: str) -> "Step":
        """That of a node, or of an item of its `for_each`."""

    def backup(self, name: str) -> "Step":
        """That of a call that stands in for this one."""

    def known_children(self) -> set[str]:
        """The names of those that have begun, as before the run was resumed."""

    def recall(self, what: str) -> Any:
        """What was noted before the run was resumed, as plain JSON; or None."""

    def note(self, what: str, value: Any) -> None:
        """It is stored before the run sends another call."""

    def now(self) -> str:
        """Its `$.now`: the time when that was first read, also once the run has been resumed."""

    async def give_way(self, call: "Call") -> None:
        """Before each call that its pipeline makes. The wait does not use up the deadline."""

    def earlier_failure(self, call: "Call") -> Failure | None:
        """How its write ended, if that was sent before the run was resumed."""
