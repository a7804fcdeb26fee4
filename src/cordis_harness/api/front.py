"""What every HTTP request passes: routing, CORS, access, the gateway's own limit, and errors."""

import asyncio
import logging
from collections.abc import Sized

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api import answers
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access, Gate, authorize
from cordis_harness.core.events import Events, Refused
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import Caller
from cordis_protocol import trace
from cordis_protocol.large_json import LARGE
from cordis_protocol.names import did_you_mean
from cordis_runtime.http import HttpError, Request, Response

log = logging.getLogger("cordis.api")

_NOBODY = Caller("nobody", allow=())
_KINDS_OF_STATUS = {413: "too_large", 503: "overloaded"}
_METHODS = ("GET", "POST", "PATCH", "DELETE")


class FrontDoor:
    gate: Gate
    max_in_flight: int
    in_flight: Sized = ()

    def __init__(self, router: Router, events: Events) -> None:
        self._router = router
        self._events = events

    async def handle(self, request: Request) -> Response | None:
        caller = route = None
        method = request.scope.method
        try:
            if (
                "origin" in request.headers
                and self._allow_cross_origin(request)
                and method == "OPTIONS"
            ):
                return _preflight(request)
            route = self._router.match(request, method)
            if route is None:
                raise self._no_route(request)
            if route.access is Access.OPEN:
                return await route.handler(request, _NOBODY)
            caller = await self.gate.authenticate(request, route.access)
            if route.access is not Access.CALL:  # operators still get in when the gateway is full
                authorize(caller, route.access)
            elif len(self.in_flight) > self.max_in_flight:
                raise Failure("overloaded", "The gateway is full", retry_after_s=1)
            response = await route.handler(request, caller)
            if response is None or len(response.body) < LARGE or method == "HEAD":
                return response
            await request.send_in_pieces(response)
            return None
        except RSGIProtocolClosed:  # the reader of a streamed answer has left
            return None
        except Failure as refusal:
            failure = refusal.detached()
        except HttpError as error:
            kind = _KINDS_OF_STATUS.get(error.status, "invalid_request")
            retry_after_s = 1 if kind == "overloaded" else None
            failure = Failure(
                kind, str(error).capitalize(), status=error.status, retry_after_s=retry_after_s
            )
        except asyncio.CancelledError:
            if not request.cut_off or request.writer:
                raise
            failure = _interrupted(request, "unavailable", "The gateway has stopped")
        except Exception:
            log.exception("a request failed unexpectedly")
            failure = _interrupted(request, "internal_error", "Internal error")
        trace_id = trace_id_of(request)
        if not failure.sent:  # else its call has been recorded
            self._events.emit(Refused(caller, failure, trace_id))
        if route and route.refusal:
            return route.refusal(failure)
        body = {"error": failure.as_error(), "meta": {"trace_id": trace_id, "status": "error"}}
        return answers.response_of(failure, body)

    def _allow_cross_origin(self, request: Request) -> bool:
        origin = request.headers.get("origin", "")
        if not self.gate.allows_origin(origin):
            return False
        request.reply_headers = [
            ("access-control-allow-origin", origin),
            ("access-control-expose-headers", "retry-after, www-authenticate"),
            ("vary", "origin"),
        ]
        return True

    def _no_route(self, request: Request) -> Failure:
        if allowed := [method for method in _METHODS if self._router.match(request, method)]:
            request.reply_headers = [*(request.reply_headers or []), ("allow", ", ".join(allowed))]
            return Failure("invalid_request", f"Use {' or '.join(allowed)} here", status=405)
        hint = did_you_mean(request.scope.path, {route.path for route in self._router.routes})
        return Failure("not_found", f"There is no such path{hint}")


def trace_id_of(request: Request) -> str:
    return request.trace_id or trace.parse_traceparent(request.headers.get("traceparent"))[0]


def _interrupted(request: Request, kind: str, message: str) -> Failure:
    return Failure(
        kind, message, delivery=Delivery.UNKNOWN if request.trace_id else Delivery.NOT_RUN
    )


def _preflight(request: Request) -> Response:
    headers = [
        ("access-control-allow-methods", ", ".join(_METHODS)),
        ("access-control-allow-headers", request.headers.get("access-control-request-headers", "")),
        ("access-control-max-age", "600"),
    ]
    return Response(204, b"", headers)
