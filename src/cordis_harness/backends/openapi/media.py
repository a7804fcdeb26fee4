"""Media types, and which kind of value each carries."""

import re

JSON = "application/json"
BYTES = "application/octet-stream"
FORM = "application/x-www-form-urlencoded"
MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)  # a concrete one, with no parameters
_TEXT_ENDINGS = (
    "/xml", "+xml", "yaml", "ndjson", "/jsonl", "/json-seq", "/javascript", "/jwt", "/graphql",
    "/sql", "/toml", "/csv", FORM,
)  # fmt: skip


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    bare = essence(media_type)
    return bare.startswith("text/") or bare.endswith(_TEXT_ENDINGS)


def is_concrete(media_type: str) -> bool:
    """Whether it can be sent as it is written: no wildcard, and fit for a header."""
    is_printable = media_type.isascii() and media_type.isprintable()
    return is_printable and bool(MEDIA_TYPE.fullmatch(essence(media_type)))
