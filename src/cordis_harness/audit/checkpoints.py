"""Checkpoints: signed statements of the chain's hash at one record."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from cordis_harness.audit.records import FORMAT
from cordis_protocol.findings import ConfigError, Finding, read_file

HEAD_FILE = "head.json"
# Text inside a record cannot hold this: its quotes are escaped.
MARK = b',"action_type":"checkpoint",'

# The kind is signed, so that an older checkpoint cannot be passed off as the head of a cut log.
# "head" is the latest record on disk; "final" is that, from a gateway that has stopped.
Kind = Literal["inline", "head", "final", "anchor"]


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: int
    kind: Kind
    chain: str  # one for each audit directory
    first_seq: int  # retention has removed the records before it
    seq: int
    hash: str
    time: datetime
    key: str  # the signer's public key: a hint, never trusted
    damage: str | None = None  # what was found wrong at start-up
    signature: str = ""

    def signed(self, key: Ed25519PrivateKey) -> "Checkpoint":
        return msgspec.structs.replace(self, signature=key.sign(self._message()).hex())

    def is_signed_by(self, key: Ed25519PublicKey) -> bool:
        try:
            key.verify(bytes.fromhex(self.signature), self._message())
        except (InvalidSignature, ValueError, OverflowError):
            return False
        return True

    def _message(self) -> bytes:
        # A ledger may give the time back with another offset.
        unsigned = msgspec.structs.replace(self, signature="", time=self.time.astimezone(UTC))
        return msgspec.json.encode(unsigned, order="sorted")


class _Holder(msgspec.Struct):
    detail: Checkpoint


class _Versioned(msgspec.Struct):
    format: int


def checkpoint_in(line: bytes) -> Checkpoint | None:
    try:
        return msgspec.json.decode(line, type=_Holder).detail if MARK in line else None
    except (ValueError, RecursionError):
        return None


def read_head(directory: Path, key: Ed25519PublicKey) -> Checkpoint | None:
    """The head, or None if missing or forged. Raises ConfigError for another key or format."""
    path = directory / HEAD_FILE
    data = read_file(path) if path.exists() else b""
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).format) != FORMAT:
            message = f"this audit log has format {version}; this version reads format {FORMAT}"
            raise ConfigError(Finding(message, path))
        head = msgspec.json.decode(data, type=Checkpoint)
    except (ValueError, RecursionError):
        return None
    if head.key != key.public_bytes_raw().hex():
        message = (
            "this audit log was signed under another master key; use that key, or move the "
            "directory away to start a new log"
        )
        raise ConfigError(Finding(message, path))
    return head if head.kind in ("head", "final") and head.is_signed_by(key) else None
