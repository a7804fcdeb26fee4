"""`make docs`: writes the configuration reference and the editors' schemas from the settings."""

import ast
import inspect
import itertools
import json
import textwrap
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as types

from cordis_harness.config.harness import HarnessSettings
from cordis_harness.config.pipeline import PipelineSettings
from cordis_protocol.contract import ContractSpec
from cordis_runtime.yaml_file import type_info, type_options

DOCS = Path(__file__).parents[1] / "docs"
FILES = {
    "harness.yaml": ("harness", HarnessSettings),
    "plugin.yaml": ("plugin", ContractSpec),
    "A pipeline's file": ("pipeline", PipelineSettings),
}
HEAD = """\
# Reference of every setting

`make docs` writes this page from the settings classes. [Configuration](configuration.md) explains
how the files are read and which setting wins.
"""
SCALARS = {
    types.StrType: ("text", "string"),
    types.IntType: ("whole number", "integer"),
    types.FloatType: ("number", "number"),
    types.BoolType: ("true or false", "boolean"),
    types.CustomType: ("path", "string"),
}


def descriptions(struct: type) -> dict[str, str]:
    """The docstring under each field, inherited ones too."""
    found = {}
    for owner in reversed([c for c in struct.__mro__ if c.__module__.startswith("cordis_")]):
        body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].body
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def options(wanted: types.Type) -> list[types.Type]:
    return [option for option in type_options(wanted) if not isinstance(option, types.NoneType)]


def default_of(field: types.Field) -> Any:
    plain = isinstance(field.default, str | int | float) and field.default != ""
    return field.default if plain or (isinstance(field.default, tuple) and field.default) else None


class Page:
    """A table for each settings class, under the first place where it is used."""

    def __init__(self) -> None:
        self.lines = [HEAD]
        self._titles: dict[type, str] = {}
        self._waiting: list[tuple[types.StructType, str]] = []

    def add_file(self, title: str, model: type) -> None:
        self.lines.append(f"## {title}\n")
        self._table(type_info(model), "")
        while self._waiting:
            struct, place = self._waiting.pop(0)
            self.lines.append(f"### `{place}`\n")
            self._table(struct, f"{place}.")

    def _table(self, struct: types.StructType, prefix: str) -> None:
        said = descriptions(struct.cls)
        self.lines += ["| key | type | default | meaning |", "|---|---|---|---|"]
        for field in struct.fields:
            default = default_of(field)
            shown = (
                "required"
                if field.required
                else ""
                if default is None
                else f"`{json.dumps(default)}`"
            )
            kind = self._words(field.type, prefix + field.encode_name)
            meaning = said[field.name].replace("|", "\\|")
            self.lines.append(f"| `{field.encode_name}` | {kind} | {shown} | {meaning} |")
        self.lines.append("")

    def _words(self, wanted: types.Type, place: str) -> str:
        return " or ".join(self._word(option, place) for option in options(wanted))

    def _word(self, option: types.Type, place: str) -> str:
        if isinstance(option, types.StructType):
            if option.cls not in self._titles:
                self._titles[option.cls] = place
                self._waiting.append((option, place))
            anchor = "".join(c for c in self._titles[option.cls].lower() if c.isalnum() or c == "_")
            return f"[mapping](#{anchor})"
        if isinstance(option, types.CollectionType):
            return f"list of {self._words(option.item_type, f'{place}[]')}"
        if isinstance(option, types.DictType):
            return f"name: {self._words(option.value_type, f'{place}.NAME')}"
        if isinstance(option, types.LiteralType):
            return ", ".join(f"`{value}`" for value in option.values)
        return SCALARS.get(type(option), ("any",))[0]


def schema(wanted: types.Type) -> dict[str, Any]:
    """As lenient as the loader: a key may be left empty, and one item may stand for a list."""
    choices = [choice for option in options(wanted) for choice in _choices(option)]
    return {} if {} in choices else {"anyOf": [*choices, {"type": "null"}]}


def _choices(option: types.Type) -> list[dict[str, Any]]:
    variable = {"type": "string", "pattern": r"\$\{"}
    if isinstance(option, types.StructType):
        said = descriptions(option.cls)
        fields = {
            f.encode_name: {"description": said[f.name], **schema(f.type)} for f in option.fields
        }
        required = [f.encode_name for f in option.fields if f.required]
        closed = {"patternProperties": {"^(x-|<<$)": {}}, "additionalProperties": False}
        return [{"type": "object", "properties": fields, "required": required, **closed}]
    if isinstance(option, types.CollectionType):
        item = schema(option.item_type)
        single = [c for c in item.get("anyOf", []) if c.get("type") not in ("object", "null")]
        return [{"type": "array", "items": item}, *single]
    if isinstance(option, types.DictType):
        return [{"type": "object", "additionalProperties": schema(option.value_type)}]
    if isinstance(option, types.LiteralType):
        spelt_as_numbers = [json.loads(v) for v in option.values if v[0].isdigit()]
        return [{"enum": [*option.values, *spelt_as_numbers]}, variable]
    if isinstance(option, types.StrType):
        return [{"type": ["string", "number", "boolean"]}]
    return [{"type": SCALARS[type(option)][1]}, variable] if type(option) in SCALARS else [{}]


def generated() -> dict[Path, str]:
    page, files = Page(), {}
    for title, (stem, model) in FILES.items():
        page.add_file(title, model)
        root = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
        text = msgspec.json.encode(root | _choices(type_info(model))[0]).decode()
        files[DOCS / "schemas" / f"{stem}.json"] = text + "\n"
    return files | {DOCS / "reference.md": "\n".join(page.lines)}


if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
