"""A tool's name: stable, unique, and within what every model vendor and MCP client accepts."""

import hashlib
import re

MAX_LENGTH = 51  # with a client's `mcp__cordis__` before it, the 64 that vendors allow
_SEPARATOR = "__"
_WORDS = r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*"
# These hold no `__` and never have `_` at an end, so a name splits in only one way.
_PLAIN_PLUGIN = re.compile(_WORDS)
_AS_READ = str.maketrans(".-", "__")
_HASH_DIGITS = 8


def tool_name(plugin: str, method: str) -> str:
    """Only two methods of one plugin that differ in nothing but punctuation can share one."""
    if _PLAIN_PLUGIN.fullmatch(plugin):
        if _read_the_same(plugin, method) and len(plugin) <= MAX_LENGTH:
            return plugin
        groups = [group for group in map(_readable, re.split("[./]", method)) if group]
        name = _SEPARATOR.join([plugin, *groups])
        if groups and method.isascii() and len(name) <= MAX_LENGTH:
            return name
    return hashed_name(plugin, method)


def hashed_name(plugin: str, method: str) -> str:
    """Marked with `___`, which no other name holds."""
    room = MAX_LENGTH - len("___") - _HASH_DIGITS
    own = "" if _read_the_same(plugin, method) else _readable(method)
    prefix = _readable(plugin)[: max(12, room - len(_SEPARATOR) - len(own))]
    stem = _SEPARATOR.join(filter(None, (prefix, own)))[:room] or "tool"
    return f"{stem}___{hashlib.sha256(f'{plugin}/{method}'.encode()).hexdigest()[:_HASH_DIGITS]}"


def _read_the_same(plugin: str, method: str) -> bool:
    return plugin.translate(_AS_READ) == method.translate(_AS_READ)


def _readable(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9-]+", text))
