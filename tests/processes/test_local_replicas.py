import asyncio
import os
import sys
from types import SimpleNamespace

import psutil
import pytest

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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
async def test_a_port_is_reserved_for_as_long_as_its_process_runs(tmp_path):
    def reserved():
        names = (one.laddr for one in psutil.Process().net_connections("unix"))
        return {int(name.rpartition("/")[2]) for name in names if "cordis/reserved" in name}

    added, before, while_ending = asyncio.Queue(), reserved(), []
    (stopped := asyncio.Future()).set_result(None)

    def add(url):
        added.put_nowait((replica := SimpleNamespace(), int(url.rpartition(":")[2])))
        return replica

    source = PluginSource(PluginConfig(name="slow", command=("sleep", "120")), tmp_path)
    pool = SimpleNamespace(source=source, add=add, remove=lambda url: stopped)
    pool.stop_joining = lambda: while_ending.append(reserved() - before)
    processes = LocalProcesses(pool, {"PATH": os.defpath})
    processes.resize(1)
    first, first_port = await added.get()
    assert reserved() - before == {first_port}
    processes.replace(first.pid)
    _, second_port = await added.get()
    assert while_ending == [{first_port}]
    assert reserved() - before == {second_port} != {first_port}
    await processes.close()
    assert reserved() == before
