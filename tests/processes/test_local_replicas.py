import asyncio
import os
from types import SimpleNamespace

import psutil

from cordis_harness.catalog.local_replicas import LocalProcesses
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig


async def test_a_hung_process_is_replaced_at_once_and_an_unwanted_one_drains_first(tmp_path):
    added, removed = asyncio.Queue(), asyncio.Queue()

    def add(url):
        added.put_nowait(replica := SimpleNamespace())
        return replica

    def remove(url):
        removed.put_nowait(drained := asyncio.Future())
        return drained

    source = PluginSource(PluginConfig(name="own", command=("sleep", "120")), tmp_path)
    pool = SimpleNamespace(source=source, add=add, remove=remove, stop_joining=lambda: None)
    processes = LocalProcesses(pool, {"PATH": os.defpath})
    processes.resize(1)
    hung = await added.get()
    processes.replace(hung.pid)
    await removed.get()  # its calls never end
    second = await added.get()
    assert (psutil.pid_exists(hung.pid), pool.problem) == (False, "its process stopped answering")

    pool.problem = None
    processes.resize(0)
    drained = await removed.get()
    await asyncio.sleep(0.05)
    assert psutil.pid_exists(second.pid)
    drained.set_result(None)
    await processes.close()
    assert (psutil.pid_exists(second.pid), pool.problem) == (False, None)
