"""The master key, and the separate keys that are derived from it."""

import hmac
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cordis_harness.config.harness import ConfigFile, PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.files import create_file_once
from cordis_harness.policies.claims import Issuer
from cordis_protocol import json_codec, token
from cordis_protocol.findings import ConfigError, Finding

_FORMAT = "cordis-master-1:"


class Keys:
    def __init__(self, master: bytes, environ: Mapping[str, str]) -> None:
        self._master = master
        self._shared_secret = environ.get("CORDIS_JWT_SECRET")
        self._user_key = self.derive("user-id")

    @classmethod
    def load(cls, config: ConfigFile, environ: Mapping[str, str]) -> "Keys":
        """From CORDIS_MASTER_KEY, else from `master.key`, which is made on first use."""
        path = config.data_dir / "master.key"
        text = environ.get("CORDIS_MASTER_KEY") or _read_or_make(
            path, _FORMAT + secrets.token_hex(32)
        )
        if not text.startswith(_FORMAT):
            raise ConfigError(Finding(f"a master key starts with {_FORMAT}", path))
        return cls(text.removeprefix(_FORMAT).encode(), environ)

    @classmethod
    def throwaway(cls) -> "Keys":
        return cls(secrets.token_bytes(32), {})

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._master, purpose.encode(), "sha256")

    def plugin_secret(self, plugin: PluginConfig) -> str:
        return (
            plugin.jwt_secret or self._shared_secret or self.derive(f"plugin/{plugin.name}").hex()
        )

    def plugin_environment(self, plugin: PluginConfig) -> dict[str, str]:
        """What a process that the gateway starts needs in order to verify its tokens."""
        return {"CORDIS_JWT_SECRET": self.plugin_secret(plugin)}

    def hash_user(self, user_id: Any) -> str:
        text = user_id.encode() if isinstance(user_id, str) else json_codec.encode_sorted(user_id)
        return hmac.digest(self._user_key, text, "sha256").hex()

    def issuer_for(self, source: PluginSource) -> Issuer:
        return Issuer(
            token.hs256_signer(self.plugin_secret(source.config)),
            self.hash_user,
            source.context_fields,
        )


def admin_key(data_dir: Path) -> str:
    return _read_or_make(data_dir / "admin.key", "cordis_" + secrets.token_urlsafe(32))


def _read_or_make(path: Path, fresh: str) -> str:
    try:
        text = create_file_once(path, f"{fresh}\n".encode()).decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(Finding(f"cannot be read or made: {error.strerror}", path)) from None
    if not text:
        raise ConfigError(Finding("the key file is empty", path))
    return text
