"""Keeps files hidden from children that are running.

The kernel drops a cover when its file is replaced by a rename, as most editors and git do. To cover
the whole folder instead would cut a plugin that lives there off from its own new files.
"""

import asyncio
import logging
import os
import time
from subprocess import DEVNULL, PIPE

from cordis_harness.config.hidden import LOCK_FILE, Hidden
from cordis_harness.processes.confine import is_exposed
from cordis_harness.processes.isolation import files_of, recovering
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.gateway")

_LOOK_EVERY_S = 0.2
_SETTLED_S = 2  # a file system may give two changes within this the same time

_Process = asyncio.subprocess.Process
_watched: dict[tuple[asyncio.AbstractEventLoop, Hidden], "_Watch"] = {}


def keep_covered(process: _Process, hidden: Hidden) -> None:
    """Until the process ends."""
    key = asyncio.get_running_loop(), hidden
    if key not in _watched:
        _watched[key] = _Watch(hidden)
    _watched[key].add(process)


class _Watch:
    """One for all the processes that must not read the same files."""

    def __init__(self, hidden: Hidden) -> None:
        self._hidden = hidden
        self._processes: list[_Process] = []
        self._seen: object = None
        self._has_warned = False
        self._loop = asyncio.get_running_loop()
        self._loop.call_later(_LOOK_EVERY_S, self._look)

    def add(self, process: _Process) -> None:
        self._processes.append(process)
        self._seen = None  # a file may have changed while it started

    def _look(self) -> None:
        self._processes = [one for one in self._processes if one.returncode is None]
        if not self._processes:
            del _watched[self._loop, self._hidden]
        elif (changes := self._changes()) == self._seen:
            self._loop.call_later(_LOOK_EVERY_S, self._look)
        else:
            is_settled = time.time() - max(changes, default=0) > _SETTLED_S
            self._seen = changes if is_settled else None
            covering = spawn(self._cover())
            covering.add_done_callback(lambda _: self._loop.call_later(_LOOK_EVERY_S, self._look))

    def _changes(self) -> list[float]:
        """When each file last changed, and the list of names beside the config."""
        config = self._hidden.config
        beside = (config, config.with_name(LOCK_FILE), config.parent) if config else ()
        return list(map(_changed_at, (*self._hidden.keys, *beside)))

    async def _cover(self) -> None:
        files = files_of(self._hidden)
        exposed = [
            str(process.pid)
            for process in self._processes
            if any(is_exposed(file, f"/proc/{process.pid}/root") for file in files)
        ]
        if not exposed:
            return
        helper = await asyncio.create_subprocess_exec(
            *recovering(exposed, files), stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env={}
        )
        reason, _ = await helper.communicate()
        if reason and not self._has_warned:
            self._has_warned = True
            log.warning("a running plugin may read the config's new file: %s", reason.decode())


def _changed_at(path: os.PathLike[str]) -> float:
    try:
        return os.stat(path).st_ctime
    except OSError:
        return 0
