"""Removes known secrets from what plugins say, before callers or logs see it."""

import json
import re
from collections.abc import Iterable
from typing import Any

from cordis_protocol.names import shorten

REDACTED = "[redacted]"
_MAX_MESSAGE = 2000


class Redactor:
    """Finds each secret whole, a line at a time, or escaped as in JSON.

    One shorter than `min_length` is left alone: it would match ordinary words.
    """

    def __init__(self, secrets: Iterable[str], min_length: int = 6) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if len(form) >= min_length}
        # Longest first, as one may be a part of another; and in one pass, which spares the marks.
        escaped = map(re.escape, sorted(forms, key=len, reverse=True))
        self._pattern = re.compile("|".join(escaped)) if forms else None

    def text(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text

    def message(self, text: str) -> str:
        """Redacted, and then cut to the length of an error message."""
        return shorten(self.text(text), _MAX_MESSAGE)

    def value(self, value: Any) -> Any:
        """A JSON value, with its keys, strings and numbers redacted."""
        if not self._pattern or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        redacted = self.text(str(value))
        return value if redacted == str(value) else redacted


def _forms(secret: str) -> list[str]:
    escaped = [json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
    return [secret, *secret.splitlines(), *escaped]
