"""The master key, and the separate keys that are derived from it."""

import hashlib
import hmac
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_harness.audit.checkpoints import HEAD_FILE
from cordis_harness.auth.signing import Signing, generation_of
from cordis_harness.config.harness import ConfigFile, PluginSource
from cordis_harness.core.files import create_file_once
from cordis_harness.policies.claims import Issuer
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding

KEY_PREFIX = "cordis_"
_FORMAT = "cordis-master-1:"
_MIN_MASTER = 32


class Keys:
    """Only `signing` ever changes, so a rotation touches neither user hashes nor checkpoints."""

    def __init__(self, master: bytes, environ: Mapping[str, str]) -> None:
        self._master = master
        self._shared_secret = environ.get("CORDIS_JWT_SECRET")
        self._user_mac = hmac.new(self.derive("user-id"), digestmod=hashlib.sha256)
        self.signing = Signing(self.derive, "HS256", 1, self._shared_secret)

    @classmethod
    def load(cls, config: ConfigFile, environ: Mapping[str, str]) -> "Keys":
        """From CORDIS_MASTER_KEY, else from `master.key`, which is made on first use."""
        if not environ.get("CORDIS_MASTER_KEY", "").strip():
            _require_no_orphaned_log(config.data_dir)
        keys = cls.of_master(config.data_dir, environ, new_master_key())
        keys.signing = keys.signing_for(config)
        return keys

    @classmethod
    def of_master(
        cls, data_dir: Path, environ: Mapping[str, str], fresh: str | None = None
    ) -> "Keys":
        """With no `fresh` key to fall back on, nothing is written."""
        path, given = data_dir / "master.key", environ.get("CORDIS_MASTER_KEY", "").strip()
        text = given or _read_key(path, fresh)
        if not text.startswith(_FORMAT) or len(text) < len(_FORMAT) + _MIN_MASTER:
            place = "CORDIS_MASTER_KEY" if given else path
            raise ConfigError(f"{place}: not a master key; `cordis keys master` makes one")
        return cls(text.removeprefix(_FORMAT).encode(), environ)

    @classmethod
    def throwaway(cls) -> "Keys":
        return cls(secrets.token_bytes(32), {})

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._master, purpose.encode(), "sha256")

    def signing_for(self, config: ConfigFile) -> Signing:
        """Raises ConfigError."""
        algorithm = config.settings.governance.tokens.algorithm
        return Signing(self.derive, algorithm, generation_of(config), self._shared_secret)

    def audit_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.derive("audit"))

    def hash_user(self, user_id: Any) -> str:
        mac = self._user_mac.copy()
        mac.update(user_id.encode() if type(user_id) is str else json_codec.encode_sorted(user_id))
        return mac.hexdigest()

    def issuer_for(self, source: PluginSource) -> Issuer:
        name, own_secret = source.config.name, source.config.jwt_secret

        # Looked up for each token: a call that was queued before a rotation meets new processes.
        def sign(claims: dict[str, Any]) -> str:
            return self.signing.signer(name, own_secret)(claims)

        return Issuer(sign, self.hash_user, source.context_fields)


def new_master_key() -> str:
    return _FORMAT + secrets.token_hex(32)


def new_api_key() -> str:
    return KEY_PREFIX + secrets.token_urlsafe(32)


def admin_key(data_dir: Path) -> str:
    return _read_key(data_dir / "admin.key", new_api_key())


def _require_no_orphaned_log(data_dir: Path) -> None:
    """A new key would give plugins wrong secrets, and would not verify the log."""
    path = data_dir / "master.key"
    if os.path.exists(data_dir / "audit" / HEAD_FILE) and not os.path.exists(path):
        message = (
            "the master key that signed the audit log is not here. Set CORDIS_MASTER_KEY, or put "
            "this file back; if the key is lost, move the log away to start afresh"
        )
        raise ConfigError(Finding(message, path))


def _read_key(path: Path, fresh: str | None) -> str:
    try:
        data = create_file_once(path, f"{fresh}\n".encode()) if fresh else path.read_bytes()
    except OSError as error:
        action = "read or made" if fresh else "read"
        raise ConfigError(Finding(f"cannot be {action}: {error.strerror}", path)) from None
    text = data.decode("utf-8-sig", "replace").strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ConfigError(Finding("a key file holds one line of ASCII text", path))
    return text
