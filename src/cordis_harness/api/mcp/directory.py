"""Which server a URI or a prompt's name belongs to, and what a client is told to call them.

A URI stays as it is if that leads back to its server. Otherwise it becomes `cordis://PLUGIN/URI`.
"""

import fnmatch
import glob
import re
import time
from collections.abc import Container, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from cordis_harness.api.mcp.exchange import Exchange, feature
from cordis_harness.backends.loose import members, text_of
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.tool_names import HASH_MARK, tool_names
from cordis_harness.core.events import CatalogChanged, Events, ServerNotice
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity
from cordis_harness.core.target import Dispatch, Target
from cordis_harness.policies import intake
from cordis_harness.toolset.selection import Selection
from cordis_protocol import mcp_features
from cordis_protocol.mcp_features import PROMPTS, READ, RESOURCES, TEMPLATES, scheme_of
from cordis_runtime import tasks

KEYS = {RESOURCES: "uri", TEMPLATES: "uriTemplate", PROMPTS: "name"}  # of each list's items
_QUALIFIED = "cordis://"
_GIVEN = ""  # in place of a plugin: the entry says which one gave out a URI
_WEB = ("http", "https")  # a client fetches these for itself
_EXPRESSION = re.compile(r"\{[^}]*\}")
_LIST_TIMEOUT_MS = 20_000  # one server must not hold up the list of all
_REMEMBER_S = 30
_MAX_REMEMBERED = 8 * 2**20  # characters

Keys = dict[str, dict[str, None]]  # by request


