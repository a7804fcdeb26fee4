"""Packs the installed SDK as the wheel `cordis-sdk`, which no package index has."""

import hashlib
import importlib.metadata
import importlib.resources
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from cordis_protocol import __version__
from cordis_protocol.token import base64url

_PACKAGES = ("cordis_protocol", "cordis_runtime", "cordis_sdk")
_LIBRARIES = (
    "granian",
    "jsonschema-rs",
    "msgspec",
    "psutil",
    "pyjwt",
    "regex",
    "ruamel.yaml",
    "uvloop",
)
# `cordis-harness` has the same packages. In a directory of their own, neither distribution
# overwrites or removes the other's files, and Python finds the whole Cordis first.
_HOME = "cordis-sdk"
_WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: cordis\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_REQUIREMENT = re.compile(r"([\w.-]+)(?:\[.*?\])?([^;]*)(?:;.*\bextra == .(\w+))?")


def write_wheel(directory: Path) -> Path:
    stem = f"cordis_sdk-{__version__}"
    info = f"{stem}.dist-info"
    files = dict(_package_files())
    files["cordis_sdk.pth"] = f"{_HOME}\n".encode()
    files[f"{info}/WHEEL"] = _WHEEL_FILE.encode()
    files[f"{info}/METADATA"] = "".join(f"{key}: {value}\n" for key, value in _metadata()).encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    directory.mkdir()
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def _metadata() -> Iterator[tuple[str, str]]:
    """Its libraries have the gateway's bounds, so that the two can share an environment."""
    installed = importlib.metadata.distribution("cordis-harness")
    yield "Metadata-Version", "2.1"
    yield "Name", "cordis-sdk"
    yield "Version", __version__
    yield "Summary", "What a Cordis plugin needs"
    yield "Requires-Python", installed.metadata["Requires-Python"]
    found = [m for text in installed.requires or () if (m := _REQUIREMENT.match(text))]
    bounds = {_normal(match[1]): match[2].strip() for match in found}

    def required(name: str) -> str:
        return name + bounds.get(_normal(name.partition("[")[0]), "")

    yield from (("Requires-Dist", required(name)) for name in _LIBRARIES)
    extras = {
        "discovery": ["pyqwest"],
        "eddsa": ["pyjwt[crypto]"],
        "otlp": [match[1] for match in found if match[3] == "otlp"],
    }
    for extra, names in extras.items():
        yield "Provides-Extra", extra
        yield from (("Requires-Dist", f'{required(name)}; extra == "{extra}"') for name in names)


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        root = Path(str(importlib.resources.files(package)))
        for file in sorted([*root.rglob("*.py"), *root.glob("py.typed")]):
            if not file.name.startswith("."):
                yield f"{_HOME}/{file.relative_to(root.parent).as_posix()}", file.read_bytes()


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _digest(data: bytes) -> str:
    return base64url(hashlib.sha256(data).digest()).decode()
