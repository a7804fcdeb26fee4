"""Settings of the process that suit a server. docs/performance.md says what each is worth."""

import contextlib
import ctypes
import gc
import os
import resource

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


def tune_process() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    # The I/O threads otherwise interrupt the event loop for every single message.
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # A call's objects die young and in no cycle, so frequent collections find nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # Fresh pages for each large body cost more than all the work on it, so freed ones are kept.
    if _is_glibc:
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_spare_memory() -> None:
    if _is_glibc:
        _libc.malloc_trim(0)
