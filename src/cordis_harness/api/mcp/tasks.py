"""The tasks extension. A task is a stored run: a call that is long, or waits for approval."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from cordis_harness.api.approval_tool import outcome_of
from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.patience import MAX_ROUNDS, time_to_answer, too_many_rounds
from cordis_harness.api.mcp.rounds import Ended, Rounds, has_action
from cordis_harness.api.mcp.tool_results import ToolResults
from cordis_harness.core.call import Call, Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity
from cordis_harness.core.target import Adapt, Outcome
from cordis_harness.runs.long_calls import LongCall, LongCalls
from cordis_harness.runs.record import Run, timestamp
from cordis_harness.runs.runs import Runs
from cordis_protocol import json_codec
from cordis_runtime.http import JSON_HEADERS, Response

_MIN_POLL_MS, _MAX_POLL_MS = 250, 5000


@dataclass
class _Questions:
    """One round of a task's elicitation. Only the gateway that executes the task has it."""

    asked_of: Identity
    open: dict[str, tuple[str, Any]]  # by the task's key: the server's key, and the request
    responses: dict[str, Any] = field(default_factory=dict)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    asked_at: float = field(default_factory=time.time)

    def settle(self, key: str, response: Any = None) -> None:
        """With no response, the question has been withdrawn."""
        if (question := self.open.pop(key, None)) and response:
            self.responses[question[0]] = response
        if not self.open:
            self.answered.set()


