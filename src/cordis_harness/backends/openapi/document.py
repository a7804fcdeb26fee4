"""An OpenAPI document: reading it, following its references, and listing its operations."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi import swagger
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import referred
from cordis_runtime.yaml_file import read_foreign

Json = dict[str, Any]
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_VERBS = ("get", "head", "post", "put", "patch", "delete", "options", "query", "trace")
_MAX_HOPS = 32
_PROSE = {"$ref", "description", "summary", "title"}
_KEPT_BESIDE_A_REF = _PROSE - {"$ref"} | {"nullable"}


class Document:
    """`name` stands for it in messages. Raises ConfigError."""

    def __init__(self, data: bytes, name: Path, digest: str) -> None:
        self.digest = digest
        self.root = members(_parse(data, name))
        version = str(self.root.get("openapi", ""))
        self.is_swagger = not version and str(self.root.get("swagger")) in ("2", "2.0")
        if not (self.is_swagger or version.partition(".")[0] == "3"):
            message = "this is not an OpenAPI 3 or Swagger 2.0 document in JSON or YAML"
            raise ConfigError(Finding(message, name))
        self.ignores_ref_siblings = self.is_swagger or version.startswith("3.0")
        declared = {"servers": swagger.servers(self.root)} if self.is_swagger else self.root
        self.servers = server_urls(declared) or ["/"]
        self._targets: dict[str, Any] = {}

    def at(self, reference: str) -> Any:
        if reference in self._targets:
            return self._targets[reference]
        if not reference.startswith("#/"):
            raise UnusableError(
                f"the $ref {shorten(reference)!r} is not followed, as it is no pointer into this "
                "document; bundle the document into one file"
            )
        value = referred(self.root, reference)
        if value is None:
            raise UnusableError(f"the $ref {shorten(reference)!r} points at nothing")
        self._targets[reference] = value
        return value

    def resolve(self, value: Any) -> Json:
        """Follows the references of anything but a schema. Raises UnusableError."""
        return self._follow(members(value), lambda _: True)

    def resolve_or_keep(self, value: Any) -> Json:
        """For a part that an operation can do without."""
        try:
            return self.resolve(value)
        except UnusableError:
            return members(value)

    def schema(self, value: Any) -> Json:
        """Follows a schema's references, but not one that is broken or has terms beside it."""
        try:
            return self._follow(
                members(value), lambda found: self.ignores_ref_siblings or found.keys() <= _PROSE
            )
        except UnusableError:
            return members(value)

    def content(self, holder: Json) -> dict[str, Json]:
        """The Media Type Objects of a body, response or parameter. A blank type is any."""
        listed = members(holder, "content").items()
        return {name.strip() or "*/*": self.resolve_or_keep(media) for name, media in listed}

    def operations(
        self, leave_out: Callable[[str, object], None]
    ) -> Iterator[tuple[str, str, Json]]:
        """Each verb, path and operation, with what it inherits from its path."""
        for path, item in members(self.root, "paths").items():
            try:
                item = {} if path.startswith("x-") else self.resolve(item)
            except UnusableError as reason:
                leave_out(path, reason)
                continue
            usual = {verb.upper(): item[verb] for verb in _VERBS if verb in item}
            for verb, own in (members(item, "additionalOperations") | usual).items():
                own = members(own)
                parameters = items_of(item.get("parameters")) + items_of(own.get("parameters"))
                yield verb, path, {"servers": item.get("servers"), **own, "parameters": parameters}

    def normalised(self, operation: Json) -> Json:
        """As OpenAPI 3 has it, with each parameter resolved and once. Raises UnusableError."""
        resolved = map(self.resolve, operation["parameters"])
        unique = {(text_of(p.get("in")), text_of(p.get("name"))): p for p in resolved}
        operation = operation | {"parameters": list(unique.values())}
        if self.is_swagger:
            return swagger.operation(self.root, operation, self.resolve_or_keep)
        return operation

    def _follow(self, found: Json, may_follow: Callable[[Json], bool]) -> Json:
        for _ in range(_MAX_HOPS):
            if not (isinstance(found.get("$ref"), str) and may_follow(found)):
                return found
            kept = {k: v for k, v in found.items() if k in _KEPT_BESIDE_A_REF}
            target = members(self.at(found["$ref"]))
            found = target | kept if kept else target
        raise UnusableError("its references go round in a circle")


def server_urls(holder: Json) -> list[str]:
    return [_with_defaults(members(server)) for server in items_of(holder.get("servers"))]


def _with_defaults(server: Json) -> str:
    return PLACEHOLDER.sub(
        lambda found: str(members(server, "variables", found[1]).get("default", "")),
        text_of(server.get("url")),
    )


def _parse(data: bytes, name: Path) -> Any:
    if not data[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"//", b"/*")):
        return read_foreign(data, name)
    try:
        return json_codec.decode(data, repair=True)
    except json_codec.JsonError as error:
        raise ConfigError(Finding(str(error), name)) from None
