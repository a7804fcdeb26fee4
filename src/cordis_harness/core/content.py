"""Content blocks: a result as MCP tools give it for a model to read, beside its value."""

from typing import Any

from cordis_protocol import json_codec

Block = dict[str, Any]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def block_of(value: Any) -> Block:
    """A string as it is, and any other value as JSON."""
    return text_block(value if value and type(value) is str else json_codec.encode(value).decode())


def text_in(blocks: list[Block]) -> str:
    """That of text blocks and of embedded resources, such as a file that the tool has read."""
    holders = [block.get("resource") if block["type"] == "resource" else block for block in blocks]
    return "\n".join([h["text"] for h in holders if type(h) is dict and type(h.get("text")) is str])


def holds(blocks: list[Block], value: Any) -> bool:
    """Whether a reader of the blocks alone learns all of the value."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    # SDKs wrap what is not an object, as in {"result": 5}, and leave the text bare.
    bare = next(iter(value.values())) if type(value) is dict and len(value) == 1 else value
    if bare in (text_in(blocks), texts, blocks) or bare in texts:
        return True
    if len(texts) == 1 and json_codec.spells(texts[0], value):
        return True
    read = list(map(_read, texts))
    return value in read or bare in read or bare == read


def only_checked(blocks: list[Block], value: Any) -> list[Block]:
    """Without any text but the value's. Pictures and sound stay, as no schema speaks of them."""
    if type(value) is str and value == text_in(blocks):
        return blocks
    media = [block for block in blocks if block["type"] in ("image", "audio")]
    return [block_of(value), *media]


def beyond(blocks: list[Block] | None, value: Any) -> list[Block]:
    """Those that say more than the value does."""
    if not blocks:
        return []
    if value == text_in(blocks):
        return [block for block in blocks if block["type"] != "text"]
    return [block for block in blocks if block["type"] != "text" or not holds([block], value)]


def _read(text: str) -> Any:
    try:
        return json_codec.decode(text.encode())
    except json_codec.JsonError:
        return text
