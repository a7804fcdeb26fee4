"""How calls to a method are treated, and which of several settings wins."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta

from cordis_protocol.contract import (
    BreakerSettings,
    Method,
    Milliseconds,
    RetryCount,
    Settings,
)

S = TypeVar("S", bound=Settings)
Positive = Annotated[float, Meta(ge=1e-9, le=1e15)]
Priority = Literal["low", "normal", "high"]
Count = Annotated[int, Meta(gt=0, le=10**15)]
ResultChars = Annotated[int, Meta(ge=100, le=10**15)]


class CacheSettings(Settings, frozen=True, kw_only=True):
    max_age_s: Positive = 300
    """The oldest result that may stand in, in seconds."""


class FallbackStep(Settings, frozen=True, kw_only=True):
    plugin: str | None = None
    """A backup plugin, called under its own contract."""
    method: str | None = None
    """The backup's method. Default: the one of the same name, else its only one."""
    cache: CacheSettings | None = None
    """The last good result of the same call by the same caller. Idempotent methods only."""
    value: Any = UNSET
    """A fixed result, which must fit the output schema."""

    def __post_init__(self) -> None:
        given = [bool(self.plugin or self.method), bool(self.cache), self.value is not UNSET]
        if sum(given) != 1:
            raise ValueError(
                "a fallback is one of {plugin, method}, {cache: {...}} and {value: ...}"
            )


Fallback = Literal["empty", "skip", "return_empty_list"] | FallbackStep


class RateLimit(Settings, frozen=True, kw_only=True):
    per_second: Positive
    """Calls a second."""
    burst: Count | None = None
    """Calls that may come at once. Default: one second's worth."""


class Policy(Settings, frozen=True, kw_only=True):
    """None means "not set here"."""

    timeout_ms: Milliseconds | None = None
    """The deadline of a call, with all its waits, attempts and backups. Default 30000."""
    attempt_timeout_ms: Milliseconds | None = None
    """Ends one hanging attempt early, to leave time for a retry or a backup."""
    retry_count: RetryCount | None = None
    """Further attempts, where they are safe. Default 2."""
    idempotent: bool | None = None
    """Whether running a call twice does no harm. Default: the contract's word."""
    circuit_breaker: BreakerSettings | None = None
    """When to stop sending calls that keep failing."""
    fallback: tuple[Fallback, ...] | None = None
    """What answers when the plugin cannot, tried in order."""
    max_concurrency: Count | None = None
    """Calls that may run at once, over all replicas. Default 1024."""
    max_queue: Annotated[int, Meta(ge=0)] | None = None
    """Calls that may wait for a turn; more are `overloaded`. Default 1024."""
    rate_limit: Positive | RateLimit | None = None
    """Calls a second, over all callers; more are `rate_limited`."""
    priority: Priority | None = None
    """When the gateway is nearly full, the lowest is refused first. Default: by `governance`."""
    on_violation: Literal["reject", "quarantine", "warn"] | None = None
    """What bad output leads to. Default `reject`, or `warn` for an imported schema."""
    enabled: bool | None = None
    """False takes a method out of every list of tools, and refuses its calls."""
    max_result_chars: ResultChars | None = None
    """The most characters of a result that a model is given."""


DEFAULT_POLICY = Policy(
    timeout_ms=30_000,
    retry_count=2,
    idempotent=False,
    circuit_breaker=BreakerSettings(failure_threshold=5, timeout_ms=10_000, window_size_seconds=60),
    fallback=(),
    max_concurrency=1024,
    max_queue=1024,
    on_violation="reject",
)


def declared_policy(method: Method) -> Policy:
    spec = method.spec
    return Policy(
        on_violation="warn" if method.imported else None,
        timeout_ms=spec.timeout_ms,
        retry_count=spec.retry_count,
        idempotent=spec.idempotent,
        circuit_breaker=spec.circuit_breaker,
    )


def merge(model: type[S], *layers: Settings | None) -> S:
    """Each field from the first layer that sets it; a breaker's fields each on their own."""
    fields: dict[str, Any] = {}
    for name in model.__struct_fields__:
        values = [value for layer in layers if (value := getattr(layer, name, None)) is not None]
        if len(values) > 1 and isinstance(values[0], BreakerSettings):
            fields[name] = merge(BreakerSettings, *values)
        elif values:
            fields[name] = values[0]
    return model(**fields)


def without(settings: S, *names: str) -> S:
    """With the named fields back at their defaults."""
    kept = {k: v for k, v in msgspec.structs.asdict(settings).items() if k not in names}
    return type(settings)(**kept)
