"""Retention under a wall clock that is wrong, and with files that were tampered with."""

import re

import pytest

from cordis_harness.config.governance import AuditSettings
from tests.support.audit_chain import Log
from tests.support.audit_log import audit_files, audit_records


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


async def first_after_upkeep(log):
    log.settings = AuditSettings(retention="30d")
    await log.upkeep.tick()
    await log.upkeep.tidy()
    assert log.faults() == []
    return audit_records(log.data_dir)[0]["seq"]


@pytest.mark.parametrize("days", [730, -730])
async def test_a_jump_deletes_nothing_and_delays_no_later_deletion(log, clock, days):
    async with log.running():
        await log.rotate(5)
        clock.is_off_by(days=days)
        await log.rotate(5)
        assert await first_after_upkeep(log) == 1
        clock.passes(seconds=3)
        assert await first_after_upkeep(log) == 1
        clock.is_off_by()
        await log.rotate(5)
        assert await first_after_upkeep(log) == 1
        clock.passes(days=31)
        assert await first_after_upkeep(log) > 18


async def test_a_clock_that_is_behind_does_not_make_fresh_records_look_old(log, clock):
    async with log.running():
        log.add(5)
        clock.is_off_by(days=-730)
        await log.rotate(5)
        clock.is_off_by()
        assert await first_after_upkeep(log) == 1


async def test_starts_under_a_wrong_clock_delete_nothing(log, clock):
    async with log.running():
        await log.rotate(5)
    clock.is_off_by(days=730)
    for _ in range(3):
        async with log.running(retention="30d"):
            log.add(5)
            assert await first_after_upkeep(log) == 1


async def test_a_long_downtime_counts_after_an_hour(log, clock):
    async with log.running():
        await log.rotate(5)
    clock.passes(days=31)
    async with log.running():
        assert await first_after_upkeep(log) == 1
        clock.passes(hours=1)
        assert await first_after_upkeep(log) == 7


async def test_an_edited_time_does_not_get_records_deleted(log):
    async with log.running():
        await log.rotate(5)
        newest = audit_files(log.data_dir)[-1]
        newest.write_bytes(re.sub(rb'"time":"\d{4}', b'"time":"2001', newest.read_bytes()))
        log.settings = AuditSettings(retention="30d")
        await log.upkeep.tidy()
    assert audit_records(log.data_dir)[0]["seq"] == 1
