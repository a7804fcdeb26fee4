"""Huge pages for large bodies. Faulting in small pages is half of what a 30 MB call costs.

Apart from `tuning`, since all that is imported before a restart is imported twice.
"""

import contextlib
import os
import sys

_MODE = "/sys/kernel/mm/transparent_hugepage/enabled"
_TUNABLES = "GLIBC_TUNABLES"
_NAME = "/proc/self/comm"
_RESTARTED = "CORDIS_RESTARTED_AS"  # holds the name by which `ps` and `pkill` know the process


def restart_with_huge_pages() -> None:
    """Runs this command again in the same process: glibc reads the setting only at a start.

    It then asks for huge pages for blocks of 2 MB or more. An operator's own tunables stand.
    """
    if (name := os.environ.pop(_RESTARTED, None)) is not None:
        os.environ.pop(_TUNABLES, None)
        with contextlib.suppress(OSError), open(_NAME, "wb") as file:
            file.write(os.fsencode(name))
    elif _TUNABLES not in os.environ:
        with contextlib.suppress(OSError), open(_MODE) as mode, open(_NAME, "rb") as file:
            if "[madvise]" in mode.read():
                name = os.fsdecode(file.read().rstrip(b"\n"))
                environ = os.environ | {_TUNABLES: "glibc.malloc.hugetlb=1", _RESTARTED: name}
                os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)
