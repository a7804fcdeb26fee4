"""A plugin's runtime overrides, and how a JSON merge patch changes them."""

from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.fleet import Scaling
from cordis_harness.config.plugin import PluginConfig, Tuning
from cordis_harness.config.policy import RateLimit
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Place, dotted, readable
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.yaml_file import locate, type_info, type_options

T = TypeVar("T")
_ONLY_POLICY = "only policy can be changed here; edit the file and reload"


class Override(Tuning, frozen=True, kw_only=True):
    """What PATCH has set. Each field of `scaling` is set, and cleared, on its own."""

    scaling: dict[str, Any] | None = None  # type: ignore[assignment]

    def scaling_over(self, filed: Scaling | None) -> Scaling | None:
        """If the file has since changed to contradict an overridden bound, that bound holds."""
        if not self.scaling:
            return filed
        fields = as_json(filed or {}) | self.scaling
        least = fields.get("min", 1)
        if "max" in self.scaling:
            fields["min"] = min(least, fields["max"])
        else:
            fields["max"] = max(least, fields.get("max", 1))
        return msgspec.convert(fields, Scaling)


def patched(current: Override, patch: Any, filed: Tuning) -> Override:
    """The overrides after a merge patch, where `null` clears a setting. Raises ConfigError."""
    if not isinstance(patch, dict):
        raise ConfigError("send a JSON object of settings")
    for key in patch:
        if key in PluginConfig.__struct_fields__ and key not in Tuning.__struct_fields__:
            raise ConfigError(f"{key}: {_ONLY_POLICY}")
    merged = _merge(as_json(current), patch, type_info(Tuning), ()) or {}
    _complete_rate_limit(merged, filed)
    for name, own in _mapping(merged.get("methods")).items():
        _complete_rate_limit(own, filed.methods.get(name))
    if patch.get("scaling") and isinstance(scaling := merged.get("scaling"), dict):
        converted({"scaling": as_json(filed.scaling or {}) | scaling}, Tuning)
    return converted(merged, Override)


def as_json(settings: Any) -> Any:
    return json_codec.decode_trusted(json_codec.encode(settings))


def _merge(current: Any, patch: Any, wanted: types.Type, place: Place) -> Any:
    """Only groups of settings are merged, and None if left empty. A list is taken as it is."""
    options = type_options(wanted)
    for option in options:
        if isinstance(option, types.CollectionType) and patch is not None:
            items = patch if isinstance(patch, list) else [patch]  # as in a file
            for index, item in enumerate(items):
                _merge(None, item, option.item_type, (*place, index))  # for its unknown keys
            return items
        if isinstance(option, types.StructType | types.DictType) and isinstance(patch, dict):
            merged = dict(
                _as_rate_limit(current)
                if getattr(option, "cls", None) is RateLimit
                else current or {}
            )
            for key, value in patch.items():
                merged[key] = _merge(
                    merged.get(key), value, _type_at(option, key, place), (*place, key)
                )
            return {key: value for key, value in merged.items() if value is not None} or None
    return patch


def _type_at(group: types.StructType | types.DictType, key: str, place: Place) -> types.Type:
    if isinstance(group, types.DictType):
        return group.value_type
    fields = {field.encode_name: field.type for field in group.fields}
    if key not in fields:
        is_of_the_file = place[:-1] == ("methods",) and key in MethodSettings.__struct_fields__
        fault = _ONLY_POLICY if is_of_the_file else f"unknown key{did_you_mean(key, fields)}"
        raise ConfigError(f"{shorten(dotted((*place, key)))}: {fault}")
    return fields[key]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_rate_limit(value: Any) -> dict[str, Any]:
    """A bare number is short for `per_second`."""
    return value if isinstance(value, dict) else {"per_second": value} if value else {}


def _complete_rate_limit(own: Any, filed: Any) -> None:
    """A burst is of no use alone, so it takes the file's rate."""
    if filed and filed.rate_limit and (limit := _mapping(_mapping(own).get("rate_limit"))):
        limit.setdefault("per_second", _as_rate_limit(as_json(filed.rate_limit))["per_second"])


def converted(data: Any, model: type[T]) -> T:
    try:
        return msgspec.convert(data, model)
    except msgspec.ValidationError as error:
        message, _, where = str(error).partition(" - at `$")
        place = locate(where.rstrip("`"), data, type_info(model), message)
        raise ConfigError(f"{shorten(dotted(place))}: {readable(message)}") from None
