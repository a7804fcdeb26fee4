"""Removes known secrets from what plugins say, before callers or logs see it."""

import base64
import bisect
import functools
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from cordis_protocol import json_codec
from cordis_protocol.names import shorten

REDACTED = "[redacted]"
_MAX_MESSAGE = 2000
_MIN_BASE64 = 6  # bytes of a secret, as less would match by chance
_PROBED = 24  # characters at a secret's end, since tokens of one kind begin alike
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9]*")
_URL_SAFE = str.maketrans("+/", "-_")
_ESCAPE = re.compile(  # of a URL or JSON, once or twice; or of HTML
    r"(?:%(?:25)?|\\{1,3}u00)(?P<code>[0-9A-Fa-f]{2})|\\{1,3}(?P<sign>[/\"'])|\\(?P<slash>\\)"
    r"|&(?:#[0-9]{2,3}|#[xX][0-9A-Fa-f]{2}|amp|lt|gt|quot|apos);"
)

Span = tuple[int, int]


class Redactor:
    """Finds each secret whole or a line at a time, as it is or within base64, and however a URL,
    JSON or HTML has escaped the signs in that.

    One shorter than `min_length` is left alone: it would match ordinary words.
    `probes` are short words, of which any text that shows a secret has one.
    """

    def __init__(self, secrets: Iterable[str], min_length: int = 6) -> None:
        pieces = {p for s in secrets for p in (s, *s.splitlines()) if len(p) >= min_length}
        self._min_length = min_length
        self._secrets = {secret: _probes(secret[-_PROBED:]) for secret in pieces}
        self.probes = {probe for probes in self._secrets.values() for probe in probes}

    def text(self, text: str) -> str:
        if not any(map(text.__contains__, self.probes)):
            return text
        likely = (s for s, probes in self._secrets.items() if any(p in text for p in probes))
        forms = {form for secret in likely for form in _forms(secret, self._min_length)}
        parts, done = [], 0
        for start, end in sorted({*_spans(text, forms), *_escaped_spans(text, forms)}):
            if start >= done:  # one secret may overlap another
                parts += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join(parts) + text[done:]

    def message(self, text: str) -> str:
        """Redacted, and then cut to the length of an error message."""
        return shorten(self.text(text), _MAX_MESSAGE)

    def value(self, value: Any) -> Any:
        """A JSON value, with its keys, strings and numbers redacted."""
        encoded = json_codec.encode(value).decode()  # searching this is far quicker than walking
        return self._walk(value) if any(map(encoded.__contains__, self.probes)) else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        redacted = self.text(str(value))
        return value if redacted == str(value) else redacted


@functools.lru_cache(256)
def _probes(tail: str) -> tuple[str, ...]:
    return tuple(max(_NEVER_ESCAPED.findall(form), key=len) for form in (tail, *_in_base64(tail)))


@functools.lru_cache(32)
def _forms(secret: str, min_length: int) -> frozenset[str]:
    """With the escapes that are not of single ASCII signs."""
    in_json = [json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
    in_url = [secret.replace(" ", "+"), quote(secret, errors="replace")]
    in_base64 = [form for one in _in_base64(secret) for form in (one, one.translate(_URL_SAFE))]
    written = [secret, *in_json, *in_url]
    forms = (*written, *(_ESCAPE.sub(_unescaped, form) for form in written), *in_base64)
    return frozenset(form for form in forms if len(form) >= min_length)


def _in_base64(secret: str) -> Iterator[str]:
    """The characters that it alone decides, at each of the three offsets that it can have."""
    if len(data := secret.encode(errors="replace")) >= _MIN_BASE64:
        for offset, shared in enumerate((0, 2, 3)):
            shifted = bytes(offset) + data
            yield base64.b64encode(shifted)[shared : len(shifted) * 4 // 3].decode()


def _spans(text: str, forms: Iterable[str], place: Callable[[int], int] = int) -> Iterator[Span]:
    for form in forms:
        end = 0
        while (start := text.find(form, end)) >= 0:
            end = start + len(form)
            yield place(start), place(end)


def _escaped_spans(text: str, forms: Iterable[str]) -> Iterable[Span]:
    """Searches the unescaped text, and gives the places in the written one."""
    ends, saved = [0], [0]  # where each escape ends once unescaped, and the characters saved so far

    def noted(escape: re.Match[str]) -> str:
        sign = _unescaped(escape)
        saved.append(saved[-1] + len(escape[0]) - len(sign))
        ends.append(escape.end() - saved[-1])
        return sign

    plain, count = _ESCAPE.subn(noted, text)
    return _spans(plain, forms, lambda n: n + saved[bisect.bisect(ends, n) - 1]) if count else ()


def _unescaped(escape: re.Match[str]) -> str:
    if code := escape["code"]:
        return chr(int(code, 16))
    return escape["sign"] or escape["slash"] or html.unescape(escape[0])
