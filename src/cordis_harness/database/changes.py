"""How a gateway learns of what others have written: it polls one counter for each topic."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError
from cordis_runtime import tasks

if TYPE_CHECKING:
    from sqlalchemy import Connection

POLL_S = 0.5


def announce(connection: "Connection", topic: str) -> int:
    """Counts a change, in the transaction that makes it, and gives its number.

    Other transactions that announce this topic wait until this one ends. So the numbers are in
    the order of the commits, and rows that are stamped with them can be read as "all since N".
    """
    from cordis_harness.database.engine import insert
    from cordis_harness.database.tables import changes

    statement = (
        insert(connection, changes)
        .values(topic=topic, counter=1)
        .on_conflict_do_update(index_elements=["topic"], set_={"counter": changes.c.counter + 1})
        .returning(changes.c.counter)
    )
    return int(connection.execute(statement).scalar_one())


@dataclass
class Watch:
    """`catch_up` has seen every change that was made before `current_at`, a monotonic time."""

    topic: str
    catch_up: Callable[[], Awaitable[None]]
    counter: int = 0
    current_at: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Changes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, Watch] = {}

    def watch(self, topic: str, catch_up: Callable[[], Awaitable[None]]) -> Watch:
        """`catch_up` is awaited after any gateway has announced the topic, one call at a time.

        That includes changes from before the start. If it raises, it is called again.
        Watch before `follow` starts.
        """
        watch = self._watches[topic] = Watch(topic, catch_up)
        return watch

    async def poll(self) -> None:
        """Catches up on every topic now. Raises DatabaseError."""
        for watch in list(self._watches.values()):
            await self.catch_up(watch)

    async def catch_up(self, watch: Watch) -> None:
        """Raises DatabaseError."""
        async with watch.lock:
            began, counter = time.monotonic(), 0
            if self._database.may_have_data:
                counter = await self._database.read(functools.partial(_counter, watch.topic))
            if counter != watch.counter:
                await watch.catch_up()
            watch.counter, watch.current_at = counter, began

    async def follow(self) -> None:
        """Each topic has a task, so that one which is slow to catch up delays no other."""
        loops = (functools.partial(self._follow, watch) for watch in self._watches.values())
        async with tasks.supervising(*loops):
            await asyncio.Event().wait()

    async def _follow(self, watch: Watch) -> None:
        read_at = -math.inf
        while True:
            await asyncio.sleep(POLL_S)
            if self._database.is_unchanged(read_at):
                watch.current_at = time.monotonic()
                continue
            with contextlib.suppress(DatabaseError):  # it has been logged
                await self.catch_up(watch)
                read_at = watch.current_at


def _counter(topic: str, connection: "Connection") -> int:
    from cordis_harness.database.tables import changes

    row = connection.execute(changes.select().where(changes.c.topic == topic)).first()
    return row.counter if row else 0
