"""A `data_dir` that an earlier version wrote still opens.

Each folder in `released/` is named for the commit that wrote it. Its gateway served the toolbox
plugin through some calls, a PATCH, a key rotation and a rotation of the audit log.
`expected.json` is what that version printed. The keys in it protect nothing.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.audit_log import audit_records
from tests.support.gateway import TOOLBOX

RELEASES = Path(__file__).parent / "released"


@pytest.mark.parametrize("commit", ["b54f0b0"])
def test_the_audit_chain_overrides_and_keys_carry_over(start_gateway, tmp_path, commit):
    expected = json.loads((RELEASES / commit / "expected.json").read_text())
    data_dir = shutil.copytree(RELEASES / commit / "data_dir", tmp_path / ".cordis")
    admin_key, old_records = (data_dir / "admin.key").read_text().strip(), audit_records(data_dir)
    assert len(old_records) == expected["records"]

    gateway = start_gateway(TOOLBOX)
    headers = {"authorization": f"Bearer {admin_key}"}
    config = gateway.http.get("/api/v1/capabilities/toolbox/config", headers=headers).json()
    assert config["overrides"] == {"timeout_ms": 4321}
    assert config["effective"]["add"]["timeout_ms"] == 4321

    seen = gateway.result("inspect", context={"user_id": expected["user_id"]})
    assert seen["claims"]["user_id_hash"] == expected["user_id_hash"]
    assert seen["env"]["CORDIS_JWT_SECRET"] == expected["secret"]
    assert gateway.cli("secret", "toolbox", "--next").stdout.strip() == expected["next_secret"]
    gateway.stop()

    records = audit_records(data_dir)
    assert records[: len(old_records)] == old_records
    [call] = [r for r in records[len(old_records) :] if r["action_type"] == "call"]
    assert (call["method"], call["user_id_hash"]) == ("inspect", expected["user_id_hash"])
    verified = gateway.cli("audit", "verify", "--public-key", expected["audit_key"])
    assert verified.stdout == f"the log is intact: {len(records)} records\n"
    found = gateway.cli("audit", "query", "--json", "--user", expected["user_id"])
    assert [r["method"] for r in json.loads(found.stdout)] == ["add"] * 6 + ["inspect"] * 2