class Tasks:
    def __init__(
        self, runs: Runs, rounds: Rounds, results: ToolResults, stopping: asyncio.Event
    ) -> None:
        self._runs, self._rounds, self._results = runs, rounds, results
        self._stopping = stopping
        self._questions: dict[str, _Questions] = {}  # by run
        self._long_calls = LongCalls(runs)

    async def call(self, exchange: Exchange, call: Call, adapt: Adapt) -> Ended:
        """In place of `Rounds.call`, for a client that has declared the extension."""
        long_call = LongCall(self._long_calls, call, adapt)
        ended = await long_call.make(lambda: self._all_rounds(exchange, call, long_call))
        return as_task(exchange, ended) if isinstance(ended, Run) else ended

    async def answer(self, exchange: Exchange) -> Response:
        """For `mcp.TASK_METHODS`. Raises Failure."""
        message, caller = exchange.message, exchange.caller
        if not message.takes_tasks:
            return messages.needs_tasks(message)
        task_id = message.params.get("taskId")
        if type(task_id) is not str:
            raise messages.bad_params("`taskId` must be the id of a task")
        act = self._runs.cancel if message.method == "tasks/cancel" else self._runs.get
        try:
            run = await act(caller, task_id, principal=exchange.principal)
        except Failure as failure:
            if failure.kind == "not_found":
                raise messages.bad_params("There is no such task, or it has expired") from None
            raise
        if message.method == "tasks/update":
            self._take_responses(exchange, run)
        result = await self._detailed(exchange, run) if message.method == "tasks/get" else {}
        return Response(200, message.result(result), JSON_HEADERS)

    async def _all_rounds(self, exchange: Exchange, call: Call, long_call: LongCall) -> Ended:
        """Once the call is a task, the gateway repeats it with the answers, as its client would."""
        asked, open_call, number = call.request, None, 0
        try:
            while True:
                ended = await self._rounds.call(exchange, call, long_call.adapt)
                if isinstance(ended, Outcome):
                    return ended
                open_call = call.dialogue and call.dialogue.open_call
                if not await long_call.is_stored():
                    open_call = None  # its client goes on with it
                    return ended
                if (number := number + 1) > MAX_ROUNDS:
                    raise too_many_rounds()
                result = json_codec.decode_trusted(ended.body)["result"]
                keyed = {f"{number}.{key}": (key, q) for key, q in result["inputRequests"].items()}
                questions = _Questions(exchange.caller.identity, keyed)
                await self._ask(long_call.run_id, questions, open_call)
                exchange = _with_answers(exchange, questions.responses, result["requestState"])
                call = exchange.new_call(asked.name, asked.params)
                long_call.join(call)
        finally:
            if open_call:
                self._rounds.abandon(open_call)

    async def _ask(self, run_id: str, questions: _Questions, open_call: Any) -> None:
        self._questions[run_id] = questions
        for key, (own_key, _) in questions.open.items() if open_call else ():
            open_call.withdrawal(own_key).add_done_callback(
                lambda _, key=key: questions.settle(key)
            )
        try:
            async with time_to_answer(self._stopping):
                await questions.answered.wait()
        finally:
            del self._questions[run_id]

    def _questions_for(self, exchange: Exchange, run: Run) -> _Questions | None:
        """An approver sees the task, but is not its user."""
        questions = self._questions.get(run.id)
        is_own = questions and questions.asked_of == exchange.caller.identity
        return questions if questions and is_own and questions.open else None

    def _take_responses(self, exchange: Exchange, run: Run) -> None:
        responses = exchange.message.params.get("inputResponses")
        if type(responses) is not dict:
            raise messages.bad_params("`inputResponses` must be an object of results")
        if questions := self._questions_for(exchange, run):
            awaited = {key: responses[key] for key in questions.open if key in responses}
            if not all(map(has_action, awaited.values())):
                raise messages.bad_params("Each response needs an `action`")
            for key, response in awaited.items():
                questions.settle(key, response)

    async def _detailed(self, exchange: Exchange, run: Run) -> dict[str, Any]:
        task = _described(run)
        if not run.has_ended:
            if not (questions := self._questions_for(exchange, run)):
                return task | {"status": "working"}
            requests = {key: request for key, (_, request) in questions.open.items()}
            task["lastUpdatedAt"] = timestamp(questions.asked_at)
            return task | {"status": "input_required", "inputRequests": requests}
        outcome = outcome_of(run, self._runs)
        if isinstance(failure := outcome.result, Failure):
            if run.status == "cancelled":
                doubt = "; it may have changed something first" if failure.maybe_executed else ""
                return task | {"status": "cancelled", "statusMessage": f"It was cancelled{doubt}"}
            if refusal := messages.missing_capability(exchange.message, failure):
                error = json_codec.decode_trusted(refusal.body)["error"]
                return task | {"status": "failed", "statusMessage": failure.message, "error": error}
        result = self._results.of(exchange, exchange.new_call(Name("tool", None), {}), outcome)
        await self._results.fit_blocks(exchange, outcome.target, result)
        result["_meta"]["cordis/meta"] |= run.meta
        return task | {"status": "completed", "result": result | {"resultType": "complete"}}


def _with_answers(exchange: Exchange, responses: dict[str, Any], state: str) -> Exchange:
    params = exchange.message.params | {"inputResponses": responses, "requestState": state}
    message = msgspec.structs.replace(exchange.message, params=params)
    return Exchange(message, exchange.request, exchange.caller)


def as_task(exchange: Exchange, run: Run) -> Response:
    seed = _described(run) | {"status": "working"}  # `tasks/get` has any result
    return Response(200, exchange.message.result(seed, "task"), JSON_HEADERS)


def _described(run: Run) -> dict[str, Any]:
    age_ms = (time.time() - run.created_at) * 1000
    task = {
        "taskId": run.id,
        "createdAt": timestamp(run.created_at),
        "lastUpdatedAt": timestamp(run.ended_at or run.created_at),
        "ttlMs": int((run.expires_at - run.created_at) * 1000) if run.has_ended else None,
        # So that polling adds a tenth to the wait, at most.
        "pollIntervalMs": int(min(max(age_ms / 10, _MIN_POLL_MS), _MAX_POLL_MS)),
    }
    if run.status == "waiting":
        task["statusMessage"] = "Waiting for a person's approval"
    return task
