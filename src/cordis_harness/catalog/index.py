"""Finds a target by the names that a caller gives, showing only what that caller may see."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from functools import cached_property

from cordis_harness.catalog.tool_names import (
    HASH_MARK,
    by_configured_name,
    by_tool_name,
    unabridged_name,
)
from cordis_harness.core.call import Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_protocol.names import near_names, shorten
from cordis_protocol.pacing import paced

_MAX_COMPARED = 100  # comparing is slow, and a caller chooses how often it happens
_MAX_WORDS = 6  # of a name; those that share most of them are compared
_WORD = re.compile(r"[A-Z]?[a-z0-9]{2,}")


class Group:
    """One plugin's targets. It outlives an index, so a change costs only what has changed."""

    def __init__(self, targets: list[Target]) -> None:
        self.targets = [target for target in targets if target.kind != "feature"]
        self.features = [target for target in targets if target.kind == "feature"]
        self.by_method = {t.method.name: t for t in self.targets if t.kind != "unknown"}
        self.renamed = [target for target in self.targets if target.curation.tool_name]


def grouped(targets: Iterable[Target]) -> dict[str, Group]:
    by_plugin: defaultdict[str, list[Target]] = defaultdict(list)
    for target in paced(targets):
        by_plugin[target.plugin].append(target)
    return {plugin: Group(own) for plugin, own in paced(by_plugin.items())}


