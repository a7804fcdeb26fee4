"""Search by words: BM25 over SQLite's full-text index, which stems and takes changes one by one.

Rows go in and out as one JSON value, so that SQLite works on them without the interpreter's lock.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Mapping

import regex

from cordis_harness.toolset.search.documents import Document, first_sentence, spaced
from cordis_protocol import json_codec
from cordis_protocol.pacing import paced

_MAX_TERMS = 128  # of a query
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー"
_RUN = regex.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+")
_STOP_WORDS = frozenset(
    """a an the and or but if of to in on at by for with from as into about is are was were be been
    am do does did can could would should will shall may might must have has had i me my we us our
    you your he she it its they them their this that these those there here what which who how when
    where why please want need like help some any s t m d ll ve re so just also not no
    的 了 吗 呢 我 你 请 帮 把 是 在 和 一 个 一个 一下 帮我""".split()  # noqa: SIM905
)
# BM25 marks a row down for its whole length. So that a well-documented tool still wins by its
# name and first sentence, those are also scored on their own.
# Stemming also joins words that differ ("act", "acting"), so a word's own form counts for more.
_FIELDS = ("name", "description", "params")
_COLUMNS = {"tools": _FIELDS, "headings": ("heading",), "unstemmed": _FIELDS, "leads": ("lead",)}
_END = "endoflead"  # the index can anchor a phrase only at its start
_FEW_WORDS = 3  # these name a tool, and their form says nothing: "list issue"
_SCORES = """
    WITH found AS MATERIALIZED (
        SELECT rowid AS id, bm25(tools, 2, 1, 0.5) AS score FROM tools WHERE tools MATCH :words
        UNION ALL
        SELECT rowid, :weight * bm25(headings) FROM headings WHERE headings MATCH :words
        UNION ALL
        SELECT rowid, 0.5 * bm25(unstemmed, 2, 1, 0.5) FROM unstemmed WHERE unstemmed MATCH :forms
    )
    SELECT json_group_object(id, CAST(-1e9 * total AS INTEGER))
    FROM (SELECT id, sum(score) AS total FROM found GROUP BY id)
"""


class WordIndex:
    """For one thread."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        for table, columns in _COLUMNS.items():
            stemmer = "" if table == "unstemmed" else "porter "
            self._db.execute(
                f"CREATE VIRTUAL TABLE {table} USING fts5({', '.join(columns)},"
                f" tokenize='{stemmer}unicode61 remove_diacritics 2')"
            )

    def update(self, added: Mapping[int, Document], removed: Iterable[int]) -> None:
        rows = json_codec.encode({str(row): _texts(one) for row, one in paced(added.items())})
        gone = json_codec.encode(list(removed))
        for table, columns in _COLUMNS.items():
            values = ", ".join(f"json_extract(value, '$.{column}')" for column in columns)
            self._db.execute(
                f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))",
                [gone.decode()],
            )
            self._db.execute(
                f"INSERT INTO {table}(rowid, {', '.join(columns)})"
                f" SELECT CAST(key AS INTEGER), {values} FROM json_each(?)",
                [rows.decode()],
            )

    def scores(self, query: str) -> dict[int, int]:
        """Of the rows that have any of its words. Higher is better."""
        wanted = list(dict.fromkeys(terms(query)))[:_MAX_TERMS]
        if not wanted:
            return {}
        # A few words name a tool, while a whole request also speaks of its params.
        given = {"words": " OR ".join(f'"{t}"' for t in wanted), "weight": 0.25 + 5 / len(wanted)}
        given["forms"] = given["words"] if len(wanted) > _FEW_WORDS else '""'
        (found,) = self._db.execute(_SCORES, given).fetchone()
        return {int(row): score for row, score in json_codec.decode_trusted(found.encode()).items()}

    def quoted(self, query: str) -> set[int]:
        """The rows whose first sentence has just these words."""
        phrase = " ".join([*terms(query), _END])
        found = self._db.execute(
            "SELECT json_group_array(rowid) FROM leads WHERE leads MATCH ?", [f'^"{phrase}"']
        )
        return set(json_codec.decode_trusted(found.fetchone()[0].encode()))


def _texts(one: Document) -> dict[str, str]:
    texts = {"name": one.name, "description": one.description, "params": one.params}
    lead = first_sentence(one.description)
    texts["heading"] = f"{one.name} {lead}"
    columns = {column: " ".join(terms(text)) for column, text in texts.items()}
    return columns | {"lead": " ".join([*terms(lead), _END])}


def terms(text: str) -> list[str]:
    """Words, and the parts of those in camel case. A script with no spaces gives pairs of letters.

    Stop words stay only if there is nothing else.
    """
    if text.isascii():
        runs = [("", word) for word in _ASCII_WORD.findall(text)]
    else:
        runs = _RUN.findall(unicodedata.normalize("NFKC", text))
    found: list[str] = []
    for unspaced, word in runs:
        if unspaced:
            found += [*unspaced, *map(str.__add__, unspaced, unspaced[1:])]
        else:
            found.append(lower := word.lower())
            if word[1:] != lower[1:] and len(parts := spaced(word).lower().split()) > 1:
                found += parts
    return [term for term in found if term not in _STOP_WORDS] or found
