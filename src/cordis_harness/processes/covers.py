"""Keeps files hidden from, or read-only for, children that are running.

The kernel drops a cover when its file is replaced by a rename, as most editors and git do. To cover
the whole folder instead would cut a plugin that lives there off from its own new files.
"""

import asyncio
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from subprocess import DEVNULL, PIPE

from cordis_harness.config.hidden import LOCK_FILE, Hidden
from cordis_harness.processes.confine import is_exposed
from cordis_harness.processes.isolation import read_only_files, recovering, secret_files
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.gateway")

_LOOK_EVERY_S = 0.2
_SETTLED_S = 2  # a file system may give two changes within this the same time

_Process = asyncio.subprocess.Process


@dataclasses.dataclass(frozen=True)
class _Files:
    """Some of what is covered, and the paths whose change may have uncovered it."""

    hidden: Hidden
    covered: Callable[[Hidden], list[str]]
    signs: Callable[[Hidden], Iterable[str | Path]]


_watched: dict[tuple[asyncio.AbstractEventLoop, _Files], "_Watch"] = {}


def keep_covered(process: _Process, hidden: Hidden) -> None:
    """Until the process ends."""
    for files in (
        _Files(hidden, secret_files, _signs_of_secrets),
        # These may be many, so all plugins share their watch.
        _Files(dataclasses.replace(hidden, spared=()), read_only_files, _signs_of_read_only),
    ):
        key = asyncio.get_running_loop(), files
        if key not in _watched:
            _watched[key] = _Watch(files)
        _watched[key].add(process)


def _signs_of_secrets(hidden: Hidden) -> Iterable[str | Path]:
    """The config's folder changes with the list of names in it."""
    config = hidden.config
    return (*hidden.named.keys, *((config, config.parent) if config else ()))


def _signs_of_read_only(hidden: Hidden) -> Iterable[str | Path]:
    config = hidden.config
    return (*hidden.named.definitions, *([config.with_name(LOCK_FILE)] if config else ()))


class _Watch:
    """One for all the processes that are kept from the same files."""

    def __init__(self, files: _Files) -> None:
        self._files = files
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
            del _watched[self._loop, self._files]
        elif (changes := self._changes()) == self._seen:
            self._loop.call_later(_LOOK_EVERY_S, self._look)
        else:
            is_settled = time.time() - max(changes, default=0) > _SETTLED_S
            self._seen = changes if is_settled else None
            covering = spawn(self._cover())
            covering.add_done_callback(lambda _: self._loop.call_later(_LOOK_EVERY_S, self._look))

    def _changes(self) -> list[float]:
        return list(map(_changed_at, self._files.signs(self._files.hidden)))

    def _exposed(self, pids: list[int]) -> tuple[list[str], list[str]]:
        """The processes to which a file is open, and all the files."""
        files = self._files.covered(self._files.hidden)
        exposed = (pid for pid in pids if any(is_exposed(f, f"/proc/{pid}/root") for f in files))
        return list(map(str, exposed)), files

    async def _cover(self) -> None:
        pids = [process.pid for process in self._processes]
        exposed, files = await asyncio.to_thread(self._exposed, pids)
        if not exposed:
            return
        helper = await asyncio.create_subprocess_exec(
            *recovering(exposed, files), stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, env={}
        )
        reason, _ = await helper.communicate()
        if reason and not self._has_warned:
            self._has_warned = True
            log.warning("a new file of the config is open to a running plugin: %s", reason.decode())


def _changed_at(path: str | Path) -> float:
    try:
        return os.stat(path).st_ctime
    except OSError:
        return 0
