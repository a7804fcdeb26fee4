from types import SimpleNamespace

import pytest

from cordis_harness.auth.access import Access, Gate
from cordis_harness.auth.callers import new_buckets
from cordis_harness.auth.keys import admin_key
from cordis_harness.config.harness import Config
from cordis_harness.core.failure import Failure


async def test_with_no_auth_any_other_address_needs_the_generated_key(tmp_path):
    (tmp_path / "harness.yaml").write_text("server: {host: 0.0.0.0}")
    config = Config(tmp_path / "harness.yaml")
    gate, scope = (
        Gate(config, new_buckets(), SimpleNamespace(holders={})),
        SimpleNamespace(path="/", http_version="1.1"),
    )
    request = SimpleNamespace(headers={}, host="localhost", scope=scope, reply_headers=None)
    with pytest.raises(Failure, match="needs a key"):
        await gate.authenticate(request, Access.CALL)
    request.headers["authorization"] = f"bearer {admin_key(config.data_dir)}"
    assert (await gate.authenticate(request, Access.CHANGE)).admin
