"""Cohort scheduling: calls that come together take each stretch of their path together.

The whole path is more code than a processor's caches and branch predictors hold. So a call in a
cohort yields at a few points, and each stretch runs for many calls in a row. A lone call does not.
"""

import asyncio
import types
from collections.abc import Generator

_TOO_FEW = 2  # they would gain nothing, and each yield lets a costly request get ahead


class Cohorts:
    def __init__(self) -> None:
        self._arrivals = 0  # in this turn of the event loop

    def admit(self) -> bool:
        """Counts a call that begins now, and tells whether it is in a cohort."""
        if not self._arrivals:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._arrivals += 1
        return self._arrivals > _TOO_FEW

    def _end_turn(self) -> None:
        self._arrivals = 0


@types.coroutine
def regroup() -> Generator[None, None, None]:
    """Lets the rest of the cohort catch up. It is `asyncio.sleep(0)`, at a third of the cost."""
    yield
