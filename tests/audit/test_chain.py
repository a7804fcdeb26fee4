"""The stored log: what verifies, what does not, and where."""

import contextlib
import gzip
import hashlib
import json
import os
import resource
import shutil
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cordis_harness.audit import writer as writing
from cordis_harness.audit.query import find_records
from cordis_harness.config.governance import AuditSettings
from cordis_protocol.findings import ConfigError
from tests.support.audit_chain import Log
from tests.support.audit_log import audit_files, audit_records


def rehashed(lines):
    """The documented hash, computed apart from the code under test."""
    previous, result = b"0" * 64, []
    for line in lines:
        body = line[: line.rindex(b',"hash":"')]
        previous = hashlib.sha256(previous + body).hexdigest().encode()
        result.append(body + b',"hash":"' + previous + b'"}\n')
    return result


@pytest.fixture
def empty(tmp_path):
    return Log(tmp_path)


@pytest.fixture
async def log(empty):
    """A checkpoint, ten calls and a checkpoint."""
    await empty.session(10)
    return empty


def test_an_untouched_log_verifies_and_is_private(log):
    assert log.faults() == []
    assert [r["seq"] for r in audit_records(log.data_dir)] == list(range(1, 13))
    assert rehashed(log.lines) == log.lines
    assert {path.stat().st_mode & 0o077 for path in [log.directory, log.file, log.head]} == {0}


def edited(lines, index=4):
    return [*lines[:index], lines[index].replace(b"app", b"bob"), *lines[index + 1 :]]


TAMPERING = {
    "edit": (edited, 5, "record 5 was changed"),
    "removal": (lambda x: x[:4] + x[5:], 5, "record 5 is missing"),
    "several removed": (lambda x: x[:4] + x[7:], 5, "records 5 to 7 are missing"),
    "first removed": (lambda x: x[1:], 1, "record 1 is missing"),
    "reordering": (lambda x: [*x[:4], x[5], x[4], *x[6:]], 6, "record 5 is out of order"),
    "repetition": (lambda x: x[:5] + x[4:], 6, "record 5 is out of order or repeated"),
    "insertion": (lambda x: [*x[:4], b"{}\n", *x[4:]], 5, "not a whole record"),
    "cut": (lambda x: x[:8], 8, "cut here: records 9 to 12 are signed"),
    "cut in a line": (lambda x: [*x[:8], x[8][:50]], 9, "not a whole record"),
    "emptied": (lambda x: [], None, "records 1 to 12 are signed, and gone"),
    "edit and rehash": (lambda x: rehashed(edited(x)), 12, "rewritten between records 1 and 11"),
    "rehash with no checkpoint": (
        lambda x: rehashed([*edited(x)[:-1], x[-2]]),
        12,
        "rewritten between records 1 and 12",
    ),
    "appended": (lambda x: rehashed([*x, x[4]]), 13, "added after the gateway had closed"),
    "line endings": (lambda x: [y[:-1] + b"\r\n" for y in x], 1, "line ending was changed"),
}


@pytest.mark.parametrize("name", TAMPERING)
async def test_tampering_is_located_and_a_restart_does_not_hide_it(log, name):
    change, line, message = TAMPERING[name]
    log.rewrite(change(log.lines))
    assert any(f[:2] == (log.file.name, line) and message in f[2] for f in log.faults())
    await log.session(2)
    await log.session(2)
    assert log.faults()


def test_one_edit_is_one_fault(log):
    log.rewrite(edited(edited(log.lines), 8))
    assert [fault[1] for fault in log.faults()] == [5, 9]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.sampled_from(["file", "head"]), st.integers(0, 10**6), st.integers(1, 255))
