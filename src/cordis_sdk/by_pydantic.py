"""pydantic, made to read and write each type as msgspec does. Imported only if it is used."""

import base64
import functools
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    SchemaValidator,
    to_jsonable_python,
)
from pydantic_core import core_schema as core

from cordis_protocol.subschemas import subschemas
from cordis_sdk import exact, schemas
from cordis_sdk.conversions import InvalidValueError

_FOR_ANY_MODE = {"json": "always", "json-unless-none": "unless-none"}
_VALIDATORS = ("function-before", "function-after", "function-wrap", "function-plain")
_CLASSES = ("model", "dataclass", "definition-ref", "typed-dict")


class _Schemas(GenerateJsonSchema):
    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        config = self._config
        if (config.val_json_bytes if self.mode == "validation" else config.ser_json_bytes) == "hex":
            return {"type": "string", "contentEncoding": "base16", "pattern": "^([0-9a-fA-F]{2})*$"}
        bounds = {key: schema[key] for key in ("min_length", "max_length") if key in schema}
        return msgspec.json.schema(Annotated[bytes, msgspec.Meta(**bounds)])

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        bounds = self.ValidationsMapping.numeric if self.mode == "validation" else {}
        limits = {keyword: schema[key] for key, keyword in bounds.items() if key in schema}
        return {"type": "string", "format": "decimal"} | {k: float(v) for k, v in limits.items()}

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        is_aware = schema.get("tz_constraint") not in (None, "naive")
        return super().datetime_schema(schema) if is_aware else dict(schemas.DATETIME)

    def time_schema(self, schema: Any) -> dict[str, Any]:
        return dict(schemas.TIME)

    def timedelta_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "format": "duration"}

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        if schema.get("keys_schema", {}).get("type") == "bytes":
            raise TypeError("with pydantic, bytes cannot be a dict's keys; use str")
        return super().dict_schema(schema)

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described = super().model_schema(schema)
        if self.mode == "validation":
            is_open = schema["cls"].model_config.get("extra") == "ignore"
        else:
            is_open = "serialization" in schema  # its own serializer may add keys
            described |= _renamed(schema["cls"], described)
        return {"additionalProperties": True} | described if is_open else described

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        described = super().dataclass_schema(schema)
        is_input = self.mode == "validation"
        return described if is_input else described | _renamed(schema["cls"], described)

    def encode_default(self, dft: Any) -> Any:
        return base64.b64encode(dft).decode() if type(dft) is bytes else super().encode_default(dft)

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        described = super().generate(schema, mode)
        # Base64Bytes and its like do their own decoding, and say so with a format.
        for _, part in subschemas(described):
            if part.get("format") in ("base64", "base64url"):
                part.pop("contentEncoding", None)
        return described


