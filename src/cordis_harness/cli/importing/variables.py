"""Rewrites a client's text for the gateway's config: secrets out, and placeholders in our form."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from cordis_harness.core.secrets import shows_a_secret

_LONG_WORD = re.compile(r"[A-Za-z0-9_+-]{20,}")
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"\$\{(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}"
    r"|\$\{input:(?P<input>[^}]+)\}"
    r"|\{env:(?P<braced>\w+)\}"
    r"|^\$(?P<bare>[A-Z_][A-Z0-9_]*)$",
    re.ASCII,
)
_EDITORS_OWN = {"userHome": "${HOME}", "pathSeparator": "/"}


@dataclass(frozen=True)
class Variable:
    purpose: str
    value: str | None = None  # if the client's file holds it


def holds_a_secret(text: str) -> bool:
    if shows_a_secret(text):
        return True
    return not _is_path(text) and any(map(_looks_random, _LONG_WORD.findall(text)))


def _looks_random(word: str) -> bool:
    return sum(map(str.isdigit, word)) > 2 or len(re.findall("[a-z][A-Z]", word)) > 3


def _is_path(text: str) -> bool:
    return text.startswith(("/", "./", "~/")) and ("." in text[2:] or os.path.isdir(text))


class Rewriter:
    """Rewrites one server's values. `variables` gathers what must be set, for all servers."""

    def __init__(self, plugin: str, workspace: Path, variables: dict[str, Variable]) -> None:
        self._plugin = plugin
        self._variables = variables
        self._known = _EDITORS_OWN | {"workspaceFolder": _escaped(str(workspace))}

    def text(
        self, text: str, label: str, *, is_secret: bool = False, left_alone: Container[str] = ()
    ) -> str:
        """Rewrites one value. `left_alone` names the placeholders that the server fills in."""
        placeholders = list(_PLACEHOLDER.finditer(text))
        if not placeholders:
            return self._literal(text, label, is_secret)
        pieces, position = [], 0
        for found in placeholders:
            pieces.append(self._literal(text[position : found.start()], label, is_secret=False))
            is_the_servers = found["name"] in left_alone
            pieces.append(_escaped(found[0]) if is_the_servers else self._ours(found, is_secret))
            position = found.end()
        return "".join([*pieces, self._literal(text[position:], label, is_secret=False)])

    def _literal(self, text: str, label: str, is_secret: bool) -> str:
        is_plain = text in ("", "true", "false") or (_is_path(text) and os.path.exists(text))
        if not (holds_a_secret(text) or (is_secret and not is_plain)):
            return _escaped(text)
        scheme = found[0] if (found := _SCHEME.match(text)) else ""
        variable = Variable(f"{self._plugin}'s {label}", text.removeprefix(scheme))
        # With the plugin's name in front, it cannot pick up some other program's API_KEY.
        prefix = _variable_name(self._plugin)
        name = stem = f"{prefix}_{_variable_name(label).removeprefix(prefix + '_')}"
        number = 1
        while self._variables.setdefault(name, variable) != variable:
            number += 1
            name = f"{stem}_{number}"
        return f"{scheme}${{{name}}}"

    def _ours(self, found: re.Match[str], is_secret: bool) -> str:
        name = found["name"] or found["braced"] or found["bare"] or _variable_name(found["input"])
        if name in self._known:
            return self._known[name]
        default = found["default"]
        if default is not None and not (default and (is_secret or holds_a_secret(default))):
            return f"${{{name}:-{default}}}"
        self._variables.setdefault(name, Variable(f"what {self._plugin} asks for", default))
        return f"${{{name}}}"


def _escaped(text: str) -> str:
    return text.replace("${", "$${")


def _variable_name(text: str) -> str:
    name = "_".join(re.findall("[A-Z0-9]+", text.upper()))
    return name if name[:1].isalpha() else f"MCP_{name}".rstrip("_")
