"""The claims of a context token."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from cordis_harness.core.call import CallRequest
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec, token
from cordis_protocol.contract import Method

MAX_TOKEN_BYTES = 16 * 1024


class Mint(Protocol):
    def __call__(self, request: CallRequest, sign: token.Signer | None = None, /) -> str:
        """`sign` stands in for the issuer's own."""


@dataclass(frozen=True)
class Issuer:
    """How one plugin's tokens are made."""

    sign: token.Signer
    hash_user: Callable[[Any], str]
    context_fields: tuple[str, ...] | None = None  # if set, no others are carried

    def minter(self, method: Method) -> Mint:
        spec = method.spec
        named = self._carried((*spec.context_token_fields, *spec.required_context_fields))
        usual_intent = intent_hash(method.name)
        usual_format = spec.required_output_format or spec.output_format or "json"

        def mint(request: CallRequest, sign: token.Signer | None = None) -> str:
            sign = sign or self.sign
            claims: dict[str, Any] = {
                "trace_id": request.trace_id,
                "exp": int(time.time()) + token.LIFETIME_S,
                "caller": request.principal.caller,
                "capability": method.name,
                "user_intent_hash": usual_intent,
                "intent_trace": (*request.intent_trace, method.name),
                "required_output_format": usual_format,
            }
            if not request.context:
                return sign(claims)
            signed = sign(claims | self._from_context(request, named))
            if len(signed) > MAX_TOKEN_BYTES:
                message = f"The context makes a token of more than {MAX_TOKEN_BYTES} bytes"
                raise Failure("too_large", message, path="/context")
            return signed

        return mint

    def _from_context(self, request: CallRequest, named: tuple[str, ...]) -> dict[str, Any]:
        context = request.context
        if node := request.node:
            named += self._carried((*node.required_context_fields, *node.context_fields))
        claims = {
            field: context[field]
            for field in (*named, "required_output_format")
            if context.get(field) is not None
        }
        if context.get("user_intent") is not None:
            claims["user_intent_hash"] = intent_hash(context["user_intent"])
        if request.principal.user is not None:
            claims["user_id_hash"] = self.hash_user(request.principal.user)
        return claims

    def _carried(self, fields: tuple[str, ...]) -> tuple[str, ...]:
        permitted = fields if self.context_fields is None else self.context_fields
        return tuple(f for f in fields if f in permitted and f not in token.GATEWAY_CLAIMS)


def intent_hash(intent: Any) -> str:
    data = intent.encode() if isinstance(intent, str) else json_codec.encode_sorted(intent)
    return "sha256:" + hashlib.sha256(data).hexdigest()
