"""Keyed hashes, which keep principals and idempotency keys out of the database."""

import hmac
from typing import Any

from cordis_harness.core.principal import Caller
from cordis_protocol import json_codec


class Hashes:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def owner(self, caller: Caller) -> str:
        """A user that only the caller vouches for is left out: a GET names none."""
        return self.of(caller.identity)

    def of(self, *values: Any) -> str:
        return hmac.digest(self._key, json_codec.encode_sorted(values), "sha256")[:16].hex()
