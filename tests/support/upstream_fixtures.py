"""Fixtures for the tests of the backends for existing servers."""

import asyncio

import pytest

from tests.support.upstreams import Driven


@pytest.fixture
async def drive(tmp_path):
    """`await drive(**plugin_entry)`: a backend that has described itself."""
    started = []

    async def start(*, described=True, **settings):
        started.append(Driven(tmp_path, **settings))
        if described:
            await started[-1].describe()
        return started[-1]

    yield start
    await asyncio.gather(*(driven.backend.close() for driven in started))


@pytest.fixture
def serve(request):
    """Stops the given scripted server after the test."""

    def keep(server):
        request.addfinalizer(server.stop)
        return server

    return keep


async def soon(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.01)
