"""The keys that sign context tokens: one generation of them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_harness.config.harness import ConfigFile
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.files import replace_file
from cordis_protocol import json_codec, token
from cordis_protocol.findings import ConfigError, Finding, read_file

_FORMAT = 1
_MAX_SIGNERS = 10_000


class Signing:
    """`derive` gives the key for a purpose. `shared_secret` stands in for every HS256 secret."""

    def __init__(
        self,
        derive: Callable[[str], bytes],
        algorithm: str,
        generation: int,
        shared_secret: str | None,
    ) -> None:
        self.algorithm = algorithm
        self.generation = generation
        self._derive = derive
        self._shared_secret = shared_secret
        self.signer = functools.lru_cache(_MAX_SIGNERS)(self._new_signer)

    def next(self) -> "Signing":
        return Signing(self._derive, self.algorithm, self.generation + 1, self._shared_secret)

    def uses_secret(self, plugin: PluginConfig) -> bool:
        return self.algorithm == "HS256" or plugin.jwt_secret is not None

    def secret(self, plugin: PluginConfig) -> str:
        return plugin.jwt_secret or self._usual_secret(plugin.name)

    def environment(self, plugin: PluginConfig) -> dict[str, str]:
        """What a process that the gateway starts needs in order to verify its tokens."""
        if self.uses_secret(plugin):
            return {"CORDIS_JWT_SECRET": self.secret(plugin)}
        jwks = json_codec.encode(self.jwks).decode()
        return {"CORDIS_JWKS": jwks, "CORDIS_PLUGIN_NAME": plugin.name}

    def outdates(self, earlier: "Signing", plugin: PluginConfig) -> bool:
        """Whether the plugin's processes must be replaced, as they hold the earlier keys."""
        has_processes = plugin.is_native and plugin.is_local
        return has_processes and self.environment(plugin) != earlier.environment(plugin)

    @functools.cached_property
    def jwks(self) -> dict[str, Any]:
        """With the neighbouring generations, so that gateways need not rotate in one instant."""
        generations = (self.generation, self.generation + 1, self.generation - 1)
        return {"keys": [token.public_jwk(self._private_key(g)) for g in generations if g]}

    def _new_signer(self, plugin: str, own_secret: str | None) -> token.Signer:
        if own_secret or self.algorithm == "HS256":
            return token.hs256_signer(own_secret or self._usual_secret(plugin))
        return token.eddsa_signer(self._private_key(self.generation), plugin)

    def _usual_secret(self, plugin: str) -> str:
        return self._shared_secret or self._derive(f"plugin/{self.generation}/{plugin}").hex()

    def _private_key(self, generation: int) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self._derive(f"eddsa/{generation}"))


class _Stored(msgspec.Struct):
    format: int
    generation: int


def generation_of(config: ConfigFile) -> int:
    path = _file(config)
    if configured := config.settings.governance.tokens.generation:
        return configured
    if not path.exists():
        return 1
    try:
        stored = msgspec.convert(json_codec.decode(read_file(path)), _Stored)
    except ValueError as error:
        raise ConfigError(Finding(f"the file is damaged: {error}", path)) from None
    if stored.format != _FORMAT or stored.generation < 1:
        raise ConfigError(Finding(f"not a key generation in format {_FORMAT}", path))
    return stored.generation


def store_generation(config: ConfigFile, generation: int) -> None:
    try:
        replace_file(_file(config), json_codec.encode(_Stored(_FORMAT, generation)) + b"\n")
    except OSError as error:
        raise ConfigError(Finding(f"cannot be written: {error.strerror}", _file(config))) from None


def _file(config: ConfigFile) -> Path:
    return config.data_dir / "signing.json"
