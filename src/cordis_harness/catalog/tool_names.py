"""A tool's name: stable, unique, and within what every model vendor and MCP client accepts."""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from cordis_harness.core.target import Target
from cordis_protocol.pacing import paced

MAX_LENGTH = 51  # with a client's `mcp__cordis__` before it, the 64 that vendors allow
HASH_MARK = "___"  # which no name without a hash holds
_SEPARATOR = "__"
_WORDS = r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*"
# These hold no `__` and never have `_` at an end, so a name splits in only one way.
_PLAIN_PLUGIN = re.compile(_WORDS)
_PLAIN_METHOD = re.compile(rf"{_WORDS}(?:\.{_WORDS})*")
_WORD_START = re.compile(r"(?<=[_-])(?=[^_-])|(?<=[a-z0-9])(?=[A-Z])")
_AS_READ = str.maketrans(".-", "__")
_HASH_DIGITS = 8
_FILLER = re.compile(r"(?i)(for|of|the|in|an?)[_-]?")
_LONG_WORD = re.compile(r"^([A-Za-z]{4})[a-z]{2,}")


def by_tool_name(targets: Sequence[Target]) -> dict[str, Target]:
    """The enabled ones, sorted. No plugin that comes later can take a name that was configured."""
    usual = tool_names([(target.plugin, target.method.name) for target in targets])
    named = by_configured_name(targets)
    renamed = set(map(id, named.values()))
    for name, target in zip(usual, targets, strict=True):
        if id(target) not in renamed:
            named[_hashed(target.plugin, target.method.name) if name in named else name] = target
    return {name: named[name] for name in sorted(named) if named[name].curation.enabled}


def by_configured_name(targets: Sequence[Target]) -> dict[str, Target]:
    """Of two with the same `tool_name`, the first."""
    return {
        target.curation.tool_name: target
        for target in reversed(targets)
        if target.curation.tool_name and target.kind != "unknown"
    }


def tool_names(methods: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each plugin and method.

    Of those that would share one, the method that it spells exactly keeps it. Others get a hash.
    """
    names = [tool_name(*method) for method in paced(methods)]
    uses = Counter(names)
    return [
        name
        if uses[name] == 1 or (name != plugin and _PLAIN_METHOD.fullmatch(method))
        else _hashed(plugin, method)
        for name, (plugin, method) in zip(names, methods, strict=True)
    ]


@functools.lru_cache(1 << 16)  # each change of the catalog names every tool anew
def tool_name(plugin: str, method: str) -> str:
    """Only two methods of one plugin that differ in nothing but punctuation can share one."""
    if _PLAIN_PLUGIN.fullmatch(plugin):
        if _read_the_same(plugin, method) and len(plugin) <= MAX_LENGTH:
            return plugin
        own = _readable_method(method)
        if own and method.isascii() and len(name := plugin + _SEPARATOR + own) <= MAX_LENGTH:
            return name
    return _hashed(plugin, method)


def unabridged_name(plugin: str, method: str) -> str:
    """The name with a hash that is only cut to length. Saved prompts and clients may hold it."""
    return _hashed(plugin, method, abridge=False)


def _hashed(plugin: str, method: str, abridge: bool = True) -> str:
    room = MAX_LENGTH - len(HASH_MARK) - _HASH_DIGITS
    readable = _readable_method if abridge else _readable
    own = "" if _read_the_same(plugin, method) else readable(method)
    prefix = _readable(plugin)[: max(12, room - len(_SEPARATOR) - len(own))]
    if abridge:
        own = _abridged(own, room - len(prefix) - len(_SEPARATOR))
    stem = _SEPARATOR.join(filter(None, (prefix, own)))[:room] or "tool"
    digest = hashlib.sha256(f"{plugin}/{method}".encode()).hexdigest()
    return stem + HASH_MARK + digest[:_HASH_DIGITS]


def _abridged(text: str, room: int) -> str:
    """Drops fillers, then cuts the longest words short: a name with a word missing may mislead."""
    words = _WORD_START.split(text)
    if len(text) > room:
        words = [word for word in words if not _FILLER.fullmatch(word)]
    for index in sorted(range(len(words)), key=lambda at: (-len(words[at].strip("_-")), -at)):
        if sum(map(len, words)) > room:
            words[index] = _LONG_WORD.sub(r"\1", words[index])
    while len(words) > 3 and sum(map(len, words)) > room:
        del words[2]  # the first words say what is done, and the last ones to what
    return "".join(words)[: max(room, 0)].rstrip("_")


def _read_the_same(plugin: str, method: str) -> bool:
    return plugin.translate(_AS_READ) == method.translate(_AS_READ)


def _readable_method(method: str) -> str:
    return _SEPARATOR.join(filter(None, map(_readable, re.split("[./]", method))))


def _readable(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9-]+", text))
