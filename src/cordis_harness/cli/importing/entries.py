"""One client's server as one entry under `plugins:`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.mcp.sharing import sharing_advice
from cordis_harness.backends.offer import UnusableError
from cordis_harness.cli.importing.client_file import URL_KEYS
from cordis_harness.cli.importing.variables import Rewriter, Variable
from cordis_harness.config.plugin import is_http_url
from cordis_harness.core.secrets import may_name_a_secret

_TOOL_LISTS = {
    "include": ("includeTools", "enabled_tools"),
    "exclude": ("excludeTools", "disabledTools", "disabled_tools"),
}
_NOT_CARRIED_OVER = {
    "envFile": "list its variables under `env`",
    "timeout": "clients differ on its unit, so set `timeout_ms`",
    "tool_timeout_sec": "set `timeout_ms`",
    "oauth": "the gateway signs in with `headers` only",
    "auth": "the gateway signs in with `headers` only",
}
_HARMLESS_HEADERS = ("accept", "content-type", "user-agent")
_OPTION = re.compile(r"(--?[\w-]+|[A-Z_][A-Z0-9_]*)=(.*)", re.DOTALL)


class Entries:
    def __init__(self) -> None:
        self.plugins: dict[str, dict[str, Any]] = {}
        self.variables: dict[str, Variable] = {}
        self.notes: list[str] = []

    def add(self, given_name: str, settings: Any, workspace: Path) -> None:
        name = self._free_name(given_name)
        variables = self.variables.copy()
        try:
            entry = _entry(members(settings), workspace, Rewriter(name, workspace, variables))
        except UnusableError as reason:
            self.notes.append(f"{given_name} is left out: {reason}")
            return
        self.plugins[name] = {"name": name, "protocol": "mcp", **entry}
        self.variables = variables
        if name != given_name:
            self.notes.append(f"{given_name} is named {name}")
        if advice := sharing_advice(entry.get("command", ()), entry.get("env", {})):
            self.notes.append(f"{name} {advice}")
        self.notes += [
            f"{name}: `{key}` is not carried over; {advice}"
            for key, advice in _NOT_CARRIED_OVER.items()
            if settings.get(key)
        ]

    def _free_name(self, given: str) -> str:
        name = stem = re.sub(r"[^\w.-]+", "-", given).strip(".-")[:120] or "server"
        number = 1
        while name in self.plugins:
            number += 1
            name = f"{stem}-{number}"
        return name


def _entry(settings: dict[str, Any], workspace: Path, rewrite: Rewriter) -> dict[str, Any]:
    if settings.get("disabled") is True or settings.get("enabled") is False:
        raise UnusableError("it is disabled")
    if settings.get("command"):
        entry = _local(settings, workspace, rewrite)
    elif url := next(filter(None, (text_of(settings.get(key)) for key in URL_KEYS)), None):
        entry = _remote(url.strip(), settings, rewrite)
    else:
        raise UnusableError("it has neither `command` nor `url`")
    for ours, theirs in _TOOL_LISTS.items():
        if tools := [_word(tool) for key in theirs for tool in items_of(settings.get(key))]:
            entry[ours] = tools
    return entry


def _local(settings: dict[str, Any], workspace: Path, rewrite: Rewriter) -> dict[str, Any]:
    if isinstance(settings["command"], dict):  # as Zed once kept it
        settings = {**settings["command"], "command": settings["command"].get("path")}
    words = _command(settings)
    if Path(words[0]).name == "cordis" and "mcp" in words:
        raise UnusableError("it is a Cordis gateway itself")
    given_env = members(settings, "env") or members(settings, "environment")
    env = {name: _word(value) for name, value in given_env.items() if value is not None}
    env |= {name: f"${{{name}}}" for name in map(_word, items_of(settings.get("env_vars")))}
    entry: dict[str, Any] = {"command": []}
    for index, word in enumerate(words):
        option = _OPTION.fullmatch(word)
        flag = words[index - 1] if index and not word.startswith("-") else ""
        label = option[1] if option else flag if re.fullmatch(r"--?[\w-]+", flag) else ""
        value = rewrite.text(
            option[2] if option else word,
            label or f"argument {index}",
            is_secret=may_name_a_secret(label),
            left_alone=env,
        )
        entry["command"].append(f"{option[1]}={value}" if option else value)
    if directory := text_of(settings.get("cwd")):
        is_relative = not directory.startswith(("$", "~"))
        entry["path"] = rewrite.text(
            str(workspace / directory) if is_relative else directory, "cwd"
        )
    elif any(word[:1] not in "/" and os.path.exists(workspace / word) for word in words):
        entry["path"] = rewrite.text(str(workspace), "cwd")
    if env:
        entry["env"] = {
            k: rewrite.text(v, k, is_secret=may_name_a_secret(k)) for k, v in env.items()
        }
    return entry


def _command(settings: dict[str, Any]) -> list[str]:
    command, arguments = settings["command"], settings.get("args") or []
    if not isinstance(arguments, list):
        raise UnusableError("its `args` is not a list")
    words = [_word(word) for word in items_of(command) or [command]]
    if isinstance(command, str) and not arguments and not os.path.exists(command):
        try:  # some clients take a whole command line
            words = words if "\\" in command else shlex.split(command)
        except ValueError:
            raise UnusableError("its `command` has an unmatched quote") from None
    words += map(_word, arguments)
    if [word.lower().removesuffix(".exe") for word in words[:2]] == ["cmd", "/c"]:
        words = words[2:]  # only Windows needs it
    if not words:
        raise UnusableError("its `command` is empty")
    return words


def _remote(url: str, settings: dict[str, Any], rewrite: Rewriter) -> dict[str, Any]:
    if "{" not in url and not is_http_url(url):
        raise UnusableError("its URL does not start with http:// or https://")
    given = members(settings, "headers") or members(settings, "http_headers")
    headers = {name: _word(value).strip() for name, value in given.items() if value is not None}
    headers |= {k: f"${{{_word(v)}}}" for k, v in members(settings, "env_http_headers").items()}
    if variable := text_of(settings.get("bearer_token_env_var")):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    entry: dict[str, Any] = {"endpoint": rewrite.text(url, "url")}
    if headers:
        entry["headers"] = {
            name: rewrite.text(value, name, is_secret=name.lower() not in _HARMLESS_HEADERS)
            for name, value in headers.items()
        }
    return entry


def _word(value: Any) -> str:
    if not isinstance(value, str | int) or re.search("[\0\ud800-\udfff]", str(value)):
        raise UnusableError("one of its settings should be text, and is not")
    return value if isinstance(value, str) else json.dumps(value)
