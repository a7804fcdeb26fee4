"""Removes known secrets from what plugins say, before callers or logs see it."""

import json
from collections.abc import Iterable
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.names import shorten

REDACTED = "[redacted]"
_MAX_MESSAGE = 2000


class Redactor:
    """Finds each secret whole, a line at a time, or escaped as in JSON.

    One shorter than `min_length` is left alone: it would match ordinary words.
    """

    def __init__(self, secrets: Iterable[str], min_length: int = 6) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if len(form) >= min_length}
        self._forms = sorted(forms, key=len, reverse=True)  # one may be a part of another

    def text(self, text: str) -> str:
        return _replaced(text, [form for form in self._forms if form in text])

    def message(self, text: str) -> str:
        """Redacted, and then cut to the length of an error message."""
        return shorten(self.text(text), _MAX_MESSAGE)

    def value(self, value: Any) -> Any:
        """A JSON value, with its keys, strings and numbers redacted."""
        encoded = json_codec.encode(value)  # searching this is far quicker than walking
        has_secret = any(json_codec.encode(form)[1:-1] in encoded for form in self._forms)
        return self._walk(value) if has_secret else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        redacted = self.text(str(value))
        return value if redacted == str(value) else redacted


def _replaced(text: str, forms: list[str]) -> str:
    """Only between the marks that are already made, which a short secret could match too."""
    if not (forms and text):
        return text
    return REDACTED.join(_replaced(part, forms[1:]) for part in text.split(forms[0]))


def _forms(secret: str) -> list[str]:
    escaped = [json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
    return [secret, *secret.splitlines(), *escaped]
