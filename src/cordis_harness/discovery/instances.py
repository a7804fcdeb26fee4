"""The known instances, which outlast a discovery server's outage or loss of data."""

from collections.abc import Callable, Iterable

from cordis_harness.discovery.listing import Instance, Listing


class KnownInstances:
    """The instances to use. One that is no longer listed is gone, unless an outage came first.

    A server that has restarted may list nothing, or only a part, so its silence about an
    instance that was known before is not taken as a removal.
    """

    def __init__(self) -> None:
        self.listing: Listing = {}
        self.unconfirmed: set[Instance] = set()
        self.is_connected = False
        self._remembered: set[Instance] | None = set()  # None once the server has spoken
        self._had_outage = False
        self._back_at: float | None = None

    def remember(self, instances: Iterable[Instance]) -> None:
        """Takes the instances in the registry. They serve only until the server first answers."""
        if self._remembered is not None:
            self._remembered = set(instances)

    def listed(self, listing: Listing) -> None:
        if self._had_outage:
            self.unconfirmed |= self._remembered or set()
        self.listing, self.is_connected, self._remembered = listing, True, None
        self.unconfirmed -= self._listed()

    def disconnected(self) -> None:
        self.unconfirmed |= self._listed()
        self.is_connected, self._had_outage, self._back_at = False, True, None

    def instances(self) -> set[Instance]:
        return self._listed() | self.unconfirmed | (self._remembered or set())

    def prune(self, works: Callable[[Instance], bool], now: float, grace_s: float) -> None:
        """Drops an unconfirmed instance if it fails, or if listed ones have taken over."""
        if not (self.is_connected and self.unconfirmed):
            return
        if self._back_at is None:
            self._back_at = now
        is_late = now - self._back_at >= grace_s
        served = {i.service for i in self._listed() if works(i)} if is_late else set()
        self.unconfirmed = {i for i in self.unconfirmed if works(i) and i.service not in served}

    def _listed(self) -> set[Instance]:
        return {Instance(service, a) for service, found in self.listing.items() for a in found}
