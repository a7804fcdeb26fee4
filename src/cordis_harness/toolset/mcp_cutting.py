"""Holds an MCP tool's result to `max_result_chars`."""

from typing import Any

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.toolset import cutting, wording


def cut(answer: dict[str, Any], result: Reply | Failure, limit: int) -> dict[str, Any]:
    """A result that is cut goes as text alone, since programs take structure to be whole."""
    is_error = isinstance(result, Failure)
    if "structuredContent" in answer:
        blocks = answer["content"]
        if cutting.fits(blocks, limit) and cutting.chars_in(answer["structuredContent"]) <= limit:
            return answer
        # The text may have left to the structure what it must now say itself.
        blocks = (
            wording.blocks_of(result)
            if isinstance(result, Reply)
            else wording.failure_blocks(result)
        )
        answer = {key: value for key, value in answer.items() if key != "structuredContent"}
        answer["content"] = blocks
    return answer | {"content": cutting.cut(answer["content"], limit, is_error=is_error)}
