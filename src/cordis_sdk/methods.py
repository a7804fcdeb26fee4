"""Runs handlers under their contract, for the server and for tests alike."""

import logging
import math
from typing import Any

import msgspec

from cordis_protocol import json_codec, rpc
from cordis_protocol.contract import Contract, Method
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.timers import Timers
from cordis_sdk import exact
from cordis_sdk.context import Context
from cordis_sdk.errors import CordisError, invalid_params, invalid_result
from cordis_sdk.handlers import Handler

log = logging.getLogger("cordis.sdk")

_decode = msgspec.json.Decoder().decode  # for what we have just encoded


class Methods:
    def __init__(self, contract: Contract, handlers: dict[str, Handler]) -> None:
        self.contract = contract
        self._handlers = handlers
        self._timers = Timers()
        # Those whose results have so far been plain JSON values, which need no decoding to check.
        self._plain = {
            name
            for name, method in contract.methods.items()
            if not (handlers[name].converts_result or method.spec.output_format)
        }

    def find(self, name: str) -> Method:
        if method := self.contract.methods.get(name):
            return method
        hint = did_you_mean(name, self.contract.methods)
        raise CordisError(rpc.METHOD_NOT_FOUND, f"Method not found: {shorten(name)}{hint}")

    async def run(
        self, method: Method, params: dict[str, Any], context: Context, has_long_numbers: bool
    ) -> bytes:
        """The result as JSON. Raises CordisError; that of a crash has the crash as its cause."""
        if problem := method.input.problem(params):
            raise invalid_params(problem)
        if has_long_numbers:
            params = exact.with_exact_floats(params)
        handler, time_left_s = self._handlers[method.name], context.time_left_s
        try:
            with self._timers.after(math.inf if time_left_s is None else time_left_s) as timer:
                try:
                    result = await handler.run(params, context, has_long_numbers)
                except CordisError as error:
                    error.data = _as_json(error.data)
                    raise
            if method.name in self._plain:
                encoded = exact.encode(result)
                if self._fits_as_it_is(method, result):
                    return encoded
            encoded = handler.encode(result)
            # The check must see what the caller will: NaN goes out as null, a datetime as text.
            problem = method.output_problem(_decode(encoded))
            if problem and handler.only_declared:
                encoded = handler.only_declared(encoded)
                problem = method.output_problem(_decode(encoded))
        except CordisError:
            raise
        except Exception as error:
            if isinstance(error, TimeoutError) and timer.expired:
                raise CordisError(rpc.DEADLINE_EXCEEDED, "Deadline exceeded") from None
            log.exception("the handler failed")
            raise CordisError(rpc.INTERNAL_ERROR, "Internal error") from error
        if problem:
            log.error("the result breaks output_schema: %s", problem)
            raise invalid_result(problem)
        return encoded

    def _fits_as_it_is(self, method: Method, result: Any) -> bool:
        try:
            return method.output.accepts(result)
        except ValueError:  # a type that the validator does not know
            self._plain.discard(method.name)
            return False


def _as_json(data: Any) -> Any:
    return json_codec.decode_trusted(exact.encode(data))
