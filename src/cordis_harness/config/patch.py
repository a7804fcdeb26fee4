"""Applies a JSON merge patch to a plugin's runtime overrides."""

from typing import Any

import msgspec
from msgspec import inspect as types

from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.plugin import PluginConfig, Tuning
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Place, dotted, readable
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.yaml_file import type_info, type_options

_ONLY_POLICY = "only policy can be changed here; edit the file and reload"
_OF_A_METHOD = MethodSettings.__struct_fields__


def patched(current: Tuning, patch: Any) -> Tuning:
    """The overrides after a merge patch, where `null` clears a setting. Raises ConfigError."""
    if not isinstance(patch, dict):
        raise ConfigError("send a JSON object of settings")
    for key in patch:
        if key in PluginConfig.__struct_fields__ and key not in Tuning.__struct_fields__:
            raise ConfigError(f"{key}: {_ONLY_POLICY}")
    _refuse_unknown_keys(patch, type_info(Tuning), ())
    try:
        return msgspec.convert(_merge(as_json(current), patch), Tuning)
    except msgspec.ValidationError as error:
        raise ConfigError(readable(str(error))) from None


def as_json(tuning: Tuning) -> Any:
    return json_codec.decode_trusted(json_codec.encode(tuning))


def _merge(current: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(current) if isinstance(current, dict) else {}
    for key, value in patch.items():
        merged[key] = _merge(merged.get(key), value)
    return {key: value for key, value in merged.items() if value not in (None, {})}


def _refuse_unknown_keys(value: Any, wanted: types.Type, place: Place) -> None:
    for option in type_options(wanted):
        if isinstance(option, types.StructType) and isinstance(value, dict):
            fields = {field.encode_name: field.type for field in option.fields}
            for key, item in value.items():
                if key not in fields and place[:-1] == ("methods",) and key in _OF_A_METHOD:
                    where = shorten(dotted((*place, key)))
                    raise ConfigError(f"{where}: {_ONLY_POLICY}")
                if key not in fields:
                    raise ConfigError(
                        f"{shorten(dotted((*place, key)))}: unknown key{did_you_mean(key, fields)}"
                    )
                _refuse_unknown_keys(item, fields[key], (*place, key))
        elif isinstance(option, types.DictType) and isinstance(value, dict):
            for key, item in value.items():
                _refuse_unknown_keys(item, option.value_type, (*place, key))
        elif isinstance(option, types.CollectionType) and isinstance(value, list):
            for index, item in enumerate(value):
                _refuse_unknown_keys(item, option.item_type, (*place, index))
