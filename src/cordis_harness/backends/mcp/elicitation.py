"""Turns a server's questions, in either era, into rounds of the caller's `Dialogue`."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cordis_harness.backends import errors
from cordis_harness.backends.loose import items_of, members
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Progress, Reply
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Blame, Delivery, Failure, failure_of, violation
from cordis_harness.core.principal import Identity
from cordis_protocol import mcp, rpc
from cordis_runtime import memory
from cordis_runtime.http import HttpError

Message = dict[str, Any]
Work = Callable[[], Awaitable[Reply]]

_MAX_QUESTIONS = 16  # of one request, at one time
_ABANDONED_AFTER_S = 3600  # should its request be cancelled just as it hands the questions on
_MAY_STILL_ASK_S = 60  # a server need not heed a cancellation, and never confirms one
_CANNOT_ASK = "The server has a question for the user, and this caller cannot be asked"
_ADVICE = (
    "call it directly, from an MCP client that supports elicitation; if the server asks only "
    'clients that declare it, set `exclude: ["mcp:elicitation"]`'
)


@dataclass
class _Offer:
    """A question for calls that are between rounds. The first whose user comes back takes it."""

    question: Message
    answer: asyncio.Future[Message | None]
    holders: int  # none once it is taken


class OpenCall:
    """A request to a legacy server. It runs in a task, which goes on between the rounds."""

    is_parked = False  # between rounds; its user may never come back
    offers: tuple[_Offer, ...] = ()

    def __init__(
        self, call: Call, work: Work, source: PluginSource, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.source = source
        self.questions: dict[str, tuple[Message, asyncio.Future[Message | None]]] = {}
        self.is_done = False
        self._call = call  # the first round's
        self._asked = 0
        self._news: asyncio.Future[None] | None = None  # a question, or the end
        self._progress: Progress | None = call.progress
        if call.progress:
            call.progress = self._report
        self._hold = memory.Carried()
        self._expiry: asyncio.TimerHandle | None = None
        self._loop = loop
        # A name spares formatting one for each call.
        self._task = asyncio.Task(self._run(work), loop=loop, name="open call")

    def ask(self, question: Message) -> asyncio.Future[Message | None]:
        """The user's answer, or None if the question is withdrawn."""
        answer: asyncio.Future[Message | None] = self._loop.create_future()
        self._add(question, answer)
        return answer

    def has_room(self) -> bool:
        self.offers = tuple(one for one in self.offers if one.holders and not one.answer.done())
        return len(self.questions) + len(self.offers) < _MAX_QUESTIONS

    async def serve(self, call: Call, dialogue: Dialogue) -> Reply:
        """Serves one round. Raises Failure, of the kind `input_required` if there is to be more."""
        if call is not self._call:
            self._resume(call, dialogue)
        goes_on = False
        try:
            while not ((self.questions and self._open_questions()) or self.is_done):
                self._news = self._loop.create_future()
                await self._news
            # Even after its end, as they may be the questions of its user's other requests.
            if self.questions and dialogue.open_call:
                self._park()
                dialogue.questions, goes_on = self._open_questions(), True
                raise _input_required()
            if self.questions:
                self.close()
            if self._task.cancelled():
                message = "The server's request ended while it waited for the user"
                raise Failure("unavailable", message, delivery=Delivery.UNKNOWN)
            return self._task.result()
        except asyncio.CancelledError:
            self.close()
            raise
        finally:
            if not goes_on:
                dialogue.open_call = None

    def withdrawal(self, key: str) -> asyncio.Future[Message | None]:
        """Is done once a question that was handed on needs no answer any more."""
        return self.questions[key][1]

    def close(self) -> None:
        self._task.cancel()
        self._task.add_done_callback(self._closed)  # so the server hears of the cancellation first
        self._hold.close()
        if self._expiry:
            self._expiry.cancel()

    async def _run(self, work: Work) -> Reply:
        memory.work_for(self._hold)
        try:
            return await work()
        finally:  # a done callback would take another turn of the loop
            self.is_done = True
            self._wake()

    def _closed(self, task: asyncio.Task[Reply]) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()  # no round will take it, and in the task it would keep the call alive
        for _, answer in self.questions.values():
            _withdraw(answer)
        for offer in self._pop_offers():
            offer.holders -= 1
            if not offer.holders:
                _withdraw(offer.answer)

    def _add(self, question: Message, answer: asyncio.Future[Message | None]) -> None:
        self._asked += 1
        self.questions[f"question-{self._asked}"] = (question, answer)
        self._wake()

    def _pop_offers(self) -> list[_Offer]:
        offers, self.offers = self.offers, ()
        return [offer for offer in offers if offer.holders]

    def _open_questions(self) -> dict[str, Message]:
        self.questions = {key: one for key, one in self.questions.items() if not one[1].done()}
        return {key: question for key, (question, _) in self.questions.items()}

    def _park(self) -> None:
        """Its input stays in memory while the user thinks, and its answer may come meanwhile."""
        if self._expiry is None:
            self._hold.adopt()
        try:
            self._hold.park()
        except HttpError as error:
            self.close()
            raise failure_of(error).replace(blame=Blame.NOBODY, delivery=Delivery.UNKNOWN) from None
        self._expiry = self._loop.call_later(_ABANDONED_AFTER_S, self.close)
        self.is_parked = True

    def _resume(self, call: Call, dialogue: Dialogue) -> None:
        self._hold.resume()
        self.is_parked = False
        if self._expiry:
            self._expiry.cancel()
        self._call.dialogue, self._progress = dialogue, call.progress
        for key, response in (dialogue.responses or {}).items():
            if key in self.questions and not (answer := self.questions.pop(key)[1]).done():
                answer.set_result(response)
        for offer in self._pop_offers():
            offer.holders = 0
            self._add(offer.question, offer.answer)

    def _report(self, update: Message) -> None:
        if self._progress:
            self._progress(update)

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)


