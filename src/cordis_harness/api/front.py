"""What every HTTP request passes: routing, CORS, access, the gateway's own limit, and errors."""

import asyncio
import logging
import random
from collections.abc import Container, Mapping
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api import answers
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access, Gate, authorize, key_hash_of
from cordis_harness.core.events import Events, Refused
from cordis_harness.core.failure import Delivery, Failure, failure_of
from cordis_harness.core.principal import Caller
from cordis_harness.policies.admission import Admission
from cordis_protocol import trace
from cordis_protocol.names import did_you_mean
from cordis_runtime import memory
from cordis_runtime.http import ANSWER_BUFFER, HttpError, Request, Response

log = logging.getLogger("cordis.api")

_NOBODY = Caller("nobody", allow=())
_FOLLOW_EVERY = 512 * 1024  # bytes of answers, on average
_ANSWER_OVERHEAD = 1024
_EXPOSED = "retry-after, www-authenticate, location, idempotent-replayed"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class FrontDoor:
    gate: Gate
    in_flight: Mapping[Request, asyncio.Task[Any]] = {}

    def __init__(self, router: Router, events: Events, admission: Admission) -> None:
        self._router = router
        self._events = events
        self.admission = admission
        self._until_followed = 0.0

    async def handle(self, request: Request) -> Response | None:
        caller = route = counted = None
        requests = self.admission.requests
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
            else:
                name = request.hold.caller = caller.name
                if requests.used > requests.calm:
                    self.admission.check_caller(name)
                requests.add(counted := name, 1)
                memory.work_for(request.hold)
            response = await route.handler(request, caller)
            if response is None:
                return None
            size = len(response.body)
            self._until_followed -= size + _ANSWER_OVERHEAD
            if self._until_followed > 0 and size < memory.SMALL:
                return response
            return await self._deliver(request, response)
        except RSGIProtocolClosed:  # the reader of a streamed answer has left
            return None
        except Failure as refusal:
            failure = refusal.detached()
        except HttpError as error:
            failure = failure_of(error)
            if request.trace_id:  # its call has ended, and it is the answer that finds no room
                failure = failure.replace(delivery=Delivery.UNKNOWN, retry_after_s=None)
        except asyncio.CancelledError:
            if not request.cut_off or request.writer:
                raise
            failure = _interrupted(request, "unavailable", "The gateway has stopped")
            if caller and caller.is_revoked:
                failure = _interrupted(request, "unauthenticated", "The key has been revoked")
                self.gate.challenge(request, had_token=True)
        except Exception:
            log.exception("a request failed unexpectedly")
            failure = _interrupted(request, "internal_error", "Internal error")
        finally:
            if counted:
                requests.add(counted, -1)
        trace_id = trace_id_of(request)
        if not failure.sent:  # else its call has been recorded
            self._events.emit(Refused(caller, failure, trace_id))
        if route and route.refusal:
            return route.refusal(failure)
        body = {"error": failure.as_error(), "meta": {"trace_id": trace_id, "status": "error"}}
        return answers.response_of(failure, body)

    def cut_off(self, revoked: Container[str]) -> None:
        """Ends the requests and streams of the keys with these hashes, but no change halfway."""
        for request, task in self.in_flight.items():
            if not request.survives_disconnect and key_hash_of(request) in revoked:
                request.cut_off = True
                task.cancel()

    async def _deliver(self, request: Request, response: Response) -> Response | None:
        """Keeps an answer in the budget until it is read, or gives it back to be sent whole.

        Following a small answer costs a good part of its call. So while there is room, only a
        random sample of them is followed, and each counts for those that were not.
        """
        size, hold, quota = len(response.body), request.hold, self.admission.budget.bytes
        is_sampled = self._until_followed <= 0
        is_due = is_sampled or size >= _FOLLOW_EVERY or quota.used > quota.calm
        if not (is_due and size) or request.scope.method == "HEAD":
            return response
        held = size + min(size, ANSWER_BUFFER)
        hold.take(held - hold.size)  # all else that it held is done with
        if is_sampled:
            self._until_followed = random.expovariate(1 / _FOLLOW_EVERY)
            hold.add(max(_FOLLOW_EVERY - held, 0))
        await request.send_in_pieces(response)
        return None

    def _allow_cross_origin(self, request: Request) -> bool:
        origin = request.headers.get("origin", "")
        if not self.gate.allows_origin(origin):
            return False
        request.reply_headers = [
            ("access-control-allow-origin", origin),
            ("access-control-expose-headers", _EXPOSED),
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
