"""A pipeline's file."""

import glob
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta, field

from cordis_harness.config.policy import Fallback
from cordis_protocol.contract import Milliseconds, Settings


class NodeSettings(Settings, frozen=True, kw_only=True):
    ADVICE: ClassVar = {
        "depends_on dependsOn depends dependencies needs after requires next": (
            "a node waits for those that its expressions name; for any other order, "
            "write `edges: [{from: A, to: B}]` beside `nodes`"
        ),
        "when if unless only_if": "write `condition: EXPRESSION`; the node runs when it is true",
        "with input inputs params parameters arguments args": (
            "write `input_mapping: {PARAM: VALUE}`"
        ),
        "uses run template plugin method tool action call": "write `capability: PLUGIN/METHOD`",
        "withItems withParam with_items loop items matrix strategy": (
            "write `for_each: LIST`, and read `$.item` in `input_mapping`"
        ),
        "continue-on-error continueOn ignore_errors on_error catch default": (
            "write `fallback_strategy: skip`, or `fallback_strategy: {value: ...}`"
        ),
        "retry retries retry_count retryStrategy": (
            "retries are the plugin's: set `retry_count` in its entry in the gateway's file"
        ),
        "output outputs register": "a node's result is `$.ID.output`, and needs no declaring",
        "parallelism max-parallel": "write `max_concurrency`",
        "name": "write `id`, or `description`",
    }

    id: str
    """The name that expressions, edges and the report use."""
    capability: str
    """A plugin with one method, a unique method name, `plugin/method`, or another pipeline."""
    description: str = ""
    """What the node is for."""
    input_mapping: Any = None
    """The call's params, as literals and expressions; or one expression that gives them all."""
    condition: Any = None
    """An expression. The node is skipped when it is false."""
    for_each: Any = None
    """An expression that gives a list. The node makes one call for each `$.item`."""
    max_concurrency: Annotated[int, Meta(gt=0, le=1024)] | None = None
    """How many calls of a `for_each` run at once. Default 8."""
    timeout_ms: Milliseconds | None = None
    """The deadline of each call, in place of the plugin's own, in milliseconds."""
    required_context_fields: tuple[str, ...] = ()
    """Context fields that the caller must give. The node's token carries them."""
    context_token_fields: tuple[str, ...] = ()
    """Context fields that the node's token carries if the caller gave them."""
    fallback_strategy: tuple[Fallback, ...] = ()
    """What answers, tried in order, after any error of this node or of one before it."""
    backup_after_uncertain_write: bool = False
    """Says that a backup may run though the node's own write may have taken effect."""
    on_skipped_input: Literal["error", "skip"] = "error"
    """What happens when a param that the call needs comes from a skipped node."""


class EdgeSettings(Settings, frozen=True, kw_only=True):
    source: str = field(name="from")
    """The node that ends first."""
    to: str
    """The node that waits for it."""


class PipelineSettings(Settings, frozen=True, kw_only=True):
    ADVICE: ClassVar = {
        "steps jobs tasks stages dag templates": "write `nodes`, a list of `{id, capability}`",
        "input inputs params parameters arguments": "write `input_schema`, a JSON Schema",
        "result return returns output_schema": "write `output`, with expressions",
        "name id": "write `pipeline_id`",
    }

    pipeline_id: str | None = None
    """The name that it is called by. Default: the file's stem."""
    description: str = ""
    """What it does. Models read this."""
    input_schema: Any = None
    """A JSON Schema that the input must match. Top-level defaults are filled in."""
    required_context_fields: tuple[str, ...] = ()
    """Context fields without which a run is refused before any node starts."""
    require: str | None = None
    """An expression of `$.params`, `$.context` and `$.caller` that must be true of each run."""
    approval: bool | str | None = None
    """Whether a run first waits for a person: `true`, `writes` or an expression."""
    timeout_ms: Milliseconds | None = None
    """The deadline of a whole run, in milliseconds. Default: only each call's own."""
    nodes: tuple[NodeSettings, ...]
    """The calls."""
    edges: tuple[EdgeSettings, ...] = ()
    """Order beyond what the nodes' expressions already imply."""
    output: Any = UNSET
    """The result, written like a mapping. Default: the output of the nodes that end the graph."""


def matching_files(directory: Path, pattern: str) -> list[Path]:
    """A directory stands for the YAML files in it."""
    named = directory / os.path.expanduser(pattern)
    if os.path.isdir(named):
        return [*matching_files(named, "*.yaml"), *matching_files(named, "*.yml")]
    if os.path.exists(named):
        return [named]
    names = glob.glob(os.path.expanduser(pattern), root_dir=directory, recursive=True)
    return [directory / name for name in sorted(names) if (directory / name).is_file()]
