"""The replicas of a `path` plugin: one supervised process for each."""

import asyncio
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from cordis_harness.catalog.pool import Pool
from cordis_harness.processes.child import Child
from cordis_harness.processes.launch import start_plugin
from cordis_harness.processes.supervisor import Supervisor
from cordis_runtime.ports import reserved_port
from cordis_runtime.tasks import spawn


class LocalProcesses:
    """A pool's Supplier. `env` is the children's whole environment, less their address."""

    def __init__(self, pool: Pool, env: Mapping[str, str]) -> None:
        self._pool = pool
        self._env = env
        self._supervisors: list[Supervisor] = []
        self._stopping: set[asyncio.Task[None]] = set()

    @property
    def count(self) -> int:
        return len(self._supervisors)

    def resize(self, count: int) -> None:
        """A process that is no longer wanted finishes its calls first."""
        while self.count < count:
            self._supervisors.append(self._start())
        while self.count > count:
            stopping = spawn(self._supervisors.pop().stop())
            self._stopping.add(stopping)
            stopping.add_done_callback(self._stopping.discard)

    def replace(self, pid: int) -> None:
        """Replaces a process that is hung, without waiting for its calls."""
        for supervisor in self._supervisors:
            if supervisor.child and supervisor.child.process.pid == pid:
                supervisor.replace()

    async def close(self) -> None:
        self.resize(0)
        if self._stopping:
            await asyncio.wait(self._stopping)

    def _start(self) -> Supervisor:
        pool, port = self._pool, 0

        async def launch() -> Child:
            nonlocal port
            with ExitStack() as held:
                port, source = held.enter_context(reserved_port()), pool.source
                child = await start_plugin(source.config.name, source, self._env, "127.0.0.1", port)
                child.held.push(held.pop_all())
            return child

        async def serve(child: Child) -> None:
            url = f"http://127.0.0.1:{port}"
            replica = pool.add(url)
            replica.pid = child.process.pid
            replica.on_hung = partial(self.replace, child.process.pid)
            try:
                await child.process.wait()
            finally:
                drained = pool.remove(url)
                if supervisor.is_stopping:
                    await drained

        def on_exit(problem: str) -> None:
            if not supervisor.is_stopping:
                pool.problem = problem
                pool.stop_joining()

        supervisor = Supervisor(pool.source.config, launch, serve, on_exit)
        supervisor.keep_running()
        return supervisor
