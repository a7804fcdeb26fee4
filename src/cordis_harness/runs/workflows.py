"""Checkpoints in DBOS. It is slow to import, and all of this blocks, so it is used in threads.

Each execution of a run is one workflow, and each of its steps a batch of the run's journal.
DBOS replays steps by their position, which parallel nodes do not keep. So a run resumes as a new
workflow, and cancelling the old one is what keeps its gateway from recording any more.
"""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from dbos import DBOS, Serializer, SetWorkflowID

from cordis_harness.database.engine import ErasingConnection
from cordis_harness.runs.semaphore import PrioritySemaphore

_VERSION = "cordis-runs-1"  # or DBOS derives one from the source
_IDLE_TRANSACTION_S = 5  # a frozen gateway's locks must not hold up its successor
_SHARED_WRITERS = 4

_local = threading.local()


class _Json(Serializer):
    """In place of pickle. What it is given has been encrypted."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, default=lambda _: None)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "cordis_json"


@DBOS.step(name="checkpoint")
def _checkpoint(batch: str) -> str:
    return batch


@DBOS.workflow(name="run")
def _workflow() -> None:
    _local.body()


class Workflows:
    """DBOS is one for the process, and so is this."""

    def __init__(self, url: str, is_shared: bool, gateway: str) -> None:
        # More would only wait for SQLite's lock, and for the interpreter's.
        # The oldest run goes first, as its id is the lowest. If all took turns, a backlog would
        # keep every run between a write and its checkpoint, and a crash leave them all in doubt.
        self._writing = PrioritySemaphore(_SHARED_WRITERS if is_shared else 1)
        logger = logging.getLogger("dbos")
        logger.handlers = logging.getLogger("cordis").handlers or [logging.NullHandler()]
        sqlite_options = {"connect_args": {"factory": ErasingConnection}}
        dbos = DBOS(
            config={
                "name": "cordis",
                "system_database_url": url,
                "application_version": _VERSION,
                "executor_id": gateway,
                "serializer": _Json(),
                "enable_otlp": False,
                "use_listen_notify": False,
                "notification_listener_polling_interval_sec": 60,
                "log_level": "ERROR",
                "db_engine_kwargs": {} if is_shared else sqlite_options,
                "sys_db_pool_size": 2 * _SHARED_WRITERS,
                "sys_db_idle_transaction_timeout_sec": _IDLE_TRANSACTION_S,
            }
        )
        try:
            DBOS.launch()
        except BaseException:
            DBOS.destroy()
            raise
        # Its queues and timers are not used here, and would each poll the database every second.
        for stop in dbos.background_thread_stop_events:
            stop.set()
        getattr(dbos, "_background_jobs_stop_event", threading.Event()).set()

    def record(self, workflow: str, batches: Iterator[str], ended: Callable[[], None]) -> None:
        """Asks for the first batch once the workflow exists, and for the next once that is stored.

        `ended` is called as soon as nothing more will be stored, whatever the cause.
        """
        has_begun = False

        def body() -> None:
            nonlocal has_begun
            has_begun = True
            self._writing.release()
            try:
                for batch in batches:
                    with self._writing.taken(workflow):
                        _checkpoint(batch)
            finally:
                ended()

        _local.body = body
        self._writing.acquire(workflow)
        try:
            with SetWorkflowID(workflow):
                _workflow()
        finally:
            if not has_begun:
                self._writing.release()

    def take(self, workflows: list[str]) -> list[str]:
        """Stops them, wherever they run, and gives all their batches in order."""
        with self._writing.taken():
            DBOS.cancel_workflows(workflows)
            steps = [step for one in workflows for step in DBOS.list_workflow_steps(one)]
        return [step["output"] for step in steps if step["output"]]

    def delete(self, workflows: list[str]) -> None:
        with self._writing.taken():
            DBOS.delete_workflows(workflows)
