"""W3C trace context."""

import random
import re

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_random_bits = random.Random().getrandbits  # its own generator, which no one else seeds


def new_trace_id() -> str:
    return _random_bits(128).to_bytes(16).hex()


def new_span_id() -> str:
    return _random_bits(64).to_bytes(8).hex()


def parse_traceparent(header: str | None) -> tuple[str, str | None, bool]:
    """Trace id, parent span id and the sampled flag. A new trace if the header is unusable."""
    if header and (found := _TRACEPARENT.fullmatch(header)):
        return found[1], found[2], bool(int(found[3], 16) & 1)
    return new_trace_id(), None, True


def format_traceparent(trace_id: str, span_id: str, sampled: bool) -> str:
    return f"00-{trace_id}-{span_id}-{'01' if sampled else '00'}"
