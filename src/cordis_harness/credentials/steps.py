"""What a browser is to be shown next, while its person connects an account."""

from dataclasses import dataclass

from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity

CLIENT_DOCUMENT = "client.json"  # beside each callback


@dataclass(frozen=True)
class Redirect:
    url: str


@dataclass(frozen=True)
class Form:
    """For a key of the gateway's, or else a token of the backend's."""

    plugin: str
    identity: Identity
    asks_for_key: bool
    url: str
    state: str
    problem: Failure | None = None  # with what was typed before


@dataclass(frozen=True)
class Connected:
    plugin: str
    identity: Identity


Step = Redirect | Form | Connected
