"""Elicitation, toward clients. Each round of a request is one call.

A modern client gets the questions as a result, and repeats its request with the answers. A legacy
client gets them as requests on its stream, and the gateway repeats the call for it.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.patience import MAX_ROUNDS, time_to_answer, too_many_rounds
from cordis_harness.api.mcp.request_state import LIFETIME_S, Sealer, State
from cordis_harness.api.mcp.sessions import Session
from cordis_harness.api.mcp.streams import event
from cordis_harness.core.call import Call, CallRequest
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import Identity
from cordis_harness.core.target import Adapt, Dispatch, Outcome
from cordis_protocol import json_codec, mcp, rpc, sse
from cordis_runtime.http import JSON_HEADERS, Response

MAX_WAITING, MAX_OF_A_CALLER, MAX_OF_A_USER = 256, 128, 32
_KEPT_S = LIFETIME_S + 5  # so that whoever waits for the answer gives up first, and says why
_ACTIONS = ("accept", "decline", "cancel")
_ASKING = ("input_required", "auth_required")
_CANCEL = {"action": "cancel"}

# The outcome of the exchange's last call, or the answer to a request that has more rounds to come.
Ended = Outcome | Response


@dataclass
class _Waiting:
    identity: Identity
    open_call: Any
    expiry: asyncio.TimerHandle
    is_running: bool = False


class Rounds:
    """`on_url` is told the request, the plugin and the id of each URL that a legacy client gets."""

    def __init__(
        self,
        dispatch: Dispatch,
        sealer: Sealer,
        on_url: Callable[[Exchange, str, str], None],
        stopping: asyncio.Event,
    ) -> None:
        self._dispatch, self._sealer, self._on_url = dispatch, sealer, on_url
        self._stopping = stopping
        self._waiting: dict[str, _Waiting] = {}  # requests that are kept open for a user
        self._answers: dict[tuple[Session, str], asyncio.Future[dict[str, Any]]] = {}

    async def call(self, exchange: Exchange, call: Call, adapt: Adapt | None = None) -> Ended:
        """Raises Failure for a message that makes no call."""
        asked = call.request
        return await self.finish(exchange, asked, adapt, await self.begin(exchange, call, adapt))

    def begin(self, exchange: Exchange, call: Call, adapt: Adapt | None) -> Awaitable[Ended]:
        """The first half of `call`. Only one that leaves questions needs the second."""
        message = exchange.message
        if message.modern:
            sent = message.params
            if message.modes or "requestState" in sent or "inputResponses" in sent:
                return self._modern_round(exchange, call, adapt)
        elif message.modes and exchange.stream:
            call.dialogue = Dialogue(message.modes)
        return self._dispatch.call(call, adapt)

    async def finish(
        self, exchange: Exchange, asked: CallRequest, adapt: Adapt | None, ended: Ended
    ) -> Ended:
        """Goes through a legacy client's further rounds. `asked` is the request as it came."""
        call = exchange.last_call
        if exchange.message.modern or not (call and call.dialogue and isinstance(ended, Outcome)):
            return ended
        message, dialogue, outcome = exchange.message, call.dialogue, ended
        try:
            for answered in range(MAX_ROUNDS + 1):
                if not (questions := _questions_of(outcome, dialogue)):
                    if dialogue.open_call and isinstance(outcome.result, Failure):
                        # This round was turned away, but the server's request had begun.
                        raise outcome.result.replace(delivery=Delivery.UNKNOWN)
                    return outcome
                if answered == MAX_ROUNDS:
                    break
                questions = {
                    key: self._for_legacy(exchange, outcome, q) for key, q in questions.items()
                }
                if dialogue.is_precondition:
                    return _url_required(message.id, str(outcome.result), [*questions.values()])
                key = self._keep(call, dialogue)
                try:
                    dialogue.responses = await self._ask(exchange, questions, dialogue.open_call)
                finally:
                    self._release(key, close=False)
                call = exchange.new_call(asked.name, asked.params)
                call.dialogue, dialogue.questions = dialogue, None
                outcome = await self._dispatch.call(call, adapt)
            raise too_many_rounds()
        except Failure as failure:
            return Outcome(failure, outcome.target)
        finally:
            if dialogue.open_call:
                dialogue.open_call.close()

    def take_answer(self, session: Session, sent: dict[str, Any]) -> None:
        """A legacy client's response. It is dropped unless a question of that session waits."""
        key = sent.get("id")
        answer = self._answers.get((session, key)) if type(key) is str else None
        if answer and not answer.done():
            result: Any = sent.get("result")
            answer.set_result(result if has_action(result) else _CANCEL)

    def abandon(self, open_call: Any) -> None:
        """Ends a server's request that is kept open for a round that will not come."""
        for key in [key for key, one in self._waiting.items() if one.open_call is open_call]:
            self._release(key, close=True)

    async def _modern_round(self, exchange: Exchange, call: Call, adapt: Adapt | None) -> Ended:
        message, asked = exchange.message, call.request
        responses, sealed = message.params.get("inputResponses"), message.params.get("requestState")
        if responses is not None and not (
            type(responses) is dict and all(type(one) is dict for one in responses.values())
        ):
            raise messages.bad_params("`inputResponses` must be an object of results")
        principal, name = asked.principal, asked.name
        subject = [principal.owner, principal.user, name.text, name.method, asked.params]
        state = State() if sealed is None else self._sealer.open(sealed, subject)
        if state.is_precondition and any(
            r.get("action") != "accept" for r in (responses or {}).values()
        ):
            raise messages.bad_params("The user did not go to the page that the server requires")
        dialogue = call.dialogue = Dialogue(message.modes, responses, state=state.own)
        if state.open_call:
            outcome = await self._resume(state.open_call, call, dialogue, adapt)
        else:
            outcome = await self._dispatch.call(call, adapt)
        if not (questions := _questions_of(outcome, dialogue)):
            return outcome
        try:
            kept = self._keep(call, dialogue) if dialogue.open_call else None
        except Failure as failure:
            return Outcome(failure, outcome.target)
        result = {
            "inputRequests": {
                key: {
                    "method": mcp.ELICIT,
                    "params": {k: v for k, v in question.items() if k != "elicitationId"},
                }
                for key, question in questions.items()
            },
            "requestState": self._sealer.seal(
                State(dialogue.state, kept, dialogue.is_precondition), subject
            ),
        }
        return Response(200, message.result(result, "input_required"), JSON_HEADERS)

    async def _resume(
        self, key: str, call: Call, dialogue: Dialogue, adapt: Adapt | None
    ) -> Outcome:
        waiting = self._waiting.get(key)
        if waiting is None or waiting.is_running:
            raise messages.bad_params(
                "`requestState` has been used, or its request is not open on this gateway"
            ).replace(delivery=Delivery.UNKNOWN)
        dialogue.open_call, waiting.is_running = waiting.open_call, True
        try:
            outcome = await self._dispatch.call(call, adapt)
        finally:
            waiting.is_running = False
            if call.attempts:  # else it was refused on the way, and may be sent again
                self._release(key, close=dialogue.questions is None)
            elif key not in self._waiting:  # it has expired meanwhile
                waiting.open_call.close()
        if not call.attempts and isinstance(outcome.result, Failure):  # the first round has run
            return Outcome(outcome.result.replace(delivery=Delivery.UNKNOWN), outcome.target)
        return outcome

    def _for_legacy(
        self, exchange: Exchange, outcome: Outcome, question: dict[str, Any]
    ) -> dict[str, Any]:
        if mcp.mode_of(question) != "url":
            return question
        question = {"elicitationId": secrets.token_hex(16), **question}
        if outcome.target:
            self._on_url(exchange, outcome.target.plugin, str(question["elicitationId"]))
        return question

    async def _ask(
        self, exchange: Exchange, questions: dict[str, Any], open_call: Any
    ) -> dict[str, Any]:
        """The answers to those that the server still waits for."""
        responses = {}
        async with time_to_answer(self._stopping):
            for key, question in questions.items():
                withdrawals = [open_call.withdrawal(key)] if open_call else []
                if response := await self._ask_one(exchange, question, withdrawals):
                    responses[key] = response
        return responses

    async def _ask_one(
        self, exchange: Exchange, question: dict[str, Any], withdrawals: list[asyncio.Future[Any]]
    ) -> dict[str, Any] | None:
        session, stream = exchange.session, exchange.stream
        assert session and stream
        if any(withdrawal.done() for withdrawal in withdrawals):
            return None
        own_id = secrets.token_hex(8)
        answer = self._answers[session, own_id] = asyncio.get_running_loop().create_future()
        request = mcp.notification(mcp.ELICIT, question) | {"id": own_id}
        stream.put(sse.encode(json_codec.encode(request)))
        try:
            await asyncio.wait([answer, *withdrawals], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._answers[session, own_id]
            if not answer.done():
                stream.put(event("notifications/cancelled", {"requestId": own_id}))
        return answer.result() if answer.done() else None

    def _keep(self, call: Call, dialogue: Dialogue) -> str:
        """Raises Failure if there is no room, and ends the server's request."""
        identity = call.request.principal.identity
        others = [waiting.identity for waiting in self._waiting.values()]
        if (
            len(others) >= MAX_WAITING
            or sum(caller == identity[0] for caller, _ in others) >= MAX_OF_A_CALLER
            or others.count(identity) >= MAX_OF_A_USER
        ):
            if dialogue.open_call:
                dialogue.open_call.close()
            message = "Too many requests are waiting for a user's answer"
            raise Failure("overloaded", message, delivery=Delivery.UNKNOWN)
        key = secrets.token_hex(16)
        expiry = asyncio.get_running_loop().call_later(_KEPT_S, self._expire, key)
        self._waiting[key] = _Waiting(identity, dialogue.open_call, expiry)
        return key

    def _expire(self, key: str) -> None:
        self._release(key, close=not self._waiting[key].is_running)

    def _release(self, key: str, *, close: bool) -> None:
        if waiting := self._waiting.pop(key, None):
            waiting.expiry.cancel()
            if close and waiting.open_call:
                waiting.open_call.close()


def _questions_of(outcome: Outcome, dialogue: Dialogue) -> dict[str, dict[str, Any]] | None:
    """A layer may have put another failure in their place, as the audit log does if it is full."""
    if isinstance(outcome.result, Failure) and outcome.result.kind in _ASKING:
        return dialogue.questions
    if dialogue.questions and dialogue.open_call:
        dialogue.open_call.close()
    return None


def has_action(result: Any) -> bool:
    return type(result) is dict and result.get("action") in _ACTIONS


def _url_required(request_id: Any, said: str, questions: list[Any]) -> Response:
    data = {"elicitations": questions}
    body = rpc.error_message(request_id, mcp.URL_ELICITATION_REQUIRED, said, data)
    return Response(200, body, JSON_HEADERS)