def serve_round(
    call: Call,
    dialogue: Dialogue,
    work: Work,
    source: PluginSource,
    loop: asyncio.AbstractEventLoop,
) -> Awaitable[Reply]:
    """Starts a legacy server's request, or goes on with the one that is open. Raises Failure."""
    if not dialogue.open_call:
        dialogue.open_call = OpenCall(call, work, source, loop)
    elif not dialogue.open_call.source.connects_like(source):
        # This round knows neither the old server's secrets, to redact them, nor its schemas.
        dialogue.open_call.close()
        dialogue.open_call = None
        message = "A reload replaced the server while its request waited for the user"
        raise Failure("unavailable", message, blame=Blame.NOBODY, delivery=Delivery.UNKNOWN)
    open_call: OpenCall = dialogue.open_call
    return open_call.serve(call, dialogue)


def _withdraw(answer: asyncio.Future[Message | None]) -> None:
    if not answer.done():
        answer.set_result(None)


class CallsInFlight(dict[int, Call]):
    """Those of one link, by `id`."""

    def __init__(self) -> None:
        self.unasked: set[int] = set()  # of them: a question found no one to answer it
        self._cancelled: dict[Identity, float] = {}  # when, for the last two principals
        # Each open question by its answer: the server's id for it, and who may have asked it.
        self._questions: dict[asyncio.Future[Message | None], tuple[Any, set[int]]] = {}

    def await_answer(
        self, answer: asyncio.Future[Message | None], request_id: Any, askers: list[Call]
    ) -> None:
        """The question is withdrawn once all the calls that may have asked it have ended."""
        self._questions[answer] = (request_id, set(map(id, askers)))
        answer.add_done_callback(self._questions.pop)

    def cancel_question(self, request_id: Any) -> None:
        """For one that the server has taken back, and so wants no reply to."""
        for answer, (own_id, _) in self._questions.items():
            if own_id == request_id:
                answer.cancel()

    def end(self, key: int) -> None:
        self.pop(key, None)
        self.unasked.discard(key)
        for answer, (_, askers) in self._questions.items():
            askers.discard(key)
            if not askers:
                _withdraw(answer)

    def note_cancelled(self, call: Call) -> None:
        identity = call.request.principal.identity
        others = [one for one in self._cancelled.items() if one[0] != identity]
        self._cancelled = dict([*others[-1:], (identity, time.monotonic())])

    def origins(self) -> list[Call]:
        """Those that may have caused a question that names no request, likeliest first.

        None if it may be of several principals: one must not be shown another's question.
        """
        since = time.monotonic() - _MAY_STILL_ASK_S
        suspects = {identity for identity, at in self._cancelled.items() if at > since}
        suspects.update(call.request.principal.identity for call in self.values())
        return list(reversed(self.values())) if len(suspects) == 1 else []


