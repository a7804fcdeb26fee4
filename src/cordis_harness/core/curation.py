"""What an operator has changed about how a target is offered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cordis_protocol.schema import Schema


@dataclass(frozen=True, slots=True)
class Curation:
    tool_name: str | None = None
    description: str | None = None
    hide: tuple[str, ...] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)  # as written, so with expressions
    enabled: bool = True
    max_result_chars: int | None = None
    refusal: str | None = None  # why it cannot be served with these settings
    # The input schema with no `fixed` param required. None if there is none.
    input: Schema | None = field(default=None, compare=False)


UNCURATED = Curation()
