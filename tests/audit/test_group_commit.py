"""Calls that end together share one write, and none is answered before it."""

import asyncio
import errno
import os

import pytest

from cordis_harness.audit.recorder import AuditRecorder
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from tests.support.audit_chain import Log
from tests.support.in_process import Stack, make_call

CALLS = 5


@pytest.fixture
async def log(tmp_path):
    async with (log := Log(tmp_path)).running():
        yield log
    assert log.faults() == []
    assert sum(b'"action_type":"call"' in line for line in log.lines) == CALLS


async def cohort(log):
    """Tasks that each give whether the log held their call as they were answered."""

    async def answer(call):
        return Reply("done")

    first = make_call()
    target = (await Stack()).dispatcher.find(first.request.name, first.caller)
    service = AuditRecorder(log.writer, log.settings, str).layer(target, answer)

    async def serve(call):
        call.in_cohort = True
        await service(call)
        return call.request.trace_id in log.file.read_text()

    return [asyncio.create_task(serve(make_call())) for _ in range(CALLS)]


def watch_writes(monkeypatch, log, room=None):
    """Gives the number of lines in each. The disk is full after `room` bytes."""
    writes, write = [], os.write

    def watched(descriptor, data):
        if descriptor != log.writer.descriptor:
            return write(descriptor, data)
        if room and writes:
            raise OSError(errno.ENOSPC, "No space left")
        writes.append(data.count(b"\n"))
        return write(descriptor, data[:room])

    monkeypatch.setattr(os, "write", watched)
    return writes


async def test_each_is_on_file_before_its_answer_through_one_write(log, monkeypatch):
    calls, writes = await cohort(log), watch_writes(monkeypatch, log)
    assert (await asyncio.gather(*calls), writes) == ([True] * CALLS, [CALLS])


async def test_their_records_are_written_though_all_their_callers_leave(log):
    calls = await cohort(log)
    await asyncio.sleep(0)
    assert '"action_type":"call"' not in log.file.read_text()
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert log.file.read_text().count('"action_type":"call"') == CALLS


async def test_a_write_that_fails_midway_withholds_every_answer_and_loses_no_record(log):
    calls, before = await cohort(log), log.lines
    with pytest.MonkeyPatch.context() as patch:
        watch_writes(patch, log, room=1000)
        failures = await asyncio.gather(*calls, return_exceptions=True)
    assert {(type(failure), failure.maybe_executed) for failure in failures} == {(Failure, True)}
    assert log.lines == before
