"""The requests that wait for an answer, where all answers come on one stream."""

import asyncio
from functools import cached_property

import msgspec

from cordis_harness.backends.loose import members
from cordis_harness.backends.mcp.messages import Answer, Message
from cordis_harness.backends.reading import SharedReading
from cordis_harness.core.call import Call, Progress
from cordis_harness.core.failure import Failure
from cordis_protocol import mcp
from cordis_runtime.memory import SMALL, Hold


class Waiting(msgspec.Struct):
    answer: asyncio.Future[Answer | Failure]
    method: str
    call: Call | None
    hold: Hold


class Pending(dict[int, Waiting]):
    """By request id. Whoever adds a request removes it if it gives up."""

    def __init__(self, plugin: str) -> None:
        self.room = SharedReading(plugin)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # it costs a system call

    def add(self, request: Message, call: Call | None) -> asyncio.Future[Answer | Failure]:
        answer: asyncio.Future[Answer | Failure] = self._loop.create_future()
        self[request["id"]] = Waiting(answer, request["method"], call, self.room.asker())
        return answer

    def settle(self, request_id: int, outcome: Answer | Failure) -> None:
        waiting = self.pop(request_id, None)
        if waiting and not waiting.answer.done():
            if type(outcome) is tuple and outcome[1] >= SMALL:
                outcome = self.room.claim(waiting.hold, *outcome) or outcome
            waiting.answer.set_result(outcome)

    def fail_all(self, failure: Failure) -> None:
        for request_id in list(self):
            self.settle(request_id, failure)

    def progress_for(self, notice: Message) -> Progress | None:
        token = members(notice, "params").get(mcp.META_PROGRESS_TOKEN)
        waiting = self.get(token) if type(token) is int else None
        return waiting.call.progress if waiting and waiting.call else None


def answer_in(outcome: Answer | Failure) -> Answer:
    if isinstance(outcome, Failure):
        raise outcome.replace()  # a copy for each who waits
    return outcome
