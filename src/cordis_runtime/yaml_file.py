"""The one YAML loader: a file to typed values, or to faults with file, line and cause.

The wanted type decides how a scalar is read, so `version: 1.10` is the text "1.10". Where
any JSON is wanted, YAML 1.2's core schema decides.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from cordis_protocol import json_codec
from cordis_protocol.contract import Contract, ContractSpec
from cordis_protocol.findings import (
    ConfigError,
    Finding,
    Place,
    dotted,
    raise_faults,
    read_file,
    readable,
)
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime import yaml_tree
from cordis_runtime.yaml_tree import Node

T = TypeVar("T")

VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-((?:(?!\$\{)[^}])*))?\}|\$\{")
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {word: word[0] in "tT" for word in ("true", "True", "TRUE", "false", "False", "FALSE")}
_INTEGER = re.compile(r"[-+]?[0-9]+|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TOO_LONG_A_PATH = re.compile(rb"[^/]{256}|^.{2048}", re.DOTALL)  # the system would not look it up
_ANY = types.AnyType()
type_info: Callable[[Any], types.Type] = functools.cache(types.type_info)


class YamlFile:
    """A YAML file. With `environ`, values expand `${VAR}` and `${VAR:-default}`; `$${` escapes.

    `data` is the text, if it did not come from `path`.
    """

    def __init__(
        self, path: Path, environ: Mapping[str, str] | None = None, *, data: bytes | None = None
    ) -> None:
        self.path = path
        self._environ = environ
        self.data = read_file(path) if data is None else data
        self._root = yaml_tree.parse(self.data, path)
        self._faults: list[Finding] = []

    def read(self, model: type[T], *, ignore_others: bool = False) -> T:
        """The content as `model`: a msgspec type, or `object` for plain JSON values."""
        self._faults = []
        root = self._root
        if ignore_others and isinstance(root.value, dict):
            root = Node({k: n for k, n in root.value.items() if hasattr(model, k)}, root.line)
        data = self._value(root, type_info(model), ())
        raise_faults(self._faults)
        try:
            return msgspec.convert(data, model, dec_hook=self._relative_path)
        except msgspec.ValidationError as error:
            message, _, where = str(error).partition(" - at `$")
            place = locate(where.rstrip("`"), data, type_info(model), message)
            raise ConfigError(self.finding(place, readable(message))) from None

    def finding(self, place: Place, message: str, *, is_fault: bool = True) -> Finding:
        """A message about the value at `place`, on the line of the nearest node that exists."""
        prefix = f"{dotted(place)}: " if place else ""
        return Finding(prefix + message, self.path, self._nearest(place).line, is_fault)

    def is_blank(self, place: Place) -> bool:
        """Whether a key is there with nothing after it, which YAML reads as null."""
        node = self._nearest(place)
        return node.plain and node.value == ""

    def written(self, place: Place) -> str:
        """A scalar's text, before its variables are expanded."""
        text = self._nearest(place).value
        return text if isinstance(text, str) else ""

    def _nearest(self, place: Place) -> Node:
        node = self._root
        for step in place:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return node

    def _relative_path(self, wanted: type, value: Any) -> Any:
        if wanted is object:
            return value
        if not isinstance(value, str) or "\0" in value:
            raise TypeError("expected a path")
        if _TOO_LONG_A_PATH.search(value.encode()):
            raise TypeError("expected a path, and this is too long for one")
        return (self.path.parent / os.path.expanduser(value)).absolute()

    def _value(self, node: Node, wanted: types.Type, place: Place) -> Any:
        options = type_options(wanted)
        listed = _first(options, types.CollectionType)
        only_lists = all(isinstance(o, types.CollectionType | types.NoneType) for o in options)
        if only_lists and not isinstance(node.value, list) and not is_null(node):
            node = Node([node], node.line)  # one item, where a list of them is wanted
        if isinstance(node.value, list):
            item_type = listed.item_type if listed else _ANY
            return [self._value(n, item_type, (*place, i)) for i, n in enumerate(node.value)]
        if isinstance(node.value, str):
            return self._scalar(node.value, node.plain, options, place)
        if struct := _first(options, types.StructType):
            return self._struct(node.value, struct, place)
        mapping = _first(options, types.DictType)
        value_type = mapping.value_type if mapping else _ANY
        for key in node.value if isinstance(value_type, types.StrType) else ():
            if is_null(node.value[key]):
                self._fault((*place, key), 'no value is given; write "" for empty text')
        return {key: self._value(n, value_type, (*place, key)) for key, n in node.value.items()}

    def _struct(self, nodes: dict[str, Node], struct: types.StructType, place: Place) -> Any:
        fields = {field.encode_name: field for field in struct.fields}
        data = {}
        for key, node in nodes.items():
            field = fields.get(key)
            if field is None:
                holds_an_anchor = not place and _is_shared(node)
                if not key.startswith("x-") and not holds_an_anchor:
                    self._fault((*place, key), f"unknown key{_key_advice(key, struct)}")
            elif not is_null(node) or _takes_any(type_options(field.type)):
                data[key] = self._value(node, field.type, (*place, key))
        return data

    def _scalar(self, text: str, plain: bool, options: list[types.Type], place: Place) -> Any:
        typed = any(
            isinstance(o, types.IntType | types.FloatType | types.BoolType) for o in options
        )
        if self._environ is not None and re.fullmatch(r"\$[A-Z][A-Z0-9]*_[A-Z0-9_]+", text):
            self._fault(place, "a variable needs braces: write ${NAME}")
        if self._environ is not None and "${" in text:
            faults = len(self._faults)
            text = VARIABLE.sub(lambda found: self._expand(found, place), text)
            plain = typed and len(self._faults) == faults
        choices = _first(options, types.LiteralType)
        if choices and text not in choices.values and not _first(options, types.StrType):
            self._fault(place, _not_a_choice(text, choices, _first(options, types.StructType)))
        if not plain:
            return text
        if not typed and not _takes_any(options):
            wants_text = _first(options, types.StrType) or text not in _NULLS
            return text if wants_text else None
        try:
            return _core_value(text)
        except ValueError as error:
            self._fault(place, f"{error}; put it in quotes if it is text")
            return None

    def _expand(self, found: re.Match[str], place: Place) -> str:
        name, default = found.groups()
        if name is None:
            if found[0] == "${":  # left as text, it could end up as a key that anyone can read
                self._fault(place, "write ${NAME} or ${NAME:-default}, or $${ for the text ${")
            return "${"
        value = (self._environ or {}).get(name)
        if value is None and default is None:
            self._fault(place, f"the environment variable {name} is not set")
        return value or default or ""

    def _fault(self, place: Place, message: str) -> None:
        self._faults.append(self.finding(place, message))