class Directory:
    """Lists are never cached. Only their keys are kept, briefly, and for one principal each."""

    def __init__(self, catalog: Catalog, dispatch: Dispatch, events: Events) -> None:
        self._catalog, self._dispatch = catalog, dispatch
        self._remembered: dict[tuple[Identity, str, str], tuple[float, int, dict[str, None]]] = {}
        self._size = 0
        events.subscribe(CatalogChanged, self._forget_lists)
        events.subscribe(ServerNotice, self._on_notice)

    async def settled(self) -> None:
        await self._catalog.settled()

    def serving(self, request: str, caller: Caller, selection: Selection) -> dict[str, Target]:
        """By plugin: those that serve the request, and that the caller may use."""
        targets = self._catalog.index.features.get(mcp_features.PREFIX + request, {}).values()
        return {t.plugin: t for t in targets if selection.shows(caller, t.plugin, t)}

    async def fetch(self, exchange: Exchange, plugin: str, request: str) -> list[Any] | Failure:
        """The principal's own list, less any item without its key."""
        call = exchange.new_call(feature(plugin, request), {})
        call.progress = None
        intake.apply_bounds(call, {"timeout_ms": _LIST_TIMEOUT_MS})
        result = (await self._dispatch.call(call)).result
        if isinstance(result, Failure):
            return result
        items = [item for item in result.value if text_of(members(item).get(KEYS[request]))]
        keys = dict.fromkeys(item[KEYS[request]] for item in items)
        self._remember((call.request.principal.identity, plugin, request), keys)
        return items

    async def find_prompt(self, exchange: Exchange, name: str) -> tuple[str, str] | None:
        """The plugin, and its own name for it. Raises Failure if that cannot be asked."""
        plugins = self.serving(PROMPTS, exchange.caller, exchange.selection)
        named = [p for p in plugins if HASH_MARK in name or name.partition("__")[0] == p]
        failure = None
        for fresh in (False, True):  # a server need not tell of a new one
            for plugin in named:
                own = await self._keys(exchange, plugin, PROMPTS, fresh=fresh)
                if isinstance(own, Failure):
                    failure = own
                elif found := dict(zip(prompt_names(plugin, own), own, strict=True)).get(name):
                    return plugin, found
            if failure:
                raise failure.replace(status=200)
        return None

    async def find_resource(self, exchange: Exchange, uri: str) -> tuple[str, str] | None:
        """The plugin, and its own URI. Raises Failure if that cannot be told."""
        readers = self.serving(READ, exchange.caller, exchange.selection)
        if uri.startswith(_QUALIFIED):
            plugin, _, own = uri.removeprefix(_QUALIFIED).partition("/")
            return (unquote(plugin), own) if own and unquote(plugin) in readers else None
        candidates = _claimants(readers, uri)
        if not candidates:
            giver = self._giver(exchange, uri)
            candidates = [giver] if giver in readers else list(readers)
        if len(candidates) > 1:
            candidates = await self._find_owners(exchange, candidates, uri)
        if len(candidates) > 1:
            choices = " or ".join(qualified(plugin, uri) for plugin in candidates)
            message = "Several servers have this resource"
            raise Failure("invalid_params", message, status=200, suggestion=f"use {choices}")
        return (candidates[0], uri) if candidates else None

    async def shown(
        self,
        exchange: Exchange,
        plugin: str,
        uris: Iterable[str],
        *,
        are_templates: bool = False,
        embedded: Container[str] = (),
    ) -> dict[str, str]:
        """What the client is to call each of a plugin's URIs. `embedded` came with their text."""
        readers = self.serving(READ, exchange.caller, exchange.selection)
        lists: dict[str, Keys | Failure] = {}

        async def leads_back(uri: str) -> bool:
            if uri.startswith(_QUALIFIED):  # the server is another gateway
                return False
            claimants = _claimants(readers, uri)
            if len(readers) == 1 or (claimants == [plugin] and "{" not in scheme_of(uri)):
                return True
            if plugin not in claimants:
                needs_no_read = uri in embedded or scheme_of(uri) in _WEB
                return needs_no_read and not claimants and self._claim(exchange, plugin, uri)
            if missing := [name for name in claimants if name not in lists]:
                lists.update(await self._lists(exchange, missing))
            known = {n: keys for n in claimants if not isinstance(keys := lists[n], Failure)}
            if len(known) < len(claimants):
                return False
            if are_templates:
                return not any(_overlaps(known[n], uri) for n in claimants if n != plugin)
            return _owners(known, uri) == [plugin]

        return {
            uri: uri if plugin not in readers or await leads_back(uri) else qualified(plugin, uri)
            for uri in uris
        }

    async def with_shown_links(
        self, exchange: Exchange, plugin: str, blocks: list[Any]
    ) -> list[Any]:
        """Content blocks, with links and embedded resources that the client can read."""
        uris = list(map(_uri_in, blocks))
        linked = {_uri_in(block) for block in blocks if block["type"] == "resource_link"}
        shown = await self.shown(exchange, plugin, filter(None, uris), embedded={*uris} - linked)
        return [
            block
            if not uri
            else block | {"resource": block["resource"] | {"uri": shown[uri]}}
            if block["type"] == "resource"
            else block | {"uri": shown[uri]}
            for block, uri in zip(blocks, uris, strict=True)
        ]

    def _claim(self, exchange: Exchange, plugin: str, uri: str) -> bool:
        """If nobody lists its scheme, it belongs to the first server to give it to the user."""
        if self._giver(exchange, uri) not in ("", plugin):
            return False
        self._remember((exchange.principal.identity, _GIVEN, uri), {plugin: None})
        return True

    def _giver(self, exchange: Exchange, uri: str) -> str:
        kept = self._remembered.get((exchange.principal.identity, _GIVEN, uri))
        return next(iter(kept[2])) if kept else ""

    async def _find_owners(self, exchange: Exchange, plugins: list[str], uri: str) -> list[str]:
        """Raises Failure if it may be that of a server that cannot be asked."""
        for fresh in (False, True):  # a server need not tell of a new one
            lists = await self._lists(exchange, plugins, fresh=fresh)
            if owners := _owners(lists, uri):
                return owners
            if failed := [keys for keys in lists.values() if isinstance(keys, Failure)]:
                raise failed[0].replace(status=200)
        return []

    async def _lists(
        self, exchange: Exchange, plugins: list[str], *, fresh: bool = False
    ) -> dict[str, Keys | Failure]:
        async def of_plugin(plugin: str) -> Keys | Failure:
            both = {}
            for request in (RESOURCES, TEMPLATES):
                keys = await self._keys(exchange, plugin, request, fresh=fresh)
                if isinstance(keys, Failure):
                    return keys
                both[request] = keys
            return both

        return dict(zip(plugins, await tasks.gather(map(of_plugin, plugins)), strict=True))

    async def _keys(
        self, exchange: Exchange, plugin: str, request: str, *, fresh: bool = False
    ) -> dict[str, None] | Failure:
        kept = self._remembered.get((exchange.principal.identity, plugin, request))
        if kept and not fresh and time.monotonic() < kept[0]:
            return kept[2]
        items = await self.fetch(exchange, plugin, request)
        if isinstance(items, Failure):
            return items
        return dict.fromkeys(item[KEYS[request]] for item in items)

    def _remember(self, place: tuple[Identity, str, str], keys: dict[str, None]) -> None:
        self._forget([place])
        size = 1000 + len(str(place)) + sum(map(len, keys))
        self._remembered[place] = (time.monotonic() + _REMEMBER_S, size, keys)
        self._size += size
        while self._size > _MAX_REMEMBERED:
            self._forget([next(iter(self._remembered))])

    def _forget(self, places: list[tuple[Identity, str, str]]) -> None:
        self._size -= sum(self._remembered.pop(place, (0, 0))[1] for place in places)

    def _forget_lists(self, _: CatalogChanged) -> None:
        self._forget([place for place in self._remembered if place[1] != _GIVEN])

    def _on_notice(self, notice: ServerNotice) -> None:
        if notice.method in (mcp_features.RESOURCES_CHANGED, mcp_features.PROMPTS_CHANGED):
            self._forget([place for place in self._remembered if place[1] == notice.plugin])


