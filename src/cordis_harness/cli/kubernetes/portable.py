"""A configuration as its author wrote it, made fit to leave this machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cordis_harness.cli.kubernetes import secrets
from cordis_harness.cli.kubernetes.text import AsTyped
from cordis_harness.config.harness import ConfigFile
from cordis_harness.lock.file import lock_path
from cordis_protocol.findings import ConfigError, Place, dotted, read_file
from cordis_runtime import yaml_tree
from cordis_runtime.yaml_file import is_null
from cordis_runtime.yaml_tree import Node

_STAYS_HERE = ("data_dir", "plugins.path", "plugins.image")
_SECRET_FILES = ("tls_key", "client_key", "token_file")


class Portable:
    """A portable config. `settings` is plain data, with no expanded variable and no secret.

    The files that it names are in `files`, or in `secret_files` if they hold a key.
    """

    def __init__(self, path: Path, environ: Mapping[str, str], secret: secrets.Secret) -> None:
        root = yaml_tree.parse(read_file(path), path)
        self.config = ConfigFile(path, dict(secrets.stand_ins(root)) | dict(environ))
        self.files: dict[str, bytes] = {}  # by path, from the configuration's directory
        self.secret_files: dict[str, str] = {}  # by path, the Secret's key
        if os.path.lexists(lock := lock_path(self.config)):  # or every tool would be served
            self.files[lock.name] = read_file(lock)
        self._secret = secret
        self.settings: dict[str, Any] = self._copy(root, self.config.settings, ()) or {}

    def add_file(self, path: Path, place: Place) -> str:
        """Adds a file, and gives its new path. It keeps its name, which may be a pipeline's id."""
        try:
            data = None if place[-1] in _SECRET_FILES else read_file(path)
        except ConfigError as error:
            raise ConfigError(self.config.file.finding(place, str(error))) from None
        if data is None or b"PRIVATE KEY-----" in data:
            key = self._secret.new_key(self.named(place), f"the file {path.name}")
            self.secret_files[f"secrets/{key}"] = key
            return f"secrets/{key}"
        moved = f"files/{len(self.files)}/{path.name}"
        self.files[moved] = data
        return moved.replace("${", "$${")

    def named(self, place: Place) -> str:
        """The place with a plugin's name for its index, so that a new entry renames no key."""
        if place[0] == "plugins":
            place = ("plugins", self.config.settings.plugins[int(place[1])].name, *place[2:])
        return dotted(place)

    def _copy(self, node: Node, typed: Any, place: Place) -> Any:
        """Walks the text beside the settings read from it, which say what each part is."""
        if is_null(node):
            return AsTyped(node.value) if isinstance(typed, str) else None
        if isinstance(typed, tuple | list):
            items = node.value if isinstance(node.value, list) else [node]
            return [self._copy(n, typed[i], (*place, i)) for i, n in enumerate(items)]
        if isinstance(node.value, dict):
            is_struct = isinstance(typed, msgspec.Struct)
            known = msgspec.structs.asdict(typed) if is_struct else typed
            return {
                key: self._copy(child, known[key], (*place, key))
                for key, child in node.value.items()
                if key in known and _field((*place, key)) not in _STAYS_HERE
                if not (is_struct and is_null(child) and known[key] is not None)
            }
        if isinstance(typed, Path):
            return self.add_file(typed, place)
        text = str(node.value)
        if secrets.is_secret(_field(place), text) or self._is_secret_argument(place):
            return self._secret.reference(self.named(place), text)
        return AsTyped(text) if node.plain else text

    def _is_secret_argument(self, place: Place) -> bool:
        match place:
            case ("plugins", int(plugin), "command", int(index)) if index:
                entry = self.config.settings.plugins[plugin]
                pair = entry.command[index - 1 : index + 1]
                return not entry.image and secrets.is_secret_argument(*pair)
        return False


def _field(place: Place) -> str:
    return ".".join(step for step in place if isinstance(step, str))