class Index:
    """The targets, by name. It is immutable: a change builds a new one, from groups by plugin.

    `withheld` has, by plugin, the methods that exist and are not served.
    """

    def __init__(
        self,
        targets: Iterable[Target] | dict[str, Group],
        discovered: Container[str] = (),
        withheld: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.groups = targets if isinstance(targets, dict) else grouped(targets)
        self._discovered, self._withheld = discovered, withheld or {}
        self.features: dict[str | None, dict[str | None, Target]] = {}  # by method, then plugin
        for group in self.groups.values():
            for target in group.features:
                self.features.setdefault(target.method.name, {})[target.plugin] = target
        self._by_plugin = {name: own.targets for name, own in self.groups.items() if own.targets}
        # These hold only what has been asked for, and exists.
        self._tools_of: dict[str, dict[str, Target]] = {}
        self._by_tool_name: dict[str, Target] = {}
        self._exact: dict[tuple[str | None, str | None], Target] = {}
        self._by_method: dict[str, list[Target]] = {}

    @cached_property
    def targets(self) -> list[Target]:
        """All but the features."""
        return list(itertools.chain.from_iterable(self._by_plugin.values()))

    def method(self, plugin: str | None, name: str | None) -> Target | None:
        """Whoever may call it."""
        group = self.groups.get(plugin or "")
        if target := group.by_method.get(name or "") if group else None:
            self._exact[plugin, name] = target
        return target

    def _named(self, name: str) -> list[Target]:
        """A discovered plugin can neither take a configured method's name nor make it ambiguous."""
        rivals = [own.by_method[name] for own in self.groups.values() if name in own.by_method]
        configured = [target for target in rivals if target.plugin not in self._discovered]
        withholding = (p for p, names in self._withheld.items() if name in names)
        if configured or any(plugin not in self._discovered for plugin in withholding):
            rivals = configured
        if rivals:
            self._by_method[name] = rivals
        return rivals

    @cached_property
    def tools(self) -> dict[str, Target]:
        """By tool name, and sorted, as a stable order keeps a vendor's prompt cache warm."""
        return by_tool_name([target for target in self.targets if target.kind != "unknown"])

    def tool(self, name: str) -> Target | None:
        """It names only one plugin's tools if it can, so a call after a change waits little."""
        if HASH_MARK in name:
            return self.tools.get(name) or self._unlisted.get(name)
        plugin = name.partition("__")[0]
        if name in self._renamed:
            return self._renamed[name] if self._renamed[name].curation.enabled else None
        if plugin in self._by_plugin and plugin not in self._tools_of:
            own = [target for target in self._by_plugin[plugin] if target.kind != "unknown"]
            others = [target for target in self._renamed.values() if target.plugin != plugin]
            self._tools_of[plugin] = by_tool_name([*others, *own])
        return self._tools_of.get(plugin, {}).get(name)

    @cached_property
    def _renamed(self) -> dict[str, Target]:
        return by_configured_name([t for own in self.groups.values() for t in own.renamed])

    @cached_property
    def _unlisted(self) -> dict[str, Target]:
        """A second name for each tool, which can be called but is not listed."""
        return {unabridged_name(t.plugin, t.method.name): t for t in self.tools.values()}

    def lookup(self, name: Name, caller: Caller) -> Target:
        """Raises Failure."""
        if name.form == "method":
            return self.find(name.text, name.method, caller)
        if name.form == "tool":
            return self._tool(name, caller)
        if name.form == "feature":
            return self._feature(name, caller)
        text = name.text or ""
        return self.resolve(text, caller) if name.form == "target" else self._pipeline(text, caller)

    def has_plugin(self, name: str) -> bool:
        return name in self._by_plugin

    def of_plugin(self, name: str) -> list[Target]:
        return self._by_plugin.get(name, [])

    def visible(self, caller: Caller) -> list[Target]:
        return [t for t in self.targets if t.kind != "unknown" and t.allows(caller)]

    def find(self, plugin: str | None, method: str | None, caller: Caller) -> Target:
        target = self._exact.get((plugin, method))
        if target is None and plugin is not None and method is not None:
            target = self.method(plugin, method)
        if target and target.allows(caller):
            return target
        if plugin is None and method is None:
            raise Failure("invalid_request", "Name a `plugin`, a `method` or both")
        if plugin is None:
            name = method or ""
            return self._only(self._by_method.get(name) or self._named(name), name, caller)
        own = self._by_plugin.get(plugin, [])
        if own and own[0].nodes and own[0].denies(caller):
            raise _forbidden(plugin)
        # The answer is the same whether or not it exists, so it gives nothing away.
        if not (
            caller.may(plugin, method) or (method is None and any(t.allows(caller) for t in own))
        ):
            raise _forbidden(f"{plugin}/{method}" if method else plugin)
        if method is not None or not own:
            self._refuse_withheld(plugin, method, caller)
        if own and own[0].kind == "unknown":
            return next((t for t in own if t.method.name == method), own[0])
        if own and method is not None:
            names = [t.method.name for t in own if t.allows(caller)]
            raise not_found(f"{plugin!r} has no method", method, names)
        return self._only(own, plugin, caller)

    def resolve(self, name: str, caller: Caller) -> Target:
        own = self._by_plugin.get(name, [])
        if len(own) == 1 and own[0].allows(caller):
            return own[0]
        if any(target.allows(caller) for target in self._by_method.get(name) or self._named(name)):
            return self.find(None, name, caller)
        plugin, slash, method = name.partition("/")
        return self.find(plugin, method if slash else None, caller)

    def _tool(self, name: Name, caller: Caller) -> Target:
        """A tool that the caller may not use is one that does not exist."""
        text = name.text or ""
        if not (target := self._by_tool_name.get(text)) and (target := self.tool(text)):
            self._by_tool_name[text] = target
        if target and target.allows(caller):
            return target
        # A model may hold a list from before a restart, of a plugin that is not back yet.
        for target in self._by_plugin.get(name.split()[0], [])[:1]:
            if target.kind == "unknown" and caller.may(target.plugin):
                raise Failure("unavailable", f"The plugin {target.plugin!r} is not up")
        if name.split()[1]:
            self._refuse_withheld(*name.split(), caller)
        known = (tool for tool, target in self.tools.items() if target.allows(caller))
        raise not_found("There is no tool", text, known)

    def _feature(self, name: Name, caller: Caller) -> Target:
        target = self.features.get(name.method, {}).get(name.text)
        if target and target.allows(caller):
            return target
        raise Failure("not_found", f"No such plugin serves {name.method}")

    def _pipeline(self, name: str, caller: Caller) -> Target:
        target = self._exact.get((name, name)) or self.method(name, name)
        if not (target.allows(caller) if target else caller.may(name, name)):
            raise _forbidden(name)
        if target and target.kind == "pipeline":
            return target
        known = (target.id for target in self.visible(caller) if target.kind == "pipeline")
        raise not_found("There is no pipeline", name, known)

    def _refuse_withheld(self, plugin: str, method: str | None, caller: Caller) -> None:
        for name in self._withheld.get(plugin, ()):
            if method in (None, name) and caller.may(plugin, name):
                message = "This tool is withheld until `cordis lock` accepts its definition"
                raise Failure("forbidden", message)

    def _only(self, matches: list[Target], name: str, caller: Caller) -> Target:
        allowed = [target for target in matches if target.allows(caller)]
        if len(allowed) == 1:
            return allowed[0]
        if allowed:
            choices = [target.id for target in allowed[:20]]
            message = f"{shorten(name)!r} is ambiguous"
            raise Failure("invalid_request", message, suggestion=f"use one of {', '.join(choices)}")
        for plugin in self._withheld:
            self._refuse_withheld(plugin, name, caller)
        names = (n for t in self.targets if t.allows(caller) for n in (t.plugin, t.method.name))
        raise not_found("There is no plugin, method or pipeline", name, dict.fromkeys(names))


def _forbidden(name: str) -> Failure:
    return Failure("forbidden", f"This caller may not call {shorten(name)!r}")


def not_found(what: str, name: str, known: Iterable[str]) -> Failure:
    candidates = list(known)
    if len(candidates) > _MAX_COMPARED:
        parts = dict.fromkeys((*_WORD.findall(shorten(name))[:_MAX_WORDS], name[:3], name[-3:]))
        shared = Counter(one for part in parts for one in candidates if part in one)
        candidates = [one for one, _ in shared.most_common(_MAX_COMPARED)]
    near = near_names(name, candidates)
    suggestion = f"did you mean {' or '.join(map(repr, near))}?" if near else None
    return Failure("not_found", f"{what} {shorten(name)!r}", near=near, suggestion=suggestion)