def test_any_changed_byte_is_found(log, which, place, flip):
    path = getattr(log, which)
    original = path.read_bytes()
    changed = bytearray(original)
    changed[place % (len(original) - 1)] ^= flip
    path.write_bytes(changed)
    try:
        with contextlib.suppress(ConfigError):  # a head that names another key or format
            assert log.faults() or json.loads(changed.lower()) == json.loads(original.lower())
    finally:
        path.write_bytes(original)


async def test_a_cut_cannot_be_hidden_by_removing_or_replacing_the_head(log):
    await log.session(5)
    lines = log.lines
    log.rewrite(lines[:11])
    log.head.write_text(json.dumps(json.loads(lines[11])["detail"]))
    assert "not genuine" in log.faults()[0][2]
    log.head.unlink()
    assert "missing" in log.faults()[0][2]
    await log.session(1)
    assert "head.json was missing" in log.faults()[0][2]


async def test_a_torn_last_line_is_removed_and_recorded(empty):
    async with empty.running():
        empty.add(3)
        crashed = empty.crash_copy()
    crashed.rewrite([*crashed.lines, b'{"seq":5,"action'])
    assert crashed.faults() == []
    await crashed.session(1)
    assert crashed.faults() == []
    assert len(audit_records(crashed.data_dir, action_type="call")) == 4
    assert audit_records(crashed.data_dir, action_type="recovery")[0]["detail"] == {
        "torn_bytes": 16
    }


@pytest.mark.parametrize("kept_bytes", [0, 30, None])
async def test_a_crash_in_the_middle_of_a_rotation_is_no_damage(empty, kept_bytes):
    async with empty.running():
        empty.add(3)
        closed = empty.writer.descriptor
        empty.writer.open()
        os.close(closed)
        crashed = empty.crash_copy()
    newest = audit_files(crashed.data_dir)[-1]
    newest.write_bytes(newest.read_bytes()[:kept_bytes])
    await crashed.session(1)
    assert crashed.faults() == []
    assert len(audit_records(crashed.data_dir, action_type="call")) == 4


async def test_closed_files_are_compressed_and_each_is_needed(empty):
    async with empty.running():
        for _ in range(3):
            await empty.rotate(5)
        await empty.upkeep.tidy()
    first, second, third, newest = audit_files(empty.data_dir)
    assert [path.suffix for path in (first, second, third, newest)] == [".gz"] * 3 + [".jsonl"]
    assert empty.faults() == []

    packed = second.read_bytes()
    second.write_bytes(gzip.compress(gzip.decompress(packed).replace(b"app", b"bob", 1)))
    assert empty.faults() == [(second.name, 2, "record 8 was changed")]
    second.write_bytes(packed[:-30])
    assert "cannot be read" in empty.faults()[0][2]
    second.unlink()
    assert empty.faults()[0][:2] == (third.name, 1)
    second.write_bytes(packed)
    first.unlink()
    assert "records 1 to 6 are missing" in empty.faults()[0][2]


async def test_retention_deletes_only_what_has_expired_and_the_rest_verifies(empty):
    async with empty.running():
        await empty.rotate(5)
        await empty.rotate(5)
        empty.add(1)
        empty.settings = AuditSettings(retention="1h")
        await empty.upkeep.tidy()
        assert len(audit_files(empty.data_dir)) == 3
        empty.settings = AuditSettings(retention="0.001ms")
        await empty.upkeep.tidy()
        empty.settings = AuditSettings()
        await empty.rotate(1)
    await empty.session(1)
    assert empty.faults() == []
    assert audit_records(empty.data_dir)[0]["seq"] == 13
    [removal] = audit_records(empty.data_dir, action_type="retention")
    assert removal["detail"] == {"from_seq": 1, "to_seq": 12}
    audit_files(empty.data_dir)[0].unlink()
    assert "missing" in empty.faults()[0][2]


