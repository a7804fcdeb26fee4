"""The stored format: one record a line, each ending in a hash that covers all before it."""

import re
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import msgspec

from cordis_harness.core.principal import GATEWAY

FORMAT = 1
FIRST_HASH = b"0" * 64
STATUSES = (
    "SUCCESS",
    "FALLBACK",
    "REFUSED",
    "DECLINED",
    "ERROR",
    "CANCELLED",
    "SKIPPED",
    "STARTED",
    "WAITING",
    "CONTRACT_VIOLATION",
)

_LINE = re.compile(rb'\{"seq":(\d{1,19}),.*,"hash":"([0-9a-f]{64})"\}\n')
_ENDING = len(b',"hash":""}\n') + len(FIRST_HASH)
_encode = msgspec.json.Encoder().encode


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """One audit record. It holds no payload, and no text that a caller chose."""

    seq: int  # given when it is written
    action_type: str
    status: str
    trace_id: str | None
    caller: str | None
    user_id_hash: str | None
    node_id: str | None
    capability_id: str | None
    method: str | None
    start_time: datetime
    end_time: datetime
    duration_ms: float
    input_size_bytes: int
    output_size_bytes: int
    attempts: int = 0
    pipeline_id: str | None = None
    error: str | None = None
    maybe_executed: bool = False
    execution_duration_ms: float | None = None
    detail: Any = None


def event(
    action_type: str, status: str = "SUCCESS", caller: str | None = GATEWAY.name, **fields: Any
) -> Record:
    """A record of something that took no time."""
    now = datetime.now(UTC)
    record = Record(0, action_type, status, None, caller, *(None,) * 4, now, now, 0, 0, 0)
    return msgspec.structs.replace(record, **fields)


def chained(record: Record, previous: bytes) -> tuple[bytes, bytes]:
    """The record's line, and its hash."""
    body = _encode(record)[:-1]
    digest = sha256(previous + body).hexdigest().encode()
    return b'%b,"hash":"%b"}\n' % (body, digest), digest


def follows(line: bytes, previous: bytes) -> bytes | None:
    """The line's hash, if it is intact and comes straight after `previous`."""
    digest = sha256(previous + line[:-_ENDING]).hexdigest().encode()
    return digest if line[-_ENDING:] == b',"hash":"%b"}\n' % digest else None


def stated_place(line: bytes) -> tuple[int, bytes] | None:
    """The number and the hash that a line claims to have."""
    found = _LINE.fullmatch(line)
    return (int(found[1]), found[2]) if found else None
