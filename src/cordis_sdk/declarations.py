"""The methods that an author's decorators declare, matched with the plugin's contract."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from cordis_protocol.contract import Contract, ContractSpec, MethodSpec
from cordis_protocol.findings import Finding, Place, dotted, raise_faults, readable
from cordis_protocol.names import did_you_mean
from cordis_protocol.schema_lint import placed_slips
from cordis_runtime.yaml_file import YamlFile
from cordis_sdk import exact
from cordis_sdk.handlers import Handler
from cordis_sdk.methods import Methods
from cordis_sdk.sources import Source

# A word near one of these loses no check. Nor is a format refused: it may be the author's own.
_NOT_CHECKS = tuple(
    f"{keyword!r}?"
    for keyword in ("$id", "$comment", "title", "description", "default", "example", "examples")
)


@dataclass(frozen=True)
class Declared:
    name: str
    handler: Handler
    source: Source
    fields: dict[str, Any] = field(default_factory=dict)  # of a typed method's contract


class Registry:
    """What `register_method` collects. It names no plugin, and a test run may import several."""

    def __init__(self) -> None:
        self.scripts: set[Path] = set()  # those that have made a plugin
        self._declared: dict[tuple[str, Source], Declared] = {}

    def add(self, declared: Declared) -> None:
        self._declared[declared.name, declared.source] = declared  # a module may be imported twice

    def of(self, script: Path) -> list[Declared]:
        """All but those that are nearer to another plugin's script."""

        def is_its(file: Path) -> bool:
            return _nearness(file, script) >= max(_nearness(file, s) for s in self.scripts)

        return [declared for declared in self._declared.values() if is_its(declared.source.file)]

    def named(self, name: str) -> Iterator[Declared]:
        return (declared for declared in self._declared.values() if declared.name == name)


def checked_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Contract fields that were given as keywords, in JSON's types. Raises TypeError."""
    known = MethodSpec.__struct_fields__
    for key in fields.keys() - set(known):
        raise TypeError(f"{key!r} is not a contract field{did_you_mean(key, known)}")
    fields = {key: value for key, value in exact.to_builtins(fields).items() if value is not None}
    try:
        spec = msgspec.convert({"name": "", **fields}, MethodSpec)
    except msgspec.ValidationError as error:
        message, _, where = str(error).partition(" - at `$.")
        raise TypeError(f"{where.rstrip('`')}: {readable(message)}") from None
    for key, given in fields.items():
        inner = getattr(getattr(spec, key), "__struct_fields__", None)
        for unknown in given.keys() - set(inner) if inner else ():
            raise TypeError(
                f"{key}: {unknown!r} is not a field{did_you_mean(unknown, inner or ())}"
            )
    return fields


def typed_contract(fields: dict[str, Any], typed: list[Declared]) -> Contract:
    def locate(place: Place, message: str) -> Finding:
        declared = typed[int(place[1])]
        return declared.source.finding(f"{declared.name}: {dotted(place[2:])}: {message}")

    methods = [{**declared.fields, "name": declared.name} for declared in typed]
    return Contract(msgspec.convert({**fields, "methods": methods}, ContractSpec), locate)


def file_contract(path: Path) -> tuple[Contract, dict[str, Finding]]:
    """The contract, and for each method what to say if it has no handler."""
    file = YamlFile(path)
    contract = Contract(file.read(ContractSpec), file.finding)
    faults, unhandled = [], {}
    for index, (name, method) in enumerate(contract.methods.items()):
        place: Place = ("methods", index) if contract.spec.methods else ()
        message = f"{name!r} has no handler; add @register_method({name!r})"
        unhandled[name] = file.finding((*place, "name"), message)
        for key in ("input_schema", "output_schema"):
            faults += [
                file.finding((*place, key, *steps), slip)
                for steps, slip in placed_slips(getattr(method.spec, key))
                if not slip.endswith(_NOT_CHECKS) and steps[-1] != "format"
            ]
    raise_faults(faults)
    return contract, unhandled


def matched(contract: Contract, declared: Iterable[Declared], faults: list[Finding]) -> Methods:
    """Raises ConfigError with `faults`, and for each handler that is one too many."""
    found: dict[str, Declared] = {}
    for each in declared:
        first = found.setdefault(each.name, each)
        if first is not each:
            at = f"{first.source.file.name}:{first.source.line}"
            faults.append(each.source.finding(f"{each.name!r} already has a handler, at {at}"))
        elif each.name not in contract.methods:
            hint = did_you_mean(each.name, contract.methods)
            message = f"the handler of {each.name!r} is not in the contract{hint}"
            faults.append(each.source.finding(message))
    raise_faults(faults)
    return Methods(contract, {name: each.handler for name, each in found.items()})


def _nearness(file: Path, script: Path) -> tuple[bool, int]:
    return file == script, len(script.parts) if file.is_relative_to(script.parent) else 0
