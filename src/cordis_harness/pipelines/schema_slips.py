"""Keys of a pipeline's `input_schema` that JSON Schema would ignore in silence."""

from collections.abc import Iterator
from typing import Any

from cordis_harness.pipelines.model import Pipeline
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import near_miss
from cordis_protocol.schema_lint import KEYWORDS, placed_slips
from cordis_protocol.subschemas import subschemas


def schema_slips(pipeline: Pipeline) -> Iterator[Finding]:
    def finding(steps: Place, message: str, *, is_fault: bool = True) -> Finding:
        return pipeline.file.finding(("input_schema", *steps), message, is_fault=is_fault)

    schema: Any = pipeline.settings.input_schema
    misspelt = dict(placed_slips(schema))
    for steps, message in misspelt.items():
        yield finding(steps, message, is_fault=steps[-1] != "format")  # anyone may coin a format
    for steps, part in subschemas(schema):
        for key in part:
            if key not in KEYWORDS and (*steps, key) not in misspelt and key[:2] != "x-":
                message = "JSON Schema ignores this key; a field goes under `properties`"
                yield finding((*steps, key), message, is_fault=False)
        required, fields = part.get("required"), part.get("properties", {})
        for index, name in enumerate(required) if isinstance(required, list) and fields else ():
            if name not in fields:
                meant = near_miss(name, fields.keys() - set(required or ()))
                message = f"`properties` has no {name!r}"
                message += f"; did you mean {meant!r}?" if meant else ""
                yield finding((*steps, "required", index), message, is_fault=bool(meant))
