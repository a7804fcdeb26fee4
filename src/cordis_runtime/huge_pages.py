"""Huge pages for large bodies. Faulting in small pages is half of what a 30 MB call costs.

Apart from `tuning`, since all that is imported before a restart is imported twice.
"""

import contextlib
import os
import sys

_MODE = "/sys/kernel/mm/transparent_hugepage/enabled"


def restart_with_huge_pages() -> None:
    """Runs this command again in the same process: glibc reads the setting only at a start.

    It then asks for huge pages for blocks of 2 MB or more. An operator's own tunables stand.
    """
    with contextlib.suppress(OSError), open(_MODE) as mode:
        if "[madvise]" in mode.read() and "GLIBC_TUNABLES" not in os.environ:
            environ = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)
