"""Finds the secrets in a configuration, and refers to each by a key of one Kubernetes Secret."""

import re
from collections.abc import Iterator
from typing import Any

from cordis_harness.core.secrets import may_name_a_secret, shows_a_secret
from cordis_runtime.yaml_file import VARIABLE
from cordis_runtime.yaml_tree import Node

_SECRET_FIELD = re.compile(
    r"database|auth\.keys\.key|.*\.client_secret|plugins\.jwt_secret|(plugins|tracing)\.headers\..*"
    r"|(cordis\.registry|discovery)\.(token|password)"
)
_SECRET_VARIABLE = re.compile("(KEY|SECRET|TOKEN|PASSWORD)$", re.IGNORECASE)
_CREDENTIALS_IN_URL = re.compile(r"://([^/]*[^/:]@|[^?]*\?.*=[^&])")
_REFERENCE = re.compile(r"(Bearer |Basic )?\$\{(\w+)\}")


def is_secret(field: str, text: str) -> bool:
    """Whether `text`, the value at `field` (a dotted place with no indexes), is a secret."""
    section, _, name = field.partition(".env.")
    literal = VARIABLE.sub(lambda found: found[2] or "", text)
    return bool(
        _SECRET_FIELD.fullmatch(field)
        or (section == "plugins" and may_name_a_secret(name))
        or (_is_given_to_a_process(field) and shows_a_secret(literal))
        or (_CREDENTIALS_IN_URL.search(literal) and ".fallback." not in field)
        or any(found[2] and _SECRET_VARIABLE.search(found[1]) for found in VARIABLE.finditer(text))
    )


def is_secret_argument(previous: str, argument: str) -> bool:
    """Whether an argument is a secret, as in `--token VALUE` and `--token=VALUE`."""
    option = argument.partition("=")[0] if "=" in argument else previous
    is_option = "=" in argument or (previous.startswith("-") and "=" not in previous)
    return is_option and may_name_a_secret(option)


def _is_given_to_a_process(field: str) -> bool:
    return field == "plugins.command" or field.startswith("plugins.env.")


def stand_ins(node: Node, field: str = "") -> Iterator[tuple[str, str]]:
    """Values for the variables that hold secrets, so that the file can be read without them."""
    if isinstance(node.value, dict):
        for key, child in node.value.items():
            yield from stand_ins(child, f"{field}.{key}".removeprefix("."))
    elif isinstance(node.value, list):
        for child in node.value:
            yield from stand_ins(child, field)
    else:
        unneeded = is_secret(field, node.value) or field.startswith("plugins.env.")
        for name, default in (found.groups() for found in VARIABLE.finditer(node.value)):
            if name and default is None and (unneeded or _SECRET_VARIABLE.search(name)):
                yield name, f"stand-in-for-a-secret-called-{name}"


class Secret:
    """Collects the keys that the operator must put in it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.keys: dict[str, str] = {}  # with what each holds

    def require(self, key: str, holds: str) -> str:
        self.keys.setdefault(key, holds)
        return key

    def new_key(self, place: str, holds: str) -> str:
        """A new key of the Secret, which is also a valid variable name."""
        key = "CORDIS_" + re.sub("[^A-Z0-9]+", "_", place.upper()).strip("_")
        while key in self.keys:
            key += "_"
        return self.require(key, holds)

    def reference(self, place: str, text: str) -> str:
        """What stands in the gateway's configuration for a secret."""
        found = _REFERENCE.fullmatch(text)
        return text if found and found[1] else "${" + self.key_for(place, text) + "}"

    def key_for(self, place: str, text: str) -> str:
        """The key that holds the whole of a value."""
        found = _REFERENCE.fullmatch(text)
        holds = f"the value of {place}"
        return (
            self.require(found[2], holds) if found and not found[1] else self.new_key(place, holds)
        )

    def variable(self, name: str, key: str) -> dict[str, Any]:
        """An entry of a container's `env`. A key that nothing requires may be absent."""
        optional = {} if key in self.keys else {"optional": True}
        return {
            "name": name,
            "valueFrom": {"secretKeyRef": {"name": self.name, "key": key, **optional}},
        }
