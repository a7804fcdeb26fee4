"""Hides `data_dir` and the config's files from a child process, where the system allows it."""

import contextlib
import ctypes
import errno
import functools
import logging
import os
import subprocess
import sys
from pathlib import Path

from cordis_harness.config.hidden import Hidden
from cordis_harness.processes.confine import READ_ONLY

log = logging.getLogger("cordis.gateway")

_SCRIPT = Path(__file__).with_name("confine.py")
_PR_SET_DUMPABLE = 4


def confinement(hidden: Hidden | None, cwd: Path, descriptor: int) -> list[str]:
    """The words to put before a command. If they fail, `descriptor` is told why. Raises OSError."""
    if not (hidden and _is_possible()):
        return []
    places = _places_of(hidden.data_dir)  # with none, the gateway's environment is still hidden
    if any(cwd.resolve().is_relative_to(place) for place in places):
        reason = "it would run inside data_dir, which is hidden from it; move one of the two"
        raise OSError(errno.EACCES, reason)
    return _words(descriptor, [*secret_files(hidden), *read_only_files(hidden), *places])


def secret_files(hidden: Hidden) -> list[str]:
    return hidden.files(_config_folders(hidden))


def read_only_files(hidden: Hidden) -> list[str]:
    """As `confine.py` takes them."""
    return [READ_ONLY + file for file in hidden.read_only(_config_folders(hidden))]


def _config_folders(hidden: Hidden) -> list[str]:
    return _places_of(hidden.config.parent) if hidden.config else []


def recovering(pids: list[str], files: list[str]) -> list[str]:
    """The command that covers files again for confined processes. It prints why it failed."""
    return [*_words("again", files), *pids]


def _words(descriptor: int | str, places: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", str(_SCRIPT), str(descriptor), *places, "--"]


def _places_of(directory: Path) -> list[str]:
    """Where it is, and where it went if a child has moved one of its parents."""
    places = {os.path.realpath(directory)}
    with contextlib.suppress(OSError):
        places.add(os.readlink(f"/proc/self/fd/{_held_open(directory)}"))
    return sorted(filter(os.path.isdir, places), reverse=True)  # an inner one first


@functools.cache
def _held_open(directory: Path) -> int:
    return os.open(directory, os.O_RDONLY)


@functools.cache
def _is_possible() -> bool:
    """Tried once. From then on, a child that cannot be confined is not started."""
    reason = "this takes Linux"
    if sys.platform == "linux":
        words = _words(1, [str(_SCRIPT), str(_SCRIPT.parent)])
        trial = subprocess.run(words, capture_output=True, check=False)
        if trial.returncode == 0:
            return True
        cause = trial.stdout.decode() or f"status {trial.returncode}"
        reason = f"this system does not allow user namespaces ({cause})"
        # The next best: this closes the gateway's /proc entries to the processes of its own user.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))
    log.warning("the plugins that the gateway runs can read data_dir and the config: %s", reason)
    return False
