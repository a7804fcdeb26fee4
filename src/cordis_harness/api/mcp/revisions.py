"""What a client of each revision can take. Revisions are dates, so they compare as text."""

from typing import Any

from cordis_harness.core import content
from cordis_harness.toolset import wording

_BLOCKS_SINCE = {
    "text": "2024-11-05",
    "image": "2024-11-05",
    "resource": "2024-11-05",
    "audio": "2025-03-26",
    "resource_link": "2025-06-18",
}


def fitted(blocks: list[Any], revision: str) -> list[Any]:
    """A block that the client does not know would cost it the whole result, so it goes as text."""
    return [
        block
        if revision >= _BLOCKS_SINCE.get(block["type"], "never")
        else content.text_block(wording.text_of(block))
        for block in blocks
    ]
