"""An audit log that is written in the test's own process, and its verification."""

import contextlib
import shutil

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_harness.audit.records import event
from cordis_harness.audit.upkeep import Upkeep
from cordis_harness.audit.verify import verify
from cordis_harness.audit.writer import Writer
from cordis_harness.auth.keys import Keys
from cordis_harness.config.governance import AuditSettings

KEY = Ed25519PrivateKey.from_private_bytes(b"k" * 32)


class Log:
    def __init__(self, data_dir):
        self.data_dir = data_dir
        self.directory = data_dir / "audit"
        self.file = self.directory / "000000000001.jsonl"
        self.head = self.directory / "head.json"

    @contextlib.asynccontextmanager
    async def running(self, key=KEY, **settings):
        self.settings = AuditSettings(**settings)
        self.writer = Writer(self.directory, key)
        self.upkeep = Upkeep(self.writer, lambda: self.settings)
        async with self.upkeep.running():
            yield

    def add(self, count, caller="app"):
        for _ in range(count):
            self.writer.append(event("call", caller=caller))

    async def session(self, count):
        async with self.running():
            self.add(count)

    async def rotate(self, count):
        """Writes records into a file, and has it closed."""
        self.add(count)
        self.settings = AuditSettings(segment_bytes=1)
        await self.upkeep.tick()
        self.settings = AuditSettings()

    def crash_copy(self):
        """The files as a gateway that died at this instant would leave them."""
        copy = Log(self.data_dir / "crashed")
        shutil.copytree(self.directory, copy.directory)
        return copy

    @property
    def lines(self):
        return self.file.read_bytes().splitlines(keepends=True)

    def rewrite(self, lines):
        self.file.write_bytes(b"".join(lines))

    def faults(self, anchors=None):
        findings = verify(self.directory, KEY.public_key(), anchors).findings
        return [(f.file.name, f.line, f.message) for f in findings if f.is_fault]


def is_intact(data_dir):
    key = Keys.of_master(data_dir, {}).audit_key().public_key()
    verdict = verify(data_dir / "audit", key)
    assert verdict.is_intact, verdict.findings
    return True
