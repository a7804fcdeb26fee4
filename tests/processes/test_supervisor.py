"""The supervisor, with real processes."""

import asyncio
import os
import signal

import psutil
import pytest

from cordis_harness.config.plugin import PluginConfig
from cordis_harness.processes import child as child_module
from cordis_harness.processes.child import Child
from cordis_harness.processes.supervisor import Supervisor
from cordis_runtime.tasks import Backoff


class Supervised(Supervisor):
    def __init__(self, directory, command, stdio_limit):
        self.started, self.problems = asyncio.Queue(), asyncio.Queue()
        self.pids = []

        async def launch():
            env = {"PATH": os.defpath}
            return await Child.start("own", command, directory, env, stdio_limit=stdio_limit)

        async def serve(child):
            self.pids.append(child.process.pid)
            self.started.put_nowait(child.process)
            await child.process.wait()

        config = PluginConfig(name="own", path=directory, command=command[:1])
        super().__init__(config, launch, serve, self.problems.put_nowait)


@pytest.fixture
async def supervised(tmp_path):
    made = []

    def make(*command, stdio_limit=None):
        made.append(Supervised(tmp_path, command, stdio_limit))
        return made[-1]

    yield make
    await asyncio.gather(*(supervisor.stop() for supervisor in made))
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not [pid for supervisor in made for pid in supervisor.pids if psutil.pid_exists(pid)]


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (["sh", "-c", "exit 3"], "its process ended with status 3"),
        (["true"], "status 0; it must go on serving on the port in CORDIS_PORT"),
        (["./absent"], "could not be started: No such file or directory"),
        (["node server.js"], "write `command` as a list, such as [node, server.js]"),
        (["sh", "a\0b"], "could not be started: embedded null byte"),
    ],
)
async def test_each_failure_is_reported_and_retried_with_backoff(
    supervised, caplog, command, problem
):
    supervisor = supervised(*command)
    supervisor.keep_running()
    for _ in range(3):
        assert (await supervisor.problems.get()).endswith(problem)
    assert [message[-5:] for message in caplog.messages[:2]] == ["0.1 s", "0.2 s"]


async def test_a_hung_child_is_replaced_even_if_it_ignores_signals(supervised, monkeypatch):
    monkeypatch.setattr(child_module, "STOP_GRACE_S", 0.05)
    supervisor = supervised("sleep", "120")
    supervisor.keep_running()
    first = await supervisor.started.get()
    first.send_signal(signal.SIGSTOP)
    supervisor.replace()
    supervisor.replace()
    second = await supervisor.started.get()
    assert await first.wait() < 0
    assert second.returncode is None
    assert supervisor.problems.get_nowait() == "its process stopped answering"
    assert supervisor.problems.empty()


async def test_many_start_on_demand_stop_quietly_and_start_again(supervised, caplog):
    supervisors = [supervised("cat", stdio_limit=1000) for _ in range(10)]
    for _ in range(2):
        assert all(await asyncio.gather(*(s.start() for s in supervisors)))
        assert all([await s.start() for s in supervisors])  # it runs already
        await asyncio.gather(*(s.stop() for s in supervisors))
    assert [len(s.pids) for s in supervisors] == [2] * 10
    assert not caplog.records


async def test_start_does_not_wait_out_a_long_backoff(supervised):
    supervisor = supervised("./absent")
    supervisor._backoff = Backoff(first_s=3600, max_s=3600)
    assert [await supervisor.start(max_wait_s=1) for _ in range(3)] == [False] * 3
    assert supervisor.problems.qsize() == 1


@pytest.mark.parametrize("steps", range(12))
async def test_a_stop_at_any_point_of_the_start_leaves_nothing(supervised, steps):
    supervisor = supervised("sleep", "120.5")
    supervisor.keep_running()
    for _ in range(steps):
        await asyncio.sleep(0)
    await supervisor.stop()
    assert supervisor.child is None
    async with asyncio.timeout(30):
        while any(map(is_our_sleep, psutil.Process().children())):
            await asyncio.sleep(0.01)


def is_our_sleep(process):
    try:
        return "120.5" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("steps", range(1, 6))
async def test_a_start_after_a_cancelled_one_takes_over_its_launch(supervised, steps):
    supervisor = supervised("cat", stdio_limit=1000)
    first = asyncio.create_task(supervisor.start())
    for _ in range(steps):
        await asyncio.sleep(0)
    first.cancel()
    async with asyncio.timeout(5):
        assert await supervisor.start()
    assert len(supervisor.pids) == 1
