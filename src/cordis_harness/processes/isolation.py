"""Hides a directory from a child process, where the operating system allows it."""

import errno
import functools
import logging
import subprocess
import sys
from pathlib import Path

log = logging.getLogger("cordis.gateway")

_SCRIPT = Path(__file__).with_name("confine.py")


def confinement(hidden: Path | None, cwd: Path, descriptor: int) -> list[str]:
    """The words to put before a command. If they fail, `descriptor` is told why. Raises OSError."""
    if not (hidden and hidden.is_dir() and _is_possible()):
        return []
    if cwd.resolve().is_relative_to(hidden.resolve()):
        reason = "it would run inside data_dir, which is hidden from it; move one of the two"
        raise OSError(errno.EACCES, reason)
    return _words(descriptor, hidden.resolve())


def _words(descriptor: int, hidden: Path) -> list[str]:
    return [sys.executable, "-I", "-S", str(_SCRIPT), str(descriptor), str(hidden)]


@functools.cache
def _is_possible() -> bool:
    """Tried once. From then on, a child that cannot be confined is not started."""
    reason = "this takes Linux"
    if sys.platform == "linux":
        trial = subprocess.run(_words(1, _SCRIPT.parent), capture_output=True, check=False)
        if trial.returncode == 0:
            return True
        cause = trial.stdout.decode() or f"status {trial.returncode}"
        reason = f"this system does not allow user namespaces ({cause})"
    log.warning("the plugins that the gateway runs can read data_dir, with its keys: %s", reason)
    return False