def ask_through(calls: list[Call], question: Message) -> asyncio.Future[Message | None] | None:
    """As `OpenCall.ask`, of one of the calls that may have asked. None if none of them can."""
    able: list[OpenCall] = [
        call.dialogue.open_call
        for call in calls
        if call.dialogue and call.dialogue.open_call and _can_ask(call.dialogue, [question])
    ]
    if not (able := [open_call for open_call in able if open_call.has_room()]):
        return None
    if in_a_round := [open_call for open_call in able if not open_call.is_parked]:
        return min(in_a_round, key=lambda open_call: len(open_call.questions)).ask(question)
    offer = _Offer(question, asyncio.get_running_loop().create_future(), len(able))
    for open_call in able:
        open_call.offers += (offer,)
    return offer.answer


def from_input_requests(result: Message, dialogue: Dialogue | None) -> Failure:
    """From a modern server's `input_required`."""
    requests, state = members(result, "inputRequests"), result.get("requestState")
    if not requests or not isinstance(state, str | None):
        return violation("its `input_required` has no questions, nor a state that is a string")
    if any(members(request).get("method") != mcp.ELICIT for request in requests.values()):
        message = "The server asks for more input by sampling or roots, which are not relayed"
        return errors.plugin_error(message, refused=True, code=rpc.INVALID_PARAMS)
    questions = {key: members(request, "params") for key, request in requests.items()}
    if not (dialogue and _can_ask(dialogue, questions.values())):
        modes: Message = {mcp.mode_of(question): {} for question in questions.values()}
        return cannot_ask(details={"requiredCapabilities": {"elicitation": modes}})
    dialogue.questions, dialogue.state, dialogue.is_precondition = questions, state, False
    return _input_required()


def from_error(failure: Failure, dialogue: Dialogue | None) -> Failure:
    """From a server's JSON-RPC error. One that is not about elicitation stays as it is."""
    details = members(failure.data.get("details"))
    if failure.kind != "plugin_error":
        return failure
    if failure.code == mcp.MISSING_CAPABILITY:
        needs_it = "elicitation" in members(details, "requiredCapabilities")
        return cannot_ask(details=details) if needs_it else failure
    if failure.code != mcp.URL_ELICITATION_REQUIRED:
        return failure
    questions = list(map(members, items_of(details.get("elicitations"))))
    if not (dialogue and questions and _can_ask(dialogue, questions)):
        return cannot_ask(failure.message, code=failure.code, details=details)
    dialogue.questions = {f"url-{number}": one for number, one in enumerate(questions, 1)}
    dialogue.state, dialogue.open_call, dialogue.is_precondition = None, None, True
    return _input_required(failure.message)


def cannot_ask(said: str = "", **fields: Any) -> Failure:
    """`said` is how the server then failed."""
    message = f"{_CANNOT_ASK}. The server says: {said}" if said else _CANNOT_ASK
    return _input_required(message, suggestion=_ADVICE, **fields)


def _input_required(message: str = "The server waits for the user", **fields: Any) -> Failure:
    fields = {"delivery": Delivery.DECLINED, **fields}
    return Failure("input_required", message, blame=Blame.REQUEST, **fields)


def _can_ask(dialogue: Dialogue, questions: Iterable[Message]) -> bool:
    return all(mcp.mode_of(question) in dialogue.modes for question in questions)
