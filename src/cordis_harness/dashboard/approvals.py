"""The runs that wait for approval, as the dashboard counts and follows them."""

import asyncio
import time
from collections import Counter
from typing import Any

from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.runs.record import Run
from cordis_harness.runs.runs import Runs

_MAX_COUNTED = 99
_PATIENCE_S = 1  # the rest of the dashboard must work while the database does not


async def waiting(runs: Runs, viewer: Caller) -> dict[str, Any]:
    try:
        async with asyncio.timeout(_PATIENCE_S):
            found = await runs.list(viewer, "waiting", limit=_MAX_COUNTED + 1)
    except (Failure, TimeoutError) as error:
        return {"count": 0, "targets": [], "problem": str(error) or "The database is slow"}
    counted = found[:_MAX_COUNTED]
    return {
        "count": len(counted),
        "has_more": len(found) > len(counted),
        "targets": [name for name, _ in Counter(r.summary.target for r in counted).most_common()],
    }


def stage(run: Run) -> str:
    """A text that changes when the run's page should. Its params may be megabytes."""
    is_erased = time.time() >= run.summary.erase_by
    return f"{run.status} {run.approval_id} {is_erased}"
