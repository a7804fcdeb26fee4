"""Ports to listen on: checking one that was asked for, and reserving one for a server to come."""

import contextlib
import errno
import itertools
import random
import socket
import sys
from collections.abc import Iterator

from cordis_protocol.findings import ConfigError

# By default Linux gives none of these to a socket that asks for any port. One that it does give
# may go to somebody else before a program has started and listens on it.
_RESERVABLE = range(61_000, 65_536)
_turns = itertools.count(random.randrange(len(_RESERVABLE)))
_kept = contextlib.ExitStack()


@contextlib.contextmanager
def reserved_port(host: str = "127.0.0.1") -> Iterator[int]:
    """A free port that no Cordis process hands out meanwhile. Raises OSError.

    The port itself is not held, since a server that sets no SO_REUSEADDR could then not bind it.
    """
    for turn in itertools.islice(_turns, len(_RESERVABLE)):
        port = _RESERVABLE[turn % len(_RESERVABLE)]
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(_lock(f"reserved/{port}"))
                _try_to_bind(host, port, reuses_address=False)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise
            yield port
            return
    raise OSError(errno.EADDRINUSE, f"no port from {_RESERVABLE[0]} up is free")


def free_port(host: str = "127.0.0.1") -> int:
    """A port that stays reserved until this process ends."""
    return _kept.enter_context(reserved_port(host))


@contextlib.contextmanager
def claimed_address(host: str, port: int) -> Iterator[tuple[str, int]]:
    """An address for one server alone, with any free port for 0. Raises ConfigError.

    Granian shares a busy port silently, so a plain socket tries it first. Two servers that start
    together both find it free, but only one gets the lock.
    """
    with contextlib.ExitStack() as held:
        try:
            chosen = port or held.enter_context(reserved_port(host))
            address = _try_to_bind(host, chosen, reuses_address=True)
            held.enter_context(_lock(f"{address}/{chosen}"))
        except OSError as error:
            raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield address, chosen


def check_address(host: str, port: int) -> None:
    """Raises ConfigError if a server could not listen there now."""
    with claimed_address(host, port):
        pass


def _try_to_bind(host: str, port: int, *, reuses_address: bool) -> str:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuses_address)
        probe.bind((host, port))
        return str(probe.getsockname()[0])


@contextlib.contextmanager
def _lock(name: str) -> Iterator[None]:
    """Holds a name among all the processes of this network. Only Linux has such names."""
    with contextlib.ExitStack() as held:
        if sys.platform == "linux":
            held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0cordis/{name}")
        yield
