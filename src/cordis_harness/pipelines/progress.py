"""What a node's plugin reports, as progress of the whole run."""

from collections.abc import Sized
from typing import Any

from cordis_harness.core.call import Progress

_ALMOST = 0.999  # a node is done only once it has ended


def of_node(report: Progress, node_id: str, ended: Sized, node_count: int) -> Progress:
    """`progress` counts nodes, with this one's share; its own figures go beside that."""

    def forward(update: dict[str, Any]) -> None:
        done, total = update.get("progress", update.get("ended", 0)), update.get("total")
        share = float(done) / (float(total or 0) or abs(float(done)) + 1)
        event = {
            "node": node_id,
            "progress": round(len(ended) + min(max(share, 0), 1) * _ALMOST, 6),
            "total": node_count,
            "node_progress": done,
            "message": ": ".join(filter(None, (node_id, update.get("message")))),
        }
        report(event if total is None else event | {"node_total": total})

    return forward
