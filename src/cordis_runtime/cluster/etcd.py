"""etcd's v3 API, through its JSON gateway, which leaves out every field that is zero or empty."""

import asyncio
import contextlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from cordis_runtime.cluster.access import ServerAccess
from cordis_runtime.cluster.client import TIMEOUT_S, Client, ServerError
from cordis_runtime.tasks import cancel, spawn

_WATCH_S = 15  # then it starts afresh, which finds out a server that has gone silent
_BETWEEN_READS_S = 0.05
_COMMON_NAME = (
    "etcd's HTTP API refuses a client certificate that has a common name; "
    "issue `client_cert` with no CN, and log in with `username` and `password`"
)


class Etcd:
    """An etcd client. Every method raises ServerError."""

    def __init__(self, access: ServerAccess) -> None:
        self._access = access
        self._client = Client(access)

    async def get(self, key: str) -> bytes | None:
        found = await self._range({"key": _encoded(key)})
        return found.get(key)

    async def get_all(self, prefix: str) -> dict[str, bytes]:
        """The values under a prefix, by key less the prefix."""
        found = await self._range(_under(prefix))
        return {key.removeprefix(prefix): value for key, value in found.items()}

    async def swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        """Compare-and-swap: writes `new` if the value is `old`. None stands for no such key."""
        where = {"key": _encoded(key)}
        test = {"target": "VERSION"} if old is None else {"target": "VALUE", "value": _encoded(old)}
        action = (
            {"request_delete_range": where}
            if new is None
            else {"request_put": where | {"value": _encoded(new)}}
        )
        answer = await self._post("kv/txn", {"compare": [where | test], "success": [action]})
        return bool(answer.get("succeeded"))

    async def put_leased(self, key: str, value: bytes, ttl_s: int) -> str:
        """Writes a key that expires with a new lease, and gives the lease."""
        lease: str = (await self._post("lease/grant", {"TTL": ttl_s}))["ID"]
        await self._post("kv/put", {"key": _encoded(key), "value": _encoded(value), "lease": lease})
        return lease

    async def renew(self, lease: str) -> bool:
        """Renews a lease. False if it is lost."""
        return "TTL" in (await self._post("lease/keepalive", {"ID": lease})).get("result", {})

    async def revoke(self, lease: str) -> None:
        await self._post("lease/revoke", {"ID": lease})

    async def watch(self, prefix: str, read: Callable[[], Awaitable[None]]) -> None:
        """Awaits `read` at once, and again after any change under the prefix, until an error.

        Each watch starts at the present and is followed by a read, so no change falls between
        the two, and no revision is ever asked for that may have been compacted.
        """
        await read()
        while True:
            request = {"create_request": _under(prefix)}
            async with self._client.stream(
                "POST", "/v3/watch", request, timeout_s=_WATCH_S + TIMEOUT_S
            ) as messages:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_S):
                        await _read_on_each(messages, read)
            await read()  # logs in again, if that is why the watch ended
            await asyncio.sleep(_BETWEEN_READS_S)

    async def _range(self, request: dict[str, str]) -> dict[str, bytes]:
        answer = await self._post("kv/range", request)
        return {
            b64decode(pair["key"]).decode(errors="replace"): b64decode(pair.get("value", ""))
            for pair in answer.get("kvs", ())
        }

    async def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            return await self._send(path, body)
        except ServerError as error:
            if not self._access.username or error.status not in (400, 401):
                raise
        self._client.session = None  # there was none, or it has expired
        login = {"name": self._access.username, "password": self._access.password}
        self._client.session = (await self._send("auth/authenticate", login))["token"]
        return await self._send(path, body)

    async def _send(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            answer, _ = await self._client.request("POST", f"/v3/{path}", body)
        except ServerError as error:
            if error.status == 400 and "CommonName" in str(error):
                raise ServerError(_COMMON_NAME, error.status) from None
            raise
        if not isinstance(answer, dict) or not answer.keys() & {"header", "result"}:
            raise ServerError("the server does not answer as etcd does")
        return answer


async def _read_on_each(messages: AsyncIterator[Any], read: Callable[[], Awaitable[None]]) -> None:
    """Awaits `read` after each burst of changes, until the watch ends."""
    changed = asyncio.Event()

    async def listen() -> None:
        try:
            async for message in messages:
                if "result" not in message or message["result"].get("canceled"):
                    return
                changed.set()
        finally:
            changed.set()

    listening = spawn(listen(), expected=(Exception,))
    try:
        while await changed.wait() and not listening.done():
            changed.clear()
            await read()
            await asyncio.sleep(_BETWEEN_READS_S)
        listening.result()
    finally:
        await cancel([listening])


def _encoded(data: str | bytes) -> str:
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def _under(prefix: str) -> dict[str, str]:
    start = prefix.encode()  # UTF-8 has no byte 0xff, so the last one can be raised
    return {"key": _encoded(start), "range_end": _encoded(start[:-1] + bytes([start[-1] + 1]))}
