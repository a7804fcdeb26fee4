"""Opens the kind of registry that the configuration names."""

import importlib.util

from cordis_harness.config.harness import ConfigFile
from cordis_harness.registry.etcd import EtcdServer
from cordis_harness.registry.shared import Server, SharedStore
from cordis_harness.registry.store import LocalStore, Store
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError


def new_store(config: ConfigFile) -> Store:
    settings = config.settings.cordis.registry
    if settings.type in ("local", "memory"):
        return LocalStore(config.data_dir / "registry.json" if settings.type == "local" else None)
    try:
        server = _server(config)
    except (ConfigError, ValueError) as error:
        raise ConfigError(config.file.finding(("cordis", "registry"), str(error))) from None
    # One registry's entries must never be taken for another's.
    which = json_codec.digest([settings.endpoints, settings.prefix])[:12]
    return SharedStore(server, config.data_dir / f"registry-{settings.type}-{which}.json")


def _server(config: ConfigFile) -> Server:
    settings = config.settings.cordis.registry
    if settings.type == "etcd":
        return EtcdServer(settings)
    if importlib.util.find_spec("redis") is None:
        raise ConfigError("Redis needs an extra: pip install 'cordis-harness[redis]'")
    from cordis_harness.registry.redis import RedisServer

    return RedisServer(settings)