def read_contract(path: Path) -> Contract:
    file = YamlFile(path)
    return Contract(file.read(ContractSpec), file.finding)


def _key_advice(key: str, struct: types.StructType) -> str:
    """A struct's `ADVICE` has the right form for keys that people bring from other tools."""
    advice = getattr(struct.cls, "ADVICE", {})
    for keys, form in advice.items():
        if key in keys.split():
            return f"; {form}"
    names = [field.encode_name for field in struct.fields]
    return did_you_mean(key, names) or (f"; the keys here are {', '.join(names)}" if advice else "")


def read_foreign(data: bytes, path: Path) -> Any:
    """JSON values from YAML that was not written for Cordis: an odd number, as 007, is text."""

    def value_of(node: Node) -> Any:
        if isinstance(node.value, dict):
            return {key: value_of(child) for key, child in node.value.items()}
        if isinstance(node.value, list):
            return [value_of(child) for child in node.value]
        try:
            return _core_value(node.value) if node.plain else node.value
        except ValueError:
            return node.value

    return value_of(yaml_tree.parse_foreign(data, path))


def _not_a_choice(text: str, choices: types.LiteralType, other: types.StructType | None) -> str:
    words = [str(value) for value in choices.values]
    mappings = [f"{{{field.encode_name}: ...}}" for field in other.fields] if other else []
    listed = ", ".join(words + mappings)
    return f"{shorten(text, 40)!r} is not one of {listed}{did_you_mean(text, words)}"


def _core_value(text: str) -> Any:
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _INTEGER.fullmatch(text):
        if re.match(r"[-+]?0[0-9]", text):
            raise ValueError("a number with a leading zero is ambiguous")
        return int(text, 0)
    if _NOT_JSON.fullmatch(text):
        raise ValueError("JSON has no infinity or NaN")
    return json_codec.exact_number(text) if _FLOAT.fullmatch(text) else text


def locate(where: str, data: Any, wanted: types.Type, message: str) -> Place:
    """msgspec's error path as a place. It hides mapping keys as `[...]`, so each is tried."""
    step = re.match(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]", where)
    if step is None:
        return ()
    options, rest = type_options(wanted), where[step.end() :]
    if step[1] and (struct := _first(options, types.StructType)):
        field = next(f for f in struct.fields if f.encode_name == step[1])
        return (step[1], *locate(rest, data[step[1]], field.type, message))
    if step[2] and (listed := _first(options, types.CollectionType)):
        return (int(step[2]), *locate(rest, data[int(step[2])], listed.item_type, message))
    mapping = _first(options, types.DictType)
    if mapping and isinstance(mapping.value_type, types.StructType):
        for key, value in data.items():
            try:
                msgspec.convert(value, mapping.value_type.cls)
            except msgspec.ValidationError as error:
                if str(error).startswith(message):
                    return (key, *locate(rest, value, mapping.value_type, message))
    return ()


def type_options(wanted: types.Type) -> list[types.Type]:
    if isinstance(wanted, types.Metadata):
        return type_options(wanted.type)
    if isinstance(wanted, types.UnionType):
        return [option for member in wanted.types for option in type_options(member)]
    return [wanted]


def _first(options: list[types.Type], kind: type[T]) -> T | None:
    return next((option for option in options if isinstance(option, kind)), None)


def _takes_any(options: list[types.Type]) -> bool:
    return _ANY in options or types.CustomType(object) in options


def _is_shared(node: Node) -> bool:
    children = node.value.values() if isinstance(node.value, dict) else ()
    return node.aliased or (bool(children) and all(child.aliased for child in children))


def is_null(node: Node) -> bool:
    return node.plain and node.value in _NULLS
