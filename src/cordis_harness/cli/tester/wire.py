"""Checks of the protocol itself: malformed requests, ids, tokens, deadlines and lost callers."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from cordis_harness.cli.tester.calls import refuses_token
from cordis_harness.cli.tester.cases import plain_value
from cordis_harness.cli.tester.checks import Check, Failed, Skipped, Warned
from cordis_harness.cli.tester.subject import Subject, shown
from cordis_harness.cli.tester.unroll import unrolled
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec, rpc
from cordis_protocol.contract import Method

_NO_METHOD = "cordis.test.no-such-method"
# None of these names a real method, so none can run.
_MALFORMED = {
    "broken JSON": (b'{"jsonrpc": "2.0", "id": 1, "method"', rpc.PARSE_ERROR),
    "a request that is not an object": (b'"text"', rpc.INVALID_REQUEST),
    "an empty batch": (b"[]", rpc.INVALID_REQUEST),
    "a request with no method": (b'{"jsonrpc": "2.0", "id": 1}', rpc.INVALID_REQUEST),
}
_IDS = (0, 4_000_000_007, "a-杭州")
_NOTICEABLE_S = 0.3  # a quicker call may finish before a deadline could end it


class WireChecks:
    def __init__(self, subject: Subject, methods: list[Method]) -> None:
        self._subject = subject
        self._methods = methods

    def all(self) -> Iterator[Check]:
        if self._subject.speaks_jsonrpc:
            for name, (body, code) in _MALFORMED.items():
                yield Check(f"{name} gets error {code}", partial(self._gets_code, body, code))
            unknown = partial(self._gets_code, _request(_NO_METHOD, {}, 1), rpc.METHOD_NOT_FOUND)
            yield Check(f"an unknown method gets error {rpc.METHOD_NOT_FOUND}", unknown)
            yield Check("answers carry the request's id", self._echoes_ids)
            yield Check("a call ends at its deadline", self._keeps_deadline)
        else:
            yield Check("broken JSON gets HTTP 4xx", partial(self._gets_4xx, b'{"a": '))
            yield Check("a body that is not an object gets HTTP 4xx", self._refuses_list)
        yield Check("bad tokens are refused", self._verifies_tokens)
        yield Check("a connection dropped in mid-request does no harm", self._survives_cut_request)
        yield Check("a call that is abandoned does no harm", self._survives_abandoned_call)

    @cached_property
    def _working_call(self) -> tuple[Method, dict[str, Any], float]:
        """The first good call of the slowest method, and its seconds."""
        subject = self._subject
        known = [
            (m, *subject.successes[m.name][0]) for m in self._methods if subject.successes[m.name]
        ]
        for method in filter(subject.may_run, self._methods if subject.options.only else []):
            for params in method.example_inputs()[:1] or plain_value(unrolled(method.input.source)):
                if not (answer := subject.call(method, params)).failure:
                    known.append((method, params, answer.seconds))
        if not known:
            raise Skipped("This needs a valid call, and none succeeded or was allowed")
        return max(known, key=lambda call: call[2])

    def _answer_to(self, body: bytes, method: str = _NO_METHOD) -> dict[str, Any]:
        known = self._subject.contract.methods.get(method, self._methods[0])
        reply = self._subject.post(body, self._subject.token(known, capability=method))
        message = reply.json_object()
        if reply.status == 401 or _code_of(message) == rpc.TOKEN_REFUSED:
            raise Skipped("It does not accept the tester's token")
        if message.get("jsonrpc") != "2.0":
            raise Failed(f"Its answer, with HTTP {reply.status}, is not a JSON-RPC 2.0 object")
        return message

    def _gets_code(self, body: bytes, code: int) -> None:
        message = self._answer_to(body)
        if _code_of(message) != code or not isinstance(message["error"].get("message"), str):
            raise Failed(f"It answered {shown(message)}")

    def _echoes_ids(self) -> None:
        calls: list[tuple[str, dict[str, Any]]] = [(_NO_METHOD, {})]
        with contextlib.suppress(Skipped):
            method, params, seconds = self._working_call
            if seconds < _NOTICEABLE_S:
                calls.append((method.name, params))
        for name, params in calls:
            for sent in _IDS:
                got = self._answer_to(_request(name, params, sent), name).get("id")
                if got != sent or type(got) is not type(sent):
                    raise Failed(f"The id {shown(sent)} came back as {shown(got)}")

    def _gets_4xx(self, body: bytes) -> None:
        reply = self._subject.post(body, self._subject.token(self._methods[0]))
        if not 400 <= reply.status < 500:
            raise Failed(f"It answered HTTP {reply.status}")

    def _refuses_list(self) -> None:
        if not self._subject.may_run(self._methods[0]):
            raise Skipped("It might run, and the method is not idempotent")
        self._gets_4xx(b"[1]")

    def _keeps_deadline(self) -> str | None:
        method, params, seconds = self._working_call
        answer = self._subject.call(method, params, told_s=max(seconds / 10, 0.001))
        if answer.failure and answer.failure.kind != "plugin_error":
            raise Failed(f"With a short timeout_ms: {answer}")
        if answer.failure is None and answer.seconds > max(_NOTICEABLE_S, seconds / 2):
            raise Warned(
                f"{method.name} worked on for {answer.seconds * 1000:.0f} ms when timeout_ms was "
                f"{seconds * 100:.0f}. With the SDK, blocking code belongs in a plain `def`"
            )
        return None if answer.failure else "it answers too quickly to be cut short"

    def _verifies_tokens(self) -> None:
        subject = self._subject
        method, params, _ = self._working_call
        tokens = {
            "missing": "",
            "forged": subject.token(method, secret=secrets.token_hex(32)),
            "expired": subject.token(method, exp=int(time.time()) - 3600),
            "meant for another method": subject.token(method, capability=_NO_METHOD),
        }
        answers = {flaw: subject.call(method, params, signed=bad) for flaw, bad in tokens.items()}
        if accepted := [flaw for flaw, answer in answers.items() if answer.failure is None]:
            raise Warned(
                f"It ran with a token that was {', '.join(accepted)}. Whoever can reach its port "
                "can go round the gateway; verify tokens with the key in CORDIS_JWT_SECRET"
            )
        for flaw, answer in answers.items():
            if answer.failure and answer.failure.counts and not refuses_token(answer.failure):
                raise Warned(f"A token that was {flaw} got {answer}; answer with HTTP 401")

    def _survives_cut_request(self) -> None:
        subject = self._subject
        url, headers = subject.call_address(subject.token(self._methods[0]))
        body = b'{"jsonrpc": "2.'
        sending = subject.backend.http.send("POST", url, headers | {"content-length": "99"}, body)
        with contextlib.suppress(Failure):
            subject.wait(sending, 0.15)
        self._require_alive()

    def _survives_abandoned_call(self) -> None:
        subject = self._subject
        method, params, seconds = self._working_call
        with contextlib.suppress(Failure):
            sending = subject.send(method, params, subject.token(method), subject.timeout_s(method))
            subject.wait(sending, seconds / 2)
        self._require_alive()
        if (answer := subject.call(method, params)).failure and answer.failure.counts:
            raise Failed(f"The next call got: {answer}")

    def _require_alive(self) -> None:
        self._subject.wait(asyncio.sleep(0.1))  # the plugin needs a moment to notice
        try:
            self._subject.wait(self._subject.backend.health())
        except Failure as failure:
            raise Failed(f"Afterwards: {failure.message}", answered=False) from None


def _request(method: str, params: dict[str, Any], request_id: Any) -> bytes:
    message = {"jsonrpc": "2.0", "method": method, "params": params, "id": request_id}
    return json_codec.encode(message)


def _code_of(message: dict[str, Any]) -> Any:
    return error.get("code") if isinstance(error := message.get("error"), dict) else None
