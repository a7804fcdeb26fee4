"""The audit log on a small file system that really fills."""

import contextlib
import subprocess

import pytest

from cordis_harness.config.governance import AuditSettings
from tests.support.audit_chain import Log, is_intact
from tests.support.audit_log import audit_files, audit_records
from tests.support.gateway import kind
from tests.support.processes import cordis, needs


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    command = [needs("mount"), "-t", "tmpfs", "-o", "size=128k", "tmpfs", path]
    if (mounted := subprocess.run(command, capture_output=True, text=True)).returncode:
        pytest.skip(f"a tmpfs cannot be mounted here: {mounted.stderr.strip()}")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        for _ in range(1000):
            file.write(b"x" * 4096)


def call_until_full(gateway):
    refused = next(r for r in (gateway.call("work") for _ in range(2000)) if r.status_code != 200)
    assert (kind(refused), "No space left" in refused.text) == ("unavailable", True)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "at start"])
def test_a_gateway_recovers_once_retention_frees_room(disk, start_gateway, fake_plugin, restarts):
    config = {"plugins": [fake_plugin().entry()], "data_dir": str(disk)}
    gateway = start_gateway(config)
    call_until_full(gateway)
    fill(disk)
    kept = config | {"audit": {"retention": "3s"}}
    if restarts:
        gateway.stop()
        assert "No space left" in cordis("serve", cwd=gateway.directory).stderr
        gateway = start_gateway(kept, ready=False)
    else:
        key = {"authorization": f"Bearer {(disk / 'admin.key').read_text().strip()}"}
        gateway.write_config(kept)
        assert gateway.http.post("/api/v1/reload", headers=key).status_code == 200
    gateway.wait_until(lambda: gateway.call("work").status_code == 200)
    gateway.stop()
    assert is_intact(disk)
    assert audit_records(disk, action_type="retention")[0]["detail"]["from_seq"] == 1


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "at start"])
async def test_only_what_has_expired_makes_room(disk, clock, restarts):
    log = Log(disk)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(log.running())
        await log.rotate(100)
        clock.passes(hours=2)
        await log.rotate(100)
        await log.upkeep.tidy()
        fill(disk)
        log.add(20)
        before = audit_records(disk)
        if restarts:
            await stack.aclose()
            await stack.enter_async_context(log.running(retention="3h"))
        log.settings = AuditSettings(retention="3h")
        await log.upkeep.tick()
        assert log.writer.problem
        assert audit_records(disk)[: len(before)] == before

        clock.passes(hours=2)
        await log.upkeep.tick()
        assert audit_records(disk)[0]["seq"] == 102
        (disk / "filler").unlink()
        await log.upkeep.tick()
        assert not log.writer.problem
    assert log.faults() == []


async def test_a_crash_between_deleting_and_signing_is_mended(tmp_path, clock):
    log = Log(tmp_path)
    async with log.running():
        await log.rotate(5)
    clock.passes(seconds=120)
    audit_files(tmp_path)[0].unlink()
    assert log.faults()
    async with log.running(retention="60s"):
        await log.upkeep.tidy()
    assert log.faults() == []
