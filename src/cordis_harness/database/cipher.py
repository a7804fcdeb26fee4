"""Encrypts the values that are stored."""

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FORMAT = b"\x01"
_SALT, _NONCE = 16, 12
_HEADER = len(_FORMAT) + _SALT + _NONCE


class CannotDecrypt(Exception):
    """The value is damaged, or was encrypted for another place or under another key."""


class Cipher:
    """AES-256-GCM. A value is its format byte, a salt, a nonce, then the ciphertext and tag.

    The salt gives each value a key of its own, so there is no limit to how many are encrypted.
    `associated` names the value's place, such as its table and row: it decrypts nowhere else.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def encrypt(self, plain: bytes, associated: bytes) -> bytes:
        header = _FORMAT + os.urandom(_SALT + _NONCE)
        return header + self._aes(header).encrypt(header[-_NONCE:], plain, associated)

    def decrypt(self, stored: bytes, associated: bytes) -> bytes:
        """Raises CannotDecrypt."""
        header, body = stored[:_HEADER], memoryview(stored)[_HEADER:]
        try:
            return self._aes(header).decrypt(header[-_NONCE:], body, associated)
        except (InvalidTag, ValueError):
            raise CannotDecrypt from None

    def _aes(self, header: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, header[:-_NONCE], "sha256"))
