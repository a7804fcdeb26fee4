"""Text as FTS5 should see it. It knows no Chinese words, so each character is made a token."""

import re
import unicodedata
from itertools import pairwise

_HAN = r"\u3400-\u9fff\U00020000-\U000323af"
_CHARACTER = re.compile(f"[{_HAN}]")
_TERM = re.compile(rf"([{_HAN}]+)|[^\W_{_HAN}]+")
_FILLER = re.compile(
    "a|an|and|are|can|do|does|for|how|i|in|is|it|my|of|on|or|the|to|what|when|where|who"
    "|如 何|怎 么|什 么|可 以"
)


def searchable(text: str) -> str:
    return _CHARACTER.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def match_any(query: str) -> str:
    """Any of the words, or of the pairs of Chinese characters. Empty if there are none.

    Only letters and digits are taken, and each term is quoted, so nothing is ever syntax.
    """
    terms = []
    for found in _TERM.finditer(unicodedata.normalize("NFKC", query).lower()):
        pairs = [" ".join(pair) for pair in pairwise(found[1] or "")]
        terms += pairs or [found[0]]
    telling = [term for term in terms if not _FILLER.fullmatch(term)]
    return " OR ".join(f'"{term}"' for term in dict.fromkeys(telling or terms))
