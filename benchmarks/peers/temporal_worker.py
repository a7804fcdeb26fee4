"""Ten activities in a row, which do nothing: `ADDRESS work`, or `ADDRESS KIND COUNT CALLERS`."""

import asyncio
import sys
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "ten"


@activity.defn
async def step(count: int) -> int:
    return count + 1


@workflow.defn
class Ten:
    @workflow.run
    async def run(self, kind: str) -> int:
        execute = workflow.execute_local_activity if kind == "local" else workflow.execute_activity
        count = 0
        for _ in range(10):
            count = await execute(step, count, start_to_close_timeout=timedelta(seconds=60))
        return count


async def main(address: str, kind: str, count: str = "0", callers: str = "0") -> None:
    client = await Client.connect(address)
    if kind == "work":
        runner = UnsandboxedWorkflowRunner()  # the quicker one
        await Worker(
            client, task_queue=QUEUE, workflows=[Ten], activities=[step], workflow_runner=runner
        ).run()
    serials = iter(range(int(count)))

    async def caller() -> None:
        for _ in serials:
            run_id = uuid.uuid4().hex
            assert await client.execute_workflow(Ten.run, kind, id=run_id, task_queue=QUEUE) == 10

    await asyncio.gather(*(caller() for _ in range(int(callers))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
