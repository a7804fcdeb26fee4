import asyncio
import gzip

import pytest

from cordis_runtime.http import HttpError, inflate_aside


def test_a_large_body_inflates_while_the_loop_goes_on():
    plain = b"x" * 1_000_000

    async def inflate(limit):
        turns = []
        asyncio.get_running_loop().call_soon(turns.append, "other work")
        return await inflate_aside(gzip.compress(plain), "gzip", limit), list(turns)

    assert asyncio.run(inflate(len(plain))) == (plain, ["other work"])
    with pytest.raises(HttpError, match="limit of 999999 bytes"):
        asyncio.run(inflate(len(plain) - 1))
