"""The registry in etcd: one key for each entry."""

from collections.abc import Awaitable, Callable

from cordis_harness.config.fleet import RegistrySettings
from cordis_runtime.cluster.etcd import Etcd


class EtcdServer:
    def __init__(self, settings: RegistrySettings) -> None:
        self._etcd = Etcd(settings)
        self._prefix = settings.prefix.rstrip("/") + "/"

    async def get(self, key: str) -> bytes | None:
        return await self._etcd.get(self._prefix + key)

    async def get_all(self) -> dict[str, bytes]:
        return await self._etcd.get_all(self._prefix)

    async def swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        return await self._etcd.swap(self._prefix + key, old, new)

    async def watch(self, read: Callable[[], Awaitable[None]]) -> None:
        await self._etcd.watch(self._prefix, read)

    async def close(self) -> None:
        """Its connections close with the client."""
