"""One target as models see it."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from cordis_harness.catalog import params
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.toolset.listed import Listed
from cordis_protocol import mcp
from cordis_protocol.contract import Method
from cordis_protocol.kept import Shelf

T = TypeVar("T")
_LISTED = Shelf(max_count=2048, max_size=0)
# A number for each kind of view. Keyed by those, a tool's views are no work for the collector.
_VIEW_KEYS = defaultdict[tuple[Any, ...], int](itertools.count().__next__)


class Tool:
    """A target under the name that models see, with its cached listings.

    It takes over those of `earlier`, the same method before a change, if they still hold.
    """

    def __init__(self, name: str, target: Target, earlier: "Tool | None" = None) -> None:
        self.name = name
        self.target = target
        self._views: dict[int, Any] = {}
        curation = target.curation
        if not (curation.hide or curation.fixed) and curation.description is None:
            self.method = target.method  # here, as `cached_property` would give each tool a dict
        if earlier and earlier.name == name and _look_alike(earlier.target, target):
            self._views = earlier._views

    @functools.cached_property
    def method(self) -> Method:
        """The contract as curated. It is for reading; calls are held to the target's."""
        method, curation = self.target.method, self.target.curation
        unlisted = {*curation.hide, *curation.fixed}
        schema, spec = method.input, method.spec
        if unlisted:
            schema = params.without(schema, given=set(curation.fixed), unlisted=unlisted)
        examples = tuple(
            {"input": {name: value for name, value in example.items() if name not in unlisted}}
            for example in method.example_inputs()
        )
        spec = msgspec.structs.replace(
            spec, description=self.description, examples=examples,
            input_schema=schema, output_schema=method.output,
        )  # fmt: skip
        return Method(spec, method.instructions)

    @property
    def description(self) -> str:
        target = self.target
        own = target.curation.description
        return own or target.method.spec.description or f"Calls {target.id}."

    @functools.cached_property
    def mirrored(self) -> mcp.Mirrored:
        return mcp.mirrored_params(self.method.input.source)

    @_LISTED.keeps(lambda tool, _: 0)
    def listed(self) -> Listed:
        return Listed(self.method)

    @functools.cached_property
    def without_schemas(self) -> "Tool":
        anything = {"input_schema": {"type": "object"}, "output_schema": {}}
        method = Method(msgspec.structs.replace(self.target.method.spec, **anything))
        return Tool(self.name, dataclasses.replace(self.target, method=method))

    def shown_to(self, caller: Caller) -> "Tool":
        """A result that may be cut cannot be promised to fit the output schema."""
        if not (result_limit(caller, self.target) and self.target.lists_output):
            return self
        unpromised = dataclasses.replace(self.target, lists_output=False)
        tool = Tool(self.name, unpromised)
        tool._views = self._views.setdefault(_VIEW_KEYS[Tool.shown_to,], {})
        return tool

    def view(self, make: Callable[..., T], *options: Any) -> T:
        """`make(self, *options)`, kept until what models see of the target changes."""
        key = _VIEW_KEYS[make, *options]
        if key not in self._views:
            self._views[key] = make(self, *options)
        return self._views[key]  # type: ignore[no-any-return]


def result_limit(caller: Caller, target: Target | None) -> int | None:
    """The lower of the key's and the method's `max_result_chars`."""
    of_key, own = caller.max_result_chars, target.curation.max_result_chars if target else None
    return min(of_key, own) if of_key and own else of_key or own


def _look_alike(old: Target, new: Target) -> bool:
    return (
        (old.id, old.idempotent, old.lists_output) == (new.id, new.idempotent, new.lists_output)
        and (old.curation is new.curation or old.curation == new.curation)
        and (old.method is new.method or old.method.digest == new.method.digest)
    )
