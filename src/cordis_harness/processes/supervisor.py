"""Supervises a plugin's process: starts it, reports how it ended, and restarts it with backoff."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from cordis_harness.config.plugin import PluginConfig
from cordis_harness.processes.child import Child
from cordis_runtime.tasks import Backoff, cancel, spawn, supervise

log = logging.getLogger("cordis.plugin")


class Supervisor:
    """Runs one child at a time: on demand with `start`, or all the time with `keep_running`.

    `serve` uses the child until it ends, and is cancelled to end it.
    `on_exit` is told why there is no child, after each exit and each failure to launch.
    """

    def __init__(
        self,
        config: PluginConfig,
        launch: Callable[[], Awaitable[Child]],
        serve: Callable[[Child], Awaitable[object]],
        on_exit: Callable[[str], None],
    ) -> None:
        self.child: Child | None = None
        self.is_stopping = False
        self._config, self._launch, self._serve, self._on_exit = config, launch, serve, on_exit
        self._backoff = Backoff()
        self._restart_at = 0.0
        self._running: asyncio.Task[None] | None = None
        self._launched = asyncio.Event()
        self._restarting: asyncio.Task[None] | None = None
        self._is_ending = False  # a cancellation now would cut the child's grace period short

    async def start(self, max_wait_s: float = math.inf) -> bool:
        """Whether a child runs. It waits out a backoff up to `max_wait_s`. One caller at a time."""
        if self.child and not self._is_ending:
            return True
        if self._is_ending:
            await self._wait()
        if self._restart_at - _now() > max_wait_s:
            return False
        if not self._running or self._running.done():  # else a cancelled start left it launching
            launched = self._launched = asyncio.Event()
            self.is_stopping = self._is_ending = False
            self._running = spawn(self._run(launched))
            self._running.add_done_callback(lambda _: launched.set())
        await self._launched.wait()
        if not self.child:
            await self._wait()  # until `on_exit` has been told why
        return self.child is not None

    def keep_running(self) -> None:
        async def restart() -> None:
            while True:
                await self.start()
                await self._wait()

        self._restarting = supervise(restart)

    def replace(self) -> None:
        """Ends a child that is hung. The next one starts as after a crash."""
        if self.child:
            self._interrupt()

    async def stop(self) -> None:
        """Ends the child and the restarts. It may be started again."""
        await cancel([self._restarting])
        self.is_stopping = self.is_stopping or not self._is_ending
        self._interrupt()
        await self._wait()
        if self._running and self._running.done():
            self._running = None  # its traceback would keep the child's buffers, in a cycle

    def _interrupt(self) -> None:
        if self._running and not self._is_ending:
            self._is_ending = self._running.cancel()

    async def _wait(self) -> None:
        if self._running:
            await asyncio.wait([self._running])

    async def _run(self, launched: asyncio.Event) -> None:
        await asyncio.sleep(self._restart_at - _now())
        started = _now()
        try:
            child = self.child = await self._launch()
        except Exception as error:  # such as a ValueError for a bad name in `env`
            problem = f"its process could not be started: {getattr(error, 'strerror', error)}"
            if self._config.command and " " in self._config.command[0]:
                problem += "; write `command` as a list, such as [node, server.js]"
            self._back_off(problem, 0)
            self._on_exit(problem)
            return
        launched.set()
        try:
            await self._serve(child)
        finally:
            self.child, self._is_ending, ran_s = None, True, _now() - started
            try:
                await child.close_stdin()
                self._on_exit(_exit_problem(child))
            finally:
                problem = _exit_problem(child)
                await child.stop()
                self._back_off(problem, ran_s)  # logged after the child's last output

    def _back_off(self, problem: str, ran_s: float) -> None:
        wait_s = self._backoff.after(ran_s)
        self._restart_at = _now() + wait_s
        if not self.is_stopping:
            fields = {"fields": {"plugin": self._config.name}}
            log.warning("%s; starting it again in %.1f s", problem, wait_s, extra=fields)


def _exit_problem(child: Child) -> str:
    status = child.process.returncode
    if status is None:
        return "its process stopped answering"
    should_listen = status == 0 and not child.process.stdin
    hint = "; it must go on serving on the port in CORDIS_PORT" if should_listen else ""
    return f"its process ended with status {status}{hint}"


def _now() -> float:
    return asyncio.get_running_loop().time()
