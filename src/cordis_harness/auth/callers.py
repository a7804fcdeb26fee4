"""A caller that proved who it is, and the limit on how fast it may start calls."""

import functools
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from cordis_harness.config.governance import ApiKey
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
        approver: bool = False,
        account: str | None = None,
        reads_metrics: bool = False,
        bucket: TokenBucket | None = None,
        claims: dict[str, Any] | None = None,
        user: str | None = None,
        expires_at: float | None = None,
    ) -> None:
        super().__init__(
            name,
            allow,
            deny,
            admin=admin,
            approver=approver,
            account=account,
            claims=claims,
            user=user,
        )
        self.expires_at = expires_at
        self.reads_metrics = reads_metrics
        self.bucket = bucket

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at


class CommonRights(Caller):
    """What all of one name's keys may do, for a call that may have come with any of them."""

    def __init__(self, holders: Sequence[Caller]) -> None:
        itself = holders[0].principal({})
        super().__init__(
            itself.caller,
            deny=[pattern for holder in holders for pattern in holder.deny],
            admin=all(holder.admin for holder in holders),
            approver=all(holder.approver for holder in holders),
            account=itself.account,
        )
        self.unrestricted = all(holder.unrestricted for holder in holders)
        self.max_result_chars = min(
            filter(None, (holder.max_result_chars for holder in holders)), default=None
        )
        self._holders = holders

    def may(self, plugin: str, method: str | None = None) -> bool:
        return all(holder.may(plugin, method) for holder in self._holders)


def holder_of(key: ApiKey, bucket_of: BucketOf, account: str) -> KnownCaller:
    usual = () if key.metrics and not key.admin else ("*",)
    holder = KnownCaller(
        key.name,
        usual if key.allow is None else key.allow,
        key.deny,
        admin=key.admin,
        approver=key.approver,
        account=account,
        reads_metrics=key.metrics,
        bucket=bucket_of(key.name, key.rate_limit),
        user=None if key.acts_for_users else key.name,
        expires_at=key.expires_at,
    )
    holder.max_result_chars = key.max_result_chars
    return holder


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
