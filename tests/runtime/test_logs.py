import json
import logging
import os
import pty
from datetime import UTC, datetime

import pytest

from cordis_runtime.logs import MAX_WAITING_TEXT, LogWriter
from tests.support.processes import eventually


class Unprintable:
    def __str__(self):
        raise RuntimeError


def circular():
    (loop := []).append(loop)
    return loop


def logger_of(writer):
    logger = logging.Logger("test")
    logger.addHandler(writer)
    return logger


def read_until(descriptor, marker):
    data = b""
    while marker not in data[-70_000:]:
        data += os.read(descriptor, 65536)
    return data


@pytest.fixture(params=[os.pipe, pty.openpty])
def channel(request):
    ends = request.param()
    writer = LogWriter(ends[1])
    yield ends[0], writer
    writer.finish()
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    "fields",
    [
        {"a": "\udc80"},
        {"\udc80": 1, (1, 2): 2, None: 3},
        {"a": Unprintable()},
        {"a": circular()},
        {"a": 10**5000, "b": float("nan"), "c": b"\xff"},
        {"time": "noon", "level": None, "message": 7, "traceback": None},
        {"a": "\x1b[2J\nforged line"},
        "not a mapping",
    ],
    ids=range(8),
)
def test_no_odd_line_costs_any_other(channel, fields):
    reader, writer = channel
    logger = logger_of(writer)
    logger.info("before")
    logger.info("odd \udc80", extra={"fields": fields})
    logger.info("%d", "not a number")
    writer.write({"no": "level or time"})
    logger.info("after")
    data = read_until(reader, b"after")
    lines = data.decode().splitlines()
    assert len(lines) == 5
    assert "before" in lines[0]
    assert b"\x1b" not in data
    if not os.isatty(reader):
        assert json.loads(lines[1], parse_int=str)["level"] == "INFO"


@pytest.mark.parametrize("blocking", [True, False])
def test_a_backlog_of_long_lines_is_bounded_and_its_loss_reported(blocking):
    reader, end = os.pipe()
    os.set_blocking(end, blocking)
    writer = LogWriter(end)
    logger, text = logger_of(writer), "x" * (MAX_WAITING_TEXT // 8)
    eventually(lambda: logger.info(text) or writer.dropped, interval=0)
    lines = [json.loads(line) for line in read_until(reader, b'is slow"}\n').splitlines()]
    writer.finish()
    assert len(lines) <= 18
    assert lines[-1]["message"].startswith("1 log lines were dropped")
    assert datetime.fromisoformat(lines[0]["time"]) <= datetime.now(UTC)
    os.close(reader)
    os.close(end)
