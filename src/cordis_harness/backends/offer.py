"""Turns the tools or operations of an existing server into a contract, less the odd ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Generic, TypeVar

from cordis_harness.backends.loose import text_of
from cordis_harness.config.harness import PluginSource
from cordis_protocol.contract import Contract, ContractSpec, MethodSpec
from cordis_protocol.findings import ConfigError, Finding, Place, dotted
from cordis_protocol.names import did_you_mean, shorten

Route = TypeVar("Route")  # what a backend needs to call one method
_NOTES_IN_A_REJECTION = 3


class UnusableError(Exception):
    """One tool or operation cannot be served. The message says why."""


@dataclass(frozen=True)
class Offer(Generic[Route]):
    contract: Contract
    routes: dict[str, Route]
    notes: tuple[str, ...]


class OfferBuilder(Generic[Route]):
    def __init__(self, source: PluginSource) -> None:
        self.instructions = ""  # the server's, for models
        self.features: list[MethodSpec] = []  # an MCP server's
        self._source = source
        self._specs: dict[str, MethodSpec] = {}
        self._routes: dict[str, Route] = {}
        self._notes: list[str] = []
        self._labels: list[str] = []
        self._matched: set[str] = set()

    def wants(self, *labels: str, former_name: str | None = None) -> bool:
        """By `include` and `exclude`, whose patterns may match any of the labels.

        Only `exclude` sees a `former_name`, which may be another's now.
        """
        config = self._source.config
        self._labels += labels
        included = _matching(config.include, labels)
        excluded = _matching(config.exclude, (*labels, former_name) if former_name else labels)
        self._matched |= included | excluded
        return bool(included or not config.include) and not excluded

    def add(self, spec: MethodSpec, route: Route) -> None:
        if spec.name in self._specs:
            raise UnusableError("an earlier one has the same name")
        self._specs[spec.name], self._routes[spec.name] = spec, route

    def leave_out(self, name: str, reason: object) -> None:
        self._notes.append(f"{shorten(name)}: {shorten(str(reason), 500)}")

    def note(self, name: str, remark: str) -> None:
        """About one that is served."""
        self._notes.append(f"{shorten(name)}: {remark}")

    def build(self, description: object, version: object) -> Offer[Route]:
        """Raises ConfigError if nothing is left. The operator's `contract` outranks the server."""
        config, pinned = self._source.config, self._source.contract
        for key, patterns in (("include", config.include), ("exclude", config.exclude)):
            self._notes += [
                f"`{key}` has {p!r}, which matches nothing{did_you_mean(p, self._labels)}"
                for p in patterns
                if p not in self._matched
            ]
        if pinned is None:
            contract = self._contract(text_of(description), text_of(version) or None)
        elif absent := [name for name in pinned.methods if name not in self._routes]:
            hint = did_you_mean(absent[0], self._routes)
            raise self._rejection(f"`contract` has {absent[0]!r}, which it does not offer{hint}")
        else:
            contract = Contract(pinned.spec, features=self.features) if self.features else pinned
        return Offer(contract, self._routes, tuple(self._notes))

    def _contract(self, description: str, version: str | None) -> Contract:
        if not (self._specs or self.features):
            raise self._rejection("it offers nothing that can be called")
        methods = tuple(self._specs.values())

        def drop(place: Place, message: str) -> Finding:
            name = methods[int(place[1])].name
            self.leave_out(name, f"{dotted(place[2:])}: {message}")
            del self._specs[name]
            return Finding(message)

        config = self._source.config
        spec = ContractSpec(
            name=config.name,
            description=description,
            version=version,
            protocol=config.protocol,
            instructions=self.instructions,
            methods=methods,
        )
        try:
            return Contract(spec, drop, self.features)
        except ConfigError:
            return self._contract(description, version)

    def _rejection(self, reason: str) -> ConfigError:
        return ConfigError("; ".join([reason, *self._notes[:_NOTES_IN_A_REJECTION]]))


def _matching(patterns: Iterable[str], labels: tuple[str, ...]) -> set[str]:
    return {p for p in patterns if any(p == label or fnmatchcase(label, p) for label in labels)}
