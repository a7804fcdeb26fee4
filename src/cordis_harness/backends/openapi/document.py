"""An OpenAPI document: reading it, following its references, and where it says to call."""

import codecs
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.offer import UnusableError
from cordis_harness.config.plugin import is_http_url
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import referred
from cordis_runtime.yaml_file import YamlFile

Origin = tuple[str, str | None, int]
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_MAX_HOPS = 32
_PROSE = {"$ref", "description", "summary", "title"}
_KEPT_BESIDE_A_REF = _PROSE - {"$ref"} | {"nullable"}


class Document:
    """`name` stands for it in messages. Raises ConfigError."""

    def __init__(self, data: bytes, name: Path) -> None:
        self.root = members(_parse(data, name))
        version = str(self.root.get("openapi", ""))
        if "swagger" in self.root:
            raise ConfigError(Finding("this is Swagger 2.0; convert it to OpenAPI 3", name))
        if not version.startswith("3."):
            raise ConfigError(Finding("this is not an OpenAPI 3 document in JSON or YAML", name))
        self.is_3_0 = version.startswith("3.0")

    def at(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise UnusableError(
                f"the $ref {shorten(reference)!r} is not followed, as it is no pointer into this "
                "document; bundle the document into one file"
            )
        value = referred(self.root, reference)
        if value is None:
            raise UnusableError(f"the $ref {shorten(reference)!r} points at nothing")
        return value

    def resolve(self, value: Any) -> dict[str, Any]:
        """Follows references, but not one that has terms of its own beside it."""
        found = members(value)
        for _ in range(_MAX_HOPS):
            has_own_terms = not self.is_3_0 and not found.keys() <= _PROSE
            if not isinstance(found.get("$ref"), str) or has_own_terms:
                return found
            kept = {k: v for k, v in found.items() if k in _KEPT_BESIDE_A_REF}
            found = members(self.at(found["$ref"])) | kept
        raise UnusableError("its references go round in a circle")

    def base_path(self, found_at: str, origins: Collection[Origin]) -> str | None:
        """The path of the first of its `servers` that is at one of these origins."""
        for server in server_urls(self.root) or ["/"]:
            try:
                url = urljoin(found_at, server)
            except ValueError:
                continue
            if is_http_url(url) and origin_of(url) in origins:
                return urlsplit(url).path
        return None


def server_urls(holder: dict[str, Any]) -> list[str]:
    return [_with_defaults(members(server)) for server in items_of(holder.get("servers"))]


def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _with_defaults(server: dict[str, Any]) -> str:
    return PLACEHOLDER.sub(
        lambda found: str(members(server, "variables", found[1]).get("default", "")),
        text_of(server.get("url")),
    )


def _parse(data: bytes, name: Path) -> Any:
    if not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return YamlFile(name, data=data).read(object)
    try:
        return json_codec.decode(data)
    except json_codec.JsonError as error:
        raise ConfigError(Finding(str(error), name)) from None
