"""Settings of the process that suit a server."""

import asyncio
import contextlib
import ctypes
import gc
import os
import resource
import time

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_COLLECT_EVERY_S = 30
_COLLECTING_SHARE = 0.0005  # of the time: a large heap is collected less often


def tune_process() -> None:
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_files, 1 << 20), max_files))
    # The I/O threads otherwise interrupt the event loop for every single message.
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # A call's objects die young and in no cycle, so frequent collections find nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    gc.enable()


async def collect_cycles() -> None:
    """Frees what failures and replaced replicas leave in reference cycles, for as long as it runs.

    The collector goes by a count of objects. These are few, but hold bodies and native memory.
    """
    took_s = 0.0
    while True:
        await asyncio.sleep(max(_COLLECT_EVERY_S, took_s / _COLLECTING_SHARE))
        began = time.thread_time()
        gc.collect()
        took_s = time.thread_time() - began


def reuse_freed_memory() -> None:
    """Tells glibc to keep some freed memory: fresh pages cost as much as the work on a body.

    Not for a plugin, whose own threads may want their own heaps.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        libc.mallopt(_M_ARENA_MAX, 1)  # what an I/O thread has freed then serves the event loop
        libc.mallopt(_M_MMAP_THRESHOLD, 8 << 20)  # keeping larger blocks would raise the peak
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
