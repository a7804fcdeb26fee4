"""A new plugin's files."""

import hashlib
import importlib.metadata
import importlib.resources
import re
import string
import zipfile
from collections.abc import Iterator
from pathlib import Path

from cordis_protocol.findings import ConfigError, Finding
from cordis_protocol.token import base64url

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([_.-][A-Za-z0-9]+)*")
_MAX_NAME = 64
_PACKAGES = ("cordis_protocol", "cordis_runtime", "cordis_sdk", "cordis_client", "cordis_harness")
_WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: cordis\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def make_plugin(directory: Path) -> list[Path]:
    """The files made. The plugin is named after its directory, which must be new or empty."""
    name = directory.resolve().name
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise ConfigError(
            f"{name!r} cannot name a plugin: start with a letter, and use up to {_MAX_NAME} "
            "ASCII letters and digits, joined by '-', '_' or '.'"
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(entry.name not in (".git", ".venv") for entry in directory.iterdir()):
            raise ConfigError(f"{directory} is not empty; choose another name")
        made = [_write_wheel(directory / "vendor")]
        values = {"name": name, "image": name.lower(), "wheel": made[0].name}
        for template in importlib.resources.files(__package__).joinpath("templates").iterdir():
            made.append(directory / template.name.removesuffix(".in").replace("dot-", "."))
            text = string.Template(template.read_text("utf-8")).substitute(values)
            made[-1].write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(Finding(f"cannot be made: {error.strerror}", directory)) from None
    return sorted(made)


def _write_wheel(directory: Path) -> Path:
    """Packs this copy of Cordis. No index has it, and an image could not see a path to it."""
    installed = importlib.metadata.distribution("cordis-harness")
    stem = f"cordis_harness-{installed.version}"
    info = f"{stem}.dist-info"
    files = dict(_package_files())
    files[f"{info}/WHEEL"] = _WHEEL_FILE.encode()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    directory.mkdir()
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _package_files() -> Iterator[tuple[str, bytes]]:
    site = Path(__file__).parents[3]
    for file in sorted(file for package in _PACKAGES for file in (site / package).rglob("*")):
        inside = file.relative_to(site)
        if file.is_file() and not any(p.startswith((".", "__pycache__")) for p in inside.parts):
            yield inside.as_posix(), file.read_bytes()


def _digest(data: bytes) -> str:
    return base64url(hashlib.sha256(data).digest()).decode()
