"""`cordis.lock`: the definitions that the operator has accepted."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from cordis_harness.config.harness import ConfigFile
from cordis_harness.config.hidden import LOCK_FILE
from cordis_harness.core.files import replace_file
from cordis_harness.lock.definitions import Definitions, read_packed
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding, read_file, readable

FORMAT = 1
Lock = dict[str, Definitions]  # by plugin

_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)
_REMEDY = "restore it, or delete it and run `cordis lock`"


class _Content(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    plugins: Lock


class _Outer(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    plugins: dict[str, msgspec.Raw]


def lock_path(config: ConfigFile) -> Path:
    return config.directory / LOCK_FILE


def read_lock(path: Path, *, packed: bool = False) -> Lock | None:
    """None if there is no such file. Raises ConfigError. `packed` is as for `definitions_of`."""
    if not os.path.lexists(path):
        return None
    data = read_file(path)
    with contextlib.suppress(msgspec.MsgspecError, ValueError, RecursionError):  # explained below
        if packed and (outer := msgspec.json.decode(data, type=_Outer)).format == FORMAT:
            return {name: read_packed(own) for name, own in outer.plugins.items()}
    try:
        content = json_codec.decode(data)
        found = content.get("format") if isinstance(content, dict) else None
        if type(found) is int and found > FORMAT:
            raise ConfigError(Finding(f"its format is {found}, which takes a newer Cordis", path))
        if found != FORMAT:
            raise ValueError(f"it lacks `format: {FORMAT}`")
        return msgspec.convert(content, _Content).plugins
    except ValueError as error:
        if conflict := _CONFLICT.search(data):
            line = data.count(b"\n", 0, conflict.start()) + 1
            raise ConfigError(
                Finding(f"a merge conflict is left in it; {_REMEDY}", path, line)
            ) from None
        cause = readable(str(error)) if isinstance(error, msgspec.ValidationError) else error
        raise ConfigError(Finding(f"not a lock file ({cause}); {_REMEDY}", path)) from None


def write_lock(path: Path, lock: Lock) -> None:
    """Raises ConfigError."""
    try:
        replace_file(path.resolve(), laid_out(_Content(FORMAT, lock)) + b"\n", mode=0o644)
    except OSError as error:
        raise ConfigError(Finding(f"cannot be written: {error.strerror}", path)) from None


def laid_out(value: Any) -> bytes:
    """JSON that is sorted and indented, so that it compares well line by line."""
    return msgspec.json.format(json_codec.encode_sorted(value), indent=1)