@pytest.mark.parametrize("remove", [os.unlink, lambda path: path.rename(path.with_name("moved"))])
async def test_a_file_taken_away_while_in_use_is_replaced_and_missed(empty, remove):
    async with empty.running():
        empty.add(3)
        remove(empty.file)
        await empty.upkeep.tick()
        empty.add(2)
    assert len(audit_records(empty.data_dir, action_type="call")) == 2
    assert "records 1 to 4 are missing" in empty.faults()[0][2]


async def test_records_are_held_while_the_disk_fails_and_a_loss_is_recorded(empty, monkeypatch):
    monkeypatch.setattr(writing, "MAX_HELD", 3)
    async with empty.running():
        empty.writer.fail(OSError(28, "No space left on device"))
        empty.add(5)
        await empty.upkeep.tick()
        assert empty.writer.problem is None
    assert len(audit_records(empty.data_dir, action_type="call")) == 3
    assert audit_records(empty.data_dir, action_type="gap")[0]["detail"] == {"records_lost": 2}
    assert empty.faults() == []


@pytest.mark.parametrize("settings", [{}, {"segment_bytes": 1}])
async def test_records_are_written_while_no_file_can_be_opened(empty, settings):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with empty.running(**settings):
        empty.add(2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            await empty.upkeep.tick()
            empty.add(1)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert len(audit_records(empty.data_dir, action_type="call")) == 3
    assert empty.faults() == []


async def test_a_log_that_cannot_be_opened_stops_the_start_unless_told_to_continue(empty):
    empty.directory.write_text("in the way")
    with pytest.raises(ConfigError, match="cannot be opened: File exists"):
        await empty.session(1)
    async with empty.running(on_failure="continue"):
        empty.add(2)
        await empty.upkeep.tick()
        empty.directory.unlink()
        await empty.upkeep.tick()
    assert len(audit_records(empty.data_dir, action_type="call")) == 2
    assert empty.faults() == []


async def test_a_query_by_time_spans_files(empty):
    async with empty.running():
        await empty.rotate(2)
        empty.add(1)
        since = datetime.now(UTC)
        await empty.rotate(2)
        await empty.upkeep.tidy()
        empty.add(1)
    found = find_records(empty.directory, {}, since, None, pytest.fail)
    assert [record["seq"] for record in found] == [6, 7, 9]


async def test_anchors_expose_what_the_holder_of_the_key_does(empty):
    await empty.session(3)
    earlier = empty.crash_copy()
    async with empty.running():
        empty.add(3)
        anchor = empty.writer.checkpoint("anchor")
    assert empty.faults([anchor]) == []
    elsewhere = anchor.time.astimezone(timezone(timedelta(hours=5.5)))
    assert empty.faults([msgspec.structs.replace(anchor, time=elsewhere)]) == []
    assert "not genuine" in empty.faults([msgspec.structs.replace(anchor, seq=3)])[0][2]

    assert earlier.faults() == []
    assert "records 6 to 9 are anchored, and gone" in earlier.faults([anchor])[0][2]
    await earlier.session(5)
    assert earlier.faults() == []
    assert "differs from what was anchored" in earlier.faults([anchor])[0][2]

    shutil.rmtree(empty.directory)
    await empty.session(20)
    assert "none of the anchors" in empty.faults([anchor])[0][2]


async def test_a_directory_has_one_writer(empty):
    async with empty.running():
        with pytest.raises(ConfigError, match="another gateway is using"):
            await Log(empty.data_dir).session(1)
    assert empty.faults() == []


async def test_another_key_or_format_is_named_and_nothing_is_written(log):
    before = log.lines
    with pytest.raises(ConfigError, match="another master key"):
        async with log.running(Ed25519PrivateKey.generate()):
            pass
    log.head.write_text('{"format": 2}')
    with pytest.raises(ConfigError, match="has format 2"):
        await log.session(1)
    assert log.lines == before


async def test_low_disk_is_reported(empty, caplog):
    async with empty.running(low_disk_bytes=1 << 62):
        await empty.upkeep.tidy()
    assert "MiB is free for the audit log" in caplog.text