class PydanticTypes:
    """The params and the result of one function. Raises TypeError."""

    def __init__(self, params: list[Parameter], returns: Any) -> None:
        # Under aliases, since a param may have a name that BaseModel uses itself.
        self._names = {f"field{index}": p.name for index, p in enumerate(params)}
        fields: dict[str, Any] = {
            field: (
                Annotated[p.annotation, pydantic.Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for field, p in zip(self._names, params, strict=True)
        }
        try:
            self._model = pydantic.create_model("Params", __config__={"extra": "forbid"}, **fields)
            self.input_schema = self._model.model_json_schema(schema_generator=_Schemas)
            self.output_schema = pydantic.TypeAdapter(returns).json_schema(
                mode="serialization", schema_generator=_Schemas
            )
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None
        del self.input_schema["title"]
        self.dump: Callable[[Any], Any] | None = _masking(returns, _dumper(returns))

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            # Not strict: the schema has passed, and JSON has no dates or tuples.
            converted = self._model.model_validate(given, strict=False)
        except pydantic.ValidationError as error:  # its own text would quote the value
            first = error.errors()[0]
            raise InvalidValueError(first["msg"], *_place(first["loc"], given)) from None
        return {name: getattr(converted, field) for field, name in self._names.items()}

    @staticmethod
    def plain(value: Any) -> Any:
        """As `exact.plain`, and for URLs, paths and the other types that only pydantic knows."""
        try:
            return exact.plain(value)
        except TypeError:
            try:
                return to_jsonable_python(value)
            except PydanticSerializationError as error:
                raise TypeError(str(error)) from None


def _renamed(kind: type, described: dict[str, Any]) -> dict[str, Any]:
    fields, declared = getattr(kind, "__pydantic_fields__", {}), described.get("properties", ())
    keys = {name: field.serialization_alias for name, field in fields.items()}
    renamed = {name: key for name, key in keys.items() if key in declared}
    return {schemas.RENAMED: renamed} if renamed else {}


def _dumper(annotation: Any) -> Callable[[Any], Any]:
    """Dumps to Python values, as pydantic's JSON would garble bytes and round numbers."""
    adapter = pydantic.TypeAdapter(annotation)
    schema, serializer = _as_for_json(adapter.core_schema), adapter.serializer
    if schema != adapter.core_schema:
        try:
            serializer = SchemaSerializer(schema, _use_prebuilt=False)
        except TypeError:
            raise TypeError("this type's serializers need a newer pydantic; upgrade it") from None
    return functools.partial(serializer.to_python, by_alias=True, warnings=False)


def _masking(annotation: Any, dump: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Only an instance masks its secrets, so a dict that stands for one is made into one."""
    schema = pydantic.TypeAdapter(annotation).core_schema
    if not _has_secret(schema):
        return dump
    validator = SchemaValidator(_taking_results(schema), _use_prebuilt=False)

    def masked(value: Any) -> Any:
        try:
            valid = validator.validate_python(value, strict=False, by_alias=True)
        except pydantic.ValidationError as error:  # its own text would quote the value
            first = error.errors()[0]
            raise InvalidValueError(first["msg"], *_place(first["loc"], value)) from None
        return dump(valid)

    return masked


def _has_secret(schema: Any) -> bool:
    if type(schema) in (dict, list, tuple):
        return any(map(_has_secret, schema.values() if type(schema) is dict else schema))
    is_own = getattr(schema, "__module__", None) == "pydantic.types"
    return is_own and "Secret" in getattr(schema, "__qualname__", "")


def _may_hold_secret(schema: Any) -> bool:
    return _has_secret(schema) or "definition-ref" in repr(schema)


def _taking_results(schema: Any) -> Any:
    """A core schema that takes a field by its own name or its JSON name, and skips other keys.

    It runs no validators: they are for input, and would run on instances for a second time.
    """
    if type(schema) in (list, tuple):
        return type(schema)(map(_taking_results, schema))
    if type(schema) is not dict:
        return schema
    kind = schema.get("type")
    is_node = isinstance(kind, str)  # else its keys are the names of fields
    copy = {k: v if is_node and k == "default" else _taking_results(v) for k, v in schema.items()}
    if kind in _VALIDATORS and not _has_secret(copy["function"]):
        inner = copy.get("schema", {})
        inner = (
            inner if inner.get("type") in _CLASSES or _may_hold_secret(inner) else {"type": "any"}
        )
        return inner | {"ref": copy["ref"]} if "ref" in copy else inner
    if kind in ("model-fields", "typed-dict", "dataclass-args"):
        fields = copy["fields"]
        named = fields.items() if type(fields) is dict else ((f["name"], f) for f in fields)
        for name, field in named:
            field["validation_alias"] = [[field.get("serialization_alias") or name], [name]]
    if is_node:
        for holder, key in (
            (copy, "extra_behavior"),
            (copy.get("config"), "extra_fields_behavior"),
        ):
            if holder and holder.get(key) == "forbid":
                holder[key] = "ignore"
    return copy


@functools.cache
def dumper(model: type) -> Callable[[Any], Any]:
    """For a model that no annotation has announced."""
    dump = _dumper(model)
    return lambda value: exact.to_builtins(dump(value), PydanticTypes.plain)


def _as_for_json(schema: Any) -> Any:
    """A core schema whose serializers act as they do for JSON, whatever the mode."""
    if type(schema) is list:
        return [_as_for_json(item) for item in schema]
    if type(schema) is not dict:
        return schema
    is_node = isinstance(schema.get("type"), str)  # else its keys are the names of fields
    copy = {k: v if is_node and k == "default" else _as_for_json(v) for k, v in schema.items()}
    own = copy.get("serialization") if is_node else None
    if own and not str(getattr(own.get("function"), "__module__", "")).startswith("pydantic."):
        if when := _FOR_ANY_MODE.get(own.get("when_used")):
            own["when_used"] = when
        if own.get("info_arg"):
            function = own["function"]
            own["function"] = lambda *given: function(*given[:-1], _JsonInfo(given[-1]))
        if copy["type"] == "model" and "function" in own:
            own["function"] = _given_only_fields(own["function"], copy["cls"])
    elif is_node and copy["type"] in ("set", "frozenset"):
        items = copy.get("items_schema", {})
        if items.get("type") in _CLASSES:  # each becomes a dict, which a set cannot hold
            as_list = core.list_schema(items)
            copy["serialization"] = core.plain_serializer_function_ser_schema(
                list, return_schema=as_list
            )
    return copy


def _given_only_fields(serializer: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """Its schema allows any key, so a dict that stands for the model loses the others here."""
    if model.model_config.get("extra") == "allow" or issubclass(model, pydantic.RootModel):
        return serializer
    fields = {name: field for name, field in model.model_fields.items() if not field.exclude}
    fields |= model.model_computed_fields
    keys = {name: getattr(f, "serialization_alias", f.alias) or name for name, f in fields.items()}
    keys |= {key: key for key in keys.values()}

    def serialize(value: Any, *rest: Any) -> Any:
        if isinstance(value, Mapping):
            value = {keys[key]: item for key, item in value.items() if key in keys}
        return serializer(value, *rest)

    return serialize


class _JsonInfo:
    """What a serializer is told about the dump."""

    mode = "json"

    def __init__(self, info: Any) -> None:
        self._info = info

    def mode_is_json(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._info, name)


def _place(location: tuple[str | int, ...], value: Any) -> list[str | int]:
    """The steps that lead into the value. pydantic adds others, which name a union's members."""
    place = []
    for step in location:
        steps = range(len(value)) if type(value) is list else value
        if type(value) in (list, dict) and step in steps:
            place.append(step)
            value = value[step]
    return place
