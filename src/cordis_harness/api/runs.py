"""`/v1/runs`, and the headers that make a call a run."""

import contextlib
import functools
import re
import time
import typing
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.api import answers, streamed
from cordis_harness.api.envelope import parse_body
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Adapt, Outcome
from cordis_harness.runs.record import PendingCall, Run, Status, timestamp
from cordis_harness.runs.runs import RUN_ID, Key, Runs, sees_all
from cordis_harness.runs.starter import waiting
from cordis_protocol import json_codec
from cordis_runtime.http import Request, Response, json_response

MAX_WAIT_MS = 300_000
_MAX_LISTED = 500
_MAX_REASON = 1000
_KEY = re.compile(r"[ -~]{1,255}")
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')  # a string of RFC 8941
_REPLAYED = ("idempotent-replayed", "true")
_RESPOND_ASYNC = re.compile(r"(^|,)\s*respond-async\s*([,;]|$)", re.IGNORECASE)


def asks_for_run(request: Request) -> bool:
    headers = request.headers
    return "idempotency-key" in headers or ("prefer" in headers and _prefers_async(request))


async def answer_as_run(
    runs: Runs, request: Request, call: Call, adapt: Adapt | None
) -> Response | None:
    """For a request that `asks_for_run`."""
    detach = _prefers_async(request)
    key = key_of(request)
    if key and not detach and streamed.wants_events(request):
        keyed = KeyedCall(runs, request, key)
        return await streamed.with_progress(request, call, keyed.make(call, adapt), keyed.meta)
    submitted = await runs.submit(call, adapt, key=key, detach=detach)
    if isinstance(submitted, Outcome):
        return await streamed.answer(request, call, submitted.result)
    run, is_repeat = submitted
    headers = [_REPLAYED] if is_repeat else []
    if detach or (result := run.result) is None:
        headers += [("preference-applied", "respond-async")] if detach else []
        response = answers.accepted({"id": run.id, "status": run.status})
    else:
        body = body_of(run, call.caller)
        body["meta"] |= {"replayed": True} if is_repeat else {}
        response = answers.response_of(result, body)
    return Response(response.status, response.body, [*response.headers, *headers])


@dataclass
class KeyedCall:
    """A call under an idempotency key, for a way in that words its own answer."""

    runs: Runs
    request: Request
    key: Key
    run: Run | None = None
    meta: dict[str, Any] = field(default_factory=dict)  # for the answer's, if it is a replay

    async def make(self, call: Call, adapt: Adapt | None) -> Outcome:
        """In place of `Dispatcher.call`."""
        name = call.request.name
        submitted = await self.runs.submit(call, adapt, key=self.key, detach=False)
        if isinstance(submitted, Outcome):
            return submitted
        run = self.run = submitted.run
        if submitted.is_repeat:
            self.meta.update(run.meta, replayed=True)
            if _REPLAYED not in (headers := self.request.reply_headers or []):
                self.request.reply_headers = [*headers, _REPLAYED]
        target = None
        with contextlib.suppress(Failure):
            target = self.runs.parts.dispatch.find(name, call.caller)
        return Outcome(run.result or waiting(run), target)


def body_of(run: Run, viewer: Caller) -> dict[str, Any]:
    """The run, and once it has ended the fields of an ordinary answer."""
    described, payload, result = summary_of(run), run.payload, run.result
    if run.status == "waiting" and payload and payload.request:
        calls = [_shown(call, viewer) for call in payload.pending]
        described["approval"] = {"id": run.approval_id, "calls": calls}
        if sees_all(viewer):
            request = payload.request
            described["approval"] |= {"context": request.context, "user": request.principal.user}
            described["approval"]["nodes"] = payload.nodes or {}
    if result is None:
        return {"run": described}
    request = CallRequest(Name("target", None), {}, GATEWAY.principal({}))
    body = answers.body_of(Call(request, viewer, time.monotonic()), result)
    body["meta"] |= run.meta
    return {"run": described, **body}


