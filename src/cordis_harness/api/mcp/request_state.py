"""The `requestState` that clients hold between rounds: encrypted, authenticated and short-lived."""

import base64
import secrets
import time
from collections.abc import Callable
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cordis_harness.api.mcp.messages import bad_params
from cordis_harness.core.failure import Delivery
from cordis_protocol import json_codec

LIFETIME_S = 600
_NONCE_BYTES = 12


class State(msgspec.Struct, array_like=True):
    own: str | None = None  # a modern server's
    open_call: str | None = None  # the id of a legacy server's request, on this gateway
    is_precondition: bool = False
    expires: float = 0


class Sealer:
    """`subject` is what a state is tied to: any JSON, which does not travel in it."""

    def __init__(self, key: bytes, clock: Callable[[], float] = time.time) -> None:
        self._cipher, self._clock = AESGCM(key), clock

    def seal(self, state: State, subject: Any) -> str:
        plain = msgspec.msgpack.encode(
            msgspec.structs.replace(state, expires=self._clock() + LIFETIME_S)
        )
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, plain, json_codec.encode_sorted(subject))
        return base64.b64encode(nonce + sealed).decode()

    def open(self, text: Any, subject: Any) -> State:
        """Raises Failure."""
        try:
            data = base64.b64decode(text, validate=True)
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            plain = self._cipher.decrypt(nonce, sealed, json_codec.encode_sorted(subject))
        except (TypeError, ValueError, InvalidTag):
            raise bad_params("`requestState` was not given for this request and user") from None
        state = msgspec.msgpack.decode(plain, type=State)
        if state.expires < self._clock():
            if state.open_call:
                said = "`requestState` has expired, and the server's request was cancelled midway"
                raise bad_params(said).replace(delivery=Delivery.UNKNOWN)
            raise bad_params("`requestState` has expired; make the request again without it")
        return state
