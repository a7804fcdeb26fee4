"""Rewrites `map` and `filter` to take a long list in chunks.

The library copies the result so far at every step, and frees no copy until the end. Without
chunks, 10,000 items take over a gigabyte.
"""

import re

from cordis_harness.expressions.functions import CHUNK_SIZE
from cordis_harness.expressions.source import QUOTED

_TOKEN = re.compile(
    rf"""{QUOTED} | (?P<loop>\.\s*(?:map|filter)\s*\() | (?P<opening>[(\[{{]) | (?P<closing>[)\]}}])
      | (?P<operator>\bin\b|[^\w\s.]) | \w+ | .""",
    re.VERBOSE | re.DOTALL,
)
# No path has a variable with a number as high as these.
_LOOP = """ cel.bind(_900, {over}, size(_900) <= {chunk} ? _900{loop} : cel.bind(
    _901, type(_900) == type({{}}) ? keysOf(_900) : _900,
    chunksOf(size(_901)).map(_902, _901.slice(_902[0], _902[1]){loop}).flatten()))"""


def in_chunks(source: str) -> str:
    """Valid CEL source, with each of its `map` and `filter` calls rewritten."""
    written: list[str] = []
    operand = 0  # where in `written` the operand that is being read starts
    brackets: list[tuple[int, int, bool]] = []  # the operand, the place, whether it opens a loop
    for token in _TOKEN.finditer(source):
        if token["loop"] or token["opening"]:
            brackets.append((operand, len(written), bool(token["loop"])))
        written.append(token[0])
        if token["closing"]:
            operand, place, is_loop = brackets.pop()
            if is_loop:
                over, loop = "".join(written[operand:place]), "".join(written[place:])
                written[operand:] = [_LOOP.format(over=over, loop=loop, chunk=CHUNK_SIZE)]
        elif token.lastgroup:
            operand = len(written)
    return "".join(written)
