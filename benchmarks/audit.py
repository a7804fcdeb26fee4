"""Writes a large audit log, and times `cordis audit verify` on it."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from cordis_harness.audit.recorder import AuditRecorder
from cordis_harness.audit.upkeep import Upkeep
from cordis_harness.audit.writer import Writer
from cordis_harness.auth.keys import Keys, new_master_key
from cordis_harness.catalog.targets import unknown_method
from cordis_harness.config.governance import AuditSettings
from cordis_harness.core.call import Call, CallRequest, Name, Reply
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target

_BATCH = 10_000


async def write_log(data_dir: Path, count: int) -> float:
    """Through the gateway's own layer, with default settings. Gives CPU seconds a record."""
    keys, settings = Keys.of_master(data_dir, os.environ, new_master_key()), AuditSettings()
    writer = Writer(data_dir / "audit", keys.audit_key())
    upkeep = Upkeep(writer, lambda: settings)
    reply, caller = Reply({}, 120), Caller("app")

    async def answer(call: Call) -> Reply:
        return reply

    target = Target("weather-forecast", unknown_method(), answer)
    recorded = AuditRecorder(writer, settings, keys.hash_user).layer(target, answer)
    request, spent = CallRequest(Name("target", target.id), {}, caller.principal({})), 0.0
    async with upkeep.running():
        for done in range(0, count, _BATCH):
            calls = [
                Call(request, caller, time.monotonic(), input_size=100, attempts=1)
                for _ in range(min(_BATCH, count - done))
            ]
            before = time.thread_time()
            for call in calls:
                await recorded(call)
            spent += time.thread_time() - before
            await upkeep.tick()
    return spent / count


def time_verify(directory: Path) -> tuple[float, float, int]:
    """Wall and CPU seconds, and the largest resident size in bytes that was seen."""
    command = [sys.executable, "-m", "cordis_harness", "audit", "verify", "--dir", directory]
    started, cpu_before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit("the log did not verify")
    return time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before, peak


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    count = parser.parse_args(arguments).records
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch) / "audit"
        each = asyncio.run(write_log(Path(scratch), count))
        size = sum(file.stat().st_size for file in directory.iterdir())
        wall, cpu, peak = time_verify(directory)
    print(
        f"write:  {count:,} records, {each * 1e6:.1f} µs of CPU each, {size / 1e6:.0f} MB on disk"
    )
    print(f"verify: {wall:.2f} s ({cpu:.2f} s of CPU), {peak / 1e6:.0f} MB of memory at most")


if __name__ == "__main__":
    main()
