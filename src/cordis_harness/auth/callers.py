"""A caller that proved who it is, and the limit on how fast it may start calls."""

import functools
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from cordis_harness.config.policy import RateLimit
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.policies.limits import TokenBucket

_MAX_BUCKETS = 50_000

BucketOf = Callable[[str, float | RateLimit | None], TokenBucket | None]


class KnownCaller(Caller):
    def __init__(
        self,
        name: str,
        allow: Iterable[str],
        deny: Iterable[str] = (),
        *,
        admin: bool = False,
        reads_metrics: bool = False,
        bucket: TokenBucket | None = None,
        claims: dict[str, Any] | None = None,
        user: str | None = None,
        expires_at: float | None = None,
    ) -> None:
        super().__init__(name, allow, deny, admin=admin, claims=claims, user=user)
        self.expires_at = expires_at
        self.reads_metrics = reads_metrics
        self.bucket = bucket


def new_buckets() -> BucketOf:
    """The same name and limit give the same bucket, so a reload or a new token refills none."""
    return functools.lru_cache(_MAX_BUCKETS)(
        lambda name, limit: TokenBucket(limit) if limit else None
    )


def rate_limit_layer(target: Target, inner: Service) -> Service:
    """Counts the calls that a caller starts: not a pipeline's nodes, and not backups."""

    async def counted(call: Call, bucket: TokenBucket) -> Reply:
        bucket.take(time.monotonic())
        return await inner(call)

    def limited(call: Call) -> Awaitable[Reply]:
        caller = call.caller
        if type(caller) is KnownCaller and caller.bucket and call.request.is_root:
            return counted(call, caller.bucket)
        return inner(call)

    return limited