def summary_of(run: Run) -> dict[str, Any]:
    summary = {
        "id": run.id,
        "status": run.status,
        "target": run.summary.target,
        "caller": run.summary.caller,
        "trace_id": run.summary.trace_id,
        "created_at": timestamp(run.created_at),
    }
    if run.ended_at:
        summary["ended_at"] = timestamp(run.ended_at)
    if run.status != "running":
        summary["expires_at"] = timestamp(run.expires_at)
    return summary


def _shown(call: PendingCall, viewer: Caller) -> dict[str, Any]:
    """The caller is shown nothing that the operator has set, in `fixed` or in a pipeline."""
    shown: dict[str, Any] = {"node": call.node} if call.node else {}
    if sees_all(viewer):
        return shown | {"target": call.target, "params": call.params}
    if call.path:
        return shown
    params = {name: value for name, value in call.params.items() if name not in call.fixed}
    return {"target": call.target, "params": params}


@dataclass
class RunRoutes:
    runs: Runs

    def add_to(self, router: Router) -> None:
        router.add("GET", "/v1/runs", Access.CALL, self._list)
        router.add("GET", "/v1/runs/{id}", Access.CALL, self._get)
        router.add("DELETE", "/v1/runs/{id}", Access.CALL, self._cancel)
        for action in ("approve", "reject"):
            handler = functools.partial(self._decide, action == "approve")
            router.add("POST", f"/v1/runs/{{id}}/{action}", Access.CALL, handler)

    async def _list(self, request: Request, caller: Caller) -> Response:
        status, before = request.query.get("status"), request.query.get("before")
        if status not in (None, *typing.get_args(Status)):
            raise wrong_type("status", f"one of {', '.join(typing.get_args(Status))}")
        if before and not RUN_ID.fullmatch(before):
            raise wrong_type("before", "a run's id")
        limit = max(_number(request, "limit", 50, _MAX_LISTED), 1)
        found = await self.runs.list(caller, status, before, limit + 1)
        body: dict[str, Any] = {"runs": [summary_of(run) for run in found[:limit]]}
        return json_response(body | ({"next": found[limit - 1].id} if found[limit:] else {}))

    async def _get(self, request: Request, caller: Caller) -> Response:
        wait_s = _number(request, "wait_ms", 0, MAX_WAIT_MS) / 1000
        return _answer(await self.runs.get(caller, request.path_params["id"], wait_s), caller)

    async def _cancel(self, request: Request, caller: Caller) -> Response:
        return _answer(await self.runs.cancel(caller, request.path_params["id"]), caller)

    async def _decide(self, approves: bool, request: Request, caller: Caller) -> Response:
        fields = await parse_body(await request.body() or b"{}")
        if type(fields) is not dict or fields.keys() - {"approval_id", "reason"}:
            raise Failure("invalid_request", "The body may have `approval_id` and `reason`")
        for name, value in fields.items():
            if value is not None and (type(value) is not str or len(value) > _MAX_REASON):
                raise wrong_type(name, f"a string of at most {_MAX_REASON} characters")
        run = await self.runs.decide(caller, request.path_params["id"], approves, **fields)
        return _answer(run, caller)


def _answer(run: Run, caller: Caller) -> Response:
    headers = [("content-type", "application/json"), ("cache-control", "no-store")]
    return Response(200, json_codec.encode(body_of(run, caller)), headers)


def _number(request: Request, name: str, default: int, most: int) -> int:
    text = request.query.get(name, str(default))
    if not re.fullmatch(r"[0-9]+", text):
        raise wrong_type(name, "a whole number, 0 or more")
    return int(min(float(text), most))


def _prefers_async(request: Request) -> bool:
    return bool(_RESPOND_ASYNC.search(request.headers.get("prefer") or ""))


def key_of(request: Request) -> Key | None:
    if "idempotency-key" not in request.headers:
        return None
    text = request.headers.get("idempotency-key") or ""
    quoted = _QUOTED.fullmatch(text)
    return as_key(re.sub(r"\\(.)", r"\1", quoted[1]) if quoted else text)


def as_key(text: Any) -> Key:
    if type(text) is str and _KEY.fullmatch(text):
        return Key(text)
    raise Failure("invalid_request", "An Idempotency-Key is 1 to 255 characters of ASCII")
