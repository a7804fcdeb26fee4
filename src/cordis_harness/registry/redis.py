"""The registry in Redis: one hash, and a channel of the same name that announces changes."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any

from redis import RedisError, ResponseError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError

from cordis_harness.config.fleet import RegistrySettings
from cordis_runtime.cluster.client import TIMEOUT_S, ServerError

log = logging.getLogger("cordis.registry")

_QUIET_S = 5  # then it reads anyway, which finds out a server that has gone silent
_POLL_S = 0.5
_SWAP = """
local hash, key, old, new = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if (redis.call('HGET', hash, key) or '') ~= old then return 0 end
if new == '' then redis.call('HDEL', hash, key) else redis.call('HSET', hash, key, new) end
redis.pcall('PUBLISH', hash, key) -- the write stands, even if this user may not announce it
return 1
"""


class RedisServer:
    def __init__(self, settings: RegistrySettings) -> None:
        url = settings.endpoints[0]
        files = {
            "ssl_ca_certs": settings.ca_cert,
            "ssl_certfile": settings.client_cert,
            "ssl_keyfile": settings.client_key,
        }
        tls: dict[str, Any] = {option: str(file) for option, file in files.items() if file}
        self._hash = settings.prefix
        self._redis: Any = Redis.from_url(
            url,
            username=settings.username,
            password=settings.password,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            **tls,
        )

    async def get(self, key: str) -> bytes | None:
        with _as_os_error():
            value: bytes | None = await self._redis.hget(self._hash, key)
        return value

    async def get_all(self) -> dict[str, bytes]:
        with _as_os_error():
            stored = await self._redis.hgetall(self._hash)
        return {key.decode(errors="replace"): value for key, value in stored.items()}

    async def swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        with _as_os_error():
            return bool(await self._redis.eval(_SWAP, 1, self._hash, key, old or "", new or ""))

    async def watch(self, read: Callable[[], Awaitable[None]]) -> None:
        with _as_os_error(), contextlib.suppress(NoPermissionError):
            async with self._redis.pubsub() as channel:
                await channel.subscribe(self._hash)
                while True:
                    await channel.get_message(timeout=_QUIET_S)  # the first confirms it
                    while await channel.get_message(timeout=0):
                        pass
                    await read()
        await read()
        message = "the Redis user may not subscribe, so the registry is polled; grant it &%s"
        log.info(message, self._hash)
        while True:
            await asyncio.sleep(_POLL_S)
            await read()

    async def close(self) -> None:
        await self._redis.aclose()


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        status = HTTPStatus.BAD_REQUEST if isinstance(error, ResponseError) else None
        raise ServerError(str(error).rstrip("."), status) from None
