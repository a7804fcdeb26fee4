import asyncio

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_protocol.token import public_jwk
from cordis_runtime.jwks import KeysUnavailableError, RemoteKeys


class Source:
    def __init__(self):
        self.now, self.fetches = 0, 0
        self.keys = RemoteKeys("the test", self._fetch, 0.01, lambda: self.now)
        self.publish("a")

    def publish(self, kid):
        self.document = {"keys": [public_jwk(Ed25519PrivateKey.generate()) | {"kid": kid}]}

    def _fetch(self):
        self.fetches += 1
        return self.document


async def test_unknown_keys_share_a_fetch_and_a_new_key_is_found_at_once():
    source = Source()
    assert await asyncio.gather(*(source.keys.find(str(n)) for n in range(50))) == [None] * 50
    assert source.fetches == 1
    source.publish("b")
    assert await source.keys.find("b")


async def test_a_withdrawn_key_stops_working():
    source = Source()
    assert await source.keys.find("a")
    source.publish("b")
    source.now = 301
    async with asyncio.timeout(30):
        while await source.keys.find("a"):
            await asyncio.sleep(0.001)
    assert await source.keys.find("b")


@pytest.mark.parametrize("garbage", [{}, {"keys": [1]}, {"keys": [{"kty": "RSA", "n": 1}]}, []])
async def test_keys_outlast_a_broken_source_for_a_day(garbage):
    source = Source()
    assert await source.keys.find(None)
    source.document, source.now = garbage, 3600
    assert await source.keys.find("b") is None
    assert await source.keys.find("a")
    source.now = 90_000
    with pytest.raises(KeysUnavailableError):
        await source.keys.find("a")