def prompt_names(plugin: str, own: Iterable[str]) -> list[str]:
    return tool_names([(plugin, name) for name in own])


def qualified(plugin: str, uri: str) -> str:
    """The URI is not escaped, so that a template stays one."""
    return f"{_QUALIFIED}{quote(plugin, safe='')}/{uri}"


def _uri_in(block: dict[str, Any]) -> str:
    if block["type"] == "resource":
        return text_of(members(block, "resource").get("uri"))
    return text_of(block.get("uri")) if block["type"] == "resource_link" else ""


def _claimants(readers: dict[str, Target], uri: str) -> list[str]:
    scheme = scheme_of(uri)
    return [name for name, t in readers.items() if scheme in t.method.spec.meta["schemes"]]


def _owners(lists: Mapping[str, Keys | Failure], uri: str) -> list[str]:
    """Those that list it, or else those with a template for it."""
    known = {name: keys for name, keys in lists.items() if not isinstance(keys, Failure)}
    exact = [
        name for name, keys in known.items() if uri in keys[RESOURCES] or uri in keys[TEMPLATES]
    ]
    return exact or [
        name for name, keys in known.items() if any(_fits(uri, t) for t in keys[TEMPLATES])
    ]


def _fits(uri: str, template: str) -> bool:
    """An expression stands for any text. The server has the last word."""
    return fnmatch.fnmatchcase(uri, "*".join(map(glob.escape, _EXPRESSION.split(template))))


def _overlaps(rival: Keys, template: str) -> bool:
    """Whether a URI from the template could be the rival's too."""
    start = template.partition("{")[0]
    starts = (other.partition("{")[0] for other in rival[TEMPLATES])
    return any(_fits(uri, template) for uri in rival[RESOURCES]) or any(
        start.startswith(other) or other.startswith(start) for other in starts
    )
