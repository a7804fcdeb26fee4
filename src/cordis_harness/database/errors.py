"""How the database fails."""

from cordis_harness.core.failure import Failure


class DatabaseError(Failure):
    """The database cannot be reached or written. A caller is told only that: `unavailable`.

    `reason` is for the operator, and never holds the URL or its password.
    """

    def __init__(self, reason: str) -> None:
        super().__init__("unavailable", "The gateway's database is unavailable", retry_after_s=1)
        self.reason = reason


class WrongDatabase(DatabaseError):
    """It is not one that this gateway may use, so waiting will not help."""


class Unanswered(DatabaseError):
    """The connection was lost, or the time ran out: a transaction may have committed."""
