"""W3C trace context."""

import random
import re

import msgspec

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)
_STATE_MEMBER = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -<>-~]{1,256}")
_BAGGAGE_MEMBER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+ *=[ !#-\[\]-~]*")
# The least that W3C asks to be passed on.
_MAX_STATE, _MAX_STATE_MEMBERS, _LONG_STATE_MEMBER = 512, 32, 128
_MAX_BAGGAGE, _MAX_BAGGAGE_MEMBERS = 8192, 64
_MAX_READ, _MAX_MEMBERS_READ = 32 * 1024, 180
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


class Relayed(msgspec.Struct, frozen=True):
    """What a caller sent of its trace that is passed on as it came."""

    tracestate: str | None = None
    baggage: str | None = None
    parent_id: str | None = None  # stands in for our own spans, where those are not exported

    def headers(self, trace_id: str, span_id: str, sampled: bool, baggage: bool) -> dict[str, str]:
        headers = {"traceparent": format_traceparent(trace_id, self.parent_id or span_id, sampled)}
        if self.tracestate:
            headers["tracestate"] = self.tracestate
        if self.baggage and baggage:
            headers["baggage"] = self.baggage
        return headers


def relayed(tracestate: object, baggage: object) -> Relayed:
    """From the values as sent. Members that are malformed or past the limits are left out."""
    states = _members(tracestate, _STATE_MEMBER)[:_MAX_STATE_MEMBERS]
    if len(",".join(states)) > _MAX_STATE:
        states = [member for member in states if len(member) <= _LONG_STATE_MEMBER]
    items = _members(baggage, _BAGGAGE_MEMBER)[:_MAX_BAGGAGE_MEMBERS]
    return Relayed(_joined(states, _MAX_STATE), _joined(items, _MAX_BAGGAGE))


def _members(value: object, form: re.Pattern[str]) -> list[str]:
    if type(value) is not str or len(value) > _MAX_READ:
        return []
    members = value.split(",", _MAX_MEMBERS_READ)[:_MAX_MEMBERS_READ]
    return [member for text in members if form.fullmatch(member := text.strip(" \t"))]


def _joined(members: list[str], limit: int) -> str | None:
    """As many of the first as fit whole."""
    text = ",".join(members)
    return (text if len(text) <= limit else text[: limit + 1].rpartition(",")[0]) or None
