"""Ports to listen on: checking one that was asked for, and reserving one for a server to come."""

import contextlib
import errno
import itertools
import random
import socket
import sys
from collections.abc import Iterator

from cordis_protocol.findings import ConfigError

# Linux gives none of these to a socket that asks for any port. One that it does give may go
# to somebody else before a program has started and listens on it.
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


def claim_address(host: str, port: int) -> tuple[str, int]:
    """Granian shares a busy port silently, so a plain socket tries it first. 0 is any free port."""
    with _to_listen_on(host, port):
        return _try_to_bind(host, port or free_port(host), reuses_address=True)


def hold_claim(host: str, port: int) -> socket.socket:
    """Two servers that start together both find the port free, but only one gets this."""
    with _to_listen_on(host, port):
        return _lock(f"{host}/{port}")


@contextlib.contextmanager
def _to_listen_on(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _try_to_bind(host: str, port: int, *, reuses_address: bool) -> tuple[str, int]:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuses_address)
        probe.bind((host, port))
        return probe.getsockname()[0], port


def _lock(name: str) -> socket.socket:
    """Holds a name among all processes of this network until it is closed, on Linux."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        if sys.platform == "linux":
            lock.bind(f"\0cordis/{name}")
    except OSError:
        lock.close()
        raise
    return lock
