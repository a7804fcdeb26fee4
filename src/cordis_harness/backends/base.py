"""What the catalog needs from a protocol. One Backend speaks to one replica."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.events import ServerNotice
from cordis_protocol.contract import Contract, Method


@dataclass(frozen=True)
class Health:
    problem: str | None = None
    metrics: dict[str, Any] = field(default_factory=dict)


class Backend(ABC):
    """A protocol's client. Its users apply the timeouts, cancel, and redact its failures."""

    protocol: str
    credentials = Credentials()  # those that the operator set
    address = "local"  # what is shown for a replica that has no URL
    # Why parts of the description were left out, for `cordis check` and the dashboard.
    notes: tuple[str, ...] = ()
    # Why calls fail though its checks pass. The plugin shows as DEGRADED, and still gets calls.
    warning: str | None = None
    is_describing = False  # a description is being read, which may outlast a health check
    has_user_processes = False  # each principal has its own, so one's speed says nothing of others'
    # Set by the replica. A backend calls it on learning that its description is out of date.
    on_stale: Callable[[], None] = staticmethod(lambda: None)
    on_notice: Callable[[ServerNotice], None] = staticmethod(lambda _: None)  # set by the pool

    @property
    def has_user_sessions(self) -> bool:
        """Whether each principal has a session, which may fail while the others' are well."""
        return False

    @abstractmethod
    async def describe(self) -> Contract:
        """Raises Failure if the replica cannot be asked, ConfigError if its answer is unusable."""

    @abstractmethod
    async def health(self) -> Health:
        """May raise Failure instead of naming a problem."""

    @abstractmethod
    def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Awaitable[Reply]:
        """Raises Failure, which says whether the call ran. The caller checks the output."""

    async def explain(self, error_code: str, call: Call, credentials: Credentials) -> str | None:
        """The plugin's own words for the end user."""
        return None

    @abstractmethod
    async def close(self) -> None: ...
