"""Reads JSON that others wrote, where any part may be missing or of the wrong type."""

from typing import Any


def members(value: Any, *path: str) -> dict[str, Any]:
    """The object at `path`; empty if anything else is there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""
