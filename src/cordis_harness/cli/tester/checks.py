"""What a check is, and how it can end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["PASS", "FAIL", "WARN", "SKIP"]


@dataclass(frozen=True)
class Check:
    """One check. `run` passes by returning, perhaps with a remark."""

    name: str
    run: Callable[[], str | None]
    vital: bool = False  # later checks build on it: it always runs, and its failure ends the test


class Ended(Exception):
    verdict: Verdict


class Failed(Ended):
    """A failed check. `method` and `params` are the call that shows it, if one does.

    Failures with the same `cause` are reported once.
    """

    verdict = "FAIL"

    def __init__(
        self,
        reason: str,
        method: str | None = None,
        params: dict[str, Any] | None = None,
        *,
        answered: bool = True,
        cause: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.method = method
        self.params = params
        self.answered = answered
        self.cause = cause


class LockedOut(Failed):
    """A failure that every other call would repeat."""


class Warned(Ended):
    verdict = "WARN"


class Skipped(Ended):
    verdict = "SKIP"


@dataclass
class Result:
    name: str
    verdict: Verdict
    detail: str = ""
    seconds: float = 0
    failure: Failed | None = None
    exchange: str = ""  # the last call and its answer
    log: list[str] = field(default_factory=list)  # what the plugin printed meanwhile
