import json

import pytest

from tests.support.upstream_fixtures import drive, serve  # noqa: F401
from tests.support.upstreams import Scripted


@pytest.fixture
def server(serve):  # noqa: F811
    return serve(Scripted())


@pytest.fixture
def load(drive, server, tmp_path):  # noqa: F811
    async def load(described, suffix="", **settings):
        text = described if isinstance(described, str) else json.dumps(described)
        (tmp_path / "api.txt").write_text(text)
        patient = {"timeout_ms": 60_000, **settings.pop("health_check", {})}
        entry = {"endpoint": server.url + suffix, "spec": "api.txt", "health_check": patient}
        return await drive(protocol="openapi", **entry, **settings)

    return load
