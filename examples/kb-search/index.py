"""A full-text index that follows a folder. Callers reach the index, never the folder."""

import logging
import sqlite3
import threading
import time
from pathlib import Path

import folder
import words

log = logging.getLogger(__name__)

_RESCAN_S = 1
_TABLES = """
CREATE TABLE documents (document_id TEXT PRIMARY KEY, stamp TEXT, problem TEXT, text TEXT);
CREATE TABLE passages (id INTEGER PRIMARY KEY, document_id TEXT, line INT, heading TEXT, text TEXT);
CREATE INDEX by_document ON passages (document_id);
CREATE VIRTUAL TABLE terms USING fts5 (heading, text, tokenize='porter unicode61');
"""


class Index:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._db = sqlite3.connect("", check_same_thread=False)  # "": a file that SQLite removes
        self._db.row_factory = sqlite3.Row
        self._db.executescript(_TABLES)
        self._refresh()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def search(self, query: str, limit: int) -> list[dict]:
        if not (expression := words.match_any(query)):
            return []
        return self._rows(
            """SELECT document_id, line, passages.heading, passages.text FROM passages JOIN
               (SELECT rowid, rank FROM terms WHERE terms MATCH ? ORDER BY rank LIMIT ?) AS best
               ON best.rowid = id ORDER BY best.rank""",
            expression,
            limit,
        )

    def document(self, document_id: str) -> dict | None:
        rows = self._rows("SELECT text, problem FROM documents WHERE document_id = ?", document_id)
        return rows[0] if rows else None

    def documents(self, after: str, limit: int) -> list[dict]:
        return self._rows(
            "SELECT document_id, problem FROM documents WHERE document_id > ? ORDER BY 1 LIMIT ?",
            after,
            limit,
        )

    def count_unreadable(self) -> int:
        return self._rows("SELECT count(problem) AS count FROM documents")[0]["count"]

    def _rows(self, sql: str, *values: object) -> list[dict]:
        with self._lock:
            if time.monotonic() - self._scanned_at > _RESCAN_S:
                self._refresh()
            return [dict(row) for row in self._db.execute(sql, values)]

    def _refresh(self) -> None:
        known = dict(self._db.execute("SELECT document_id, stamp FROM documents"))
        with self._db:
            for document_id, path, stamp in folder.scan(self._root):
                if known.pop(document_id, None) != stamp:
                    self._remove(document_id)
                    self._add(document_id, path, stamp)
            for document_id in known:
                self._remove(document_id)
        self._scanned_at = time.monotonic()

    def _add(self, document_id: str, path: Path, stamp: str) -> None:
        run, text, problem = self._db.execute, "", None
        try:
            text = folder.read(path)
        except folder.Unreadable as error:
            problem = str(error)
            log.warning("%s is left out: %s", document_id, problem)
        run("INSERT INTO documents VALUES (?, ?, ?, ?)", (document_id, stamp, problem, text))
        for line, heading, body in folder.passages(text):
            row = run(
                "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", (document_id, line, heading, body)
            )
            run(
                "INSERT INTO terms (rowid, heading, text) VALUES (?, ?, ?)",
                (row.lastrowid, words.searchable(heading), words.searchable(body)),
            )

    def _remove(self, document_id: str) -> None:
        for sql in (
            "DELETE FROM terms WHERE rowid IN (SELECT id FROM passages WHERE document_id = ?)",
            "DELETE FROM passages WHERE document_id = ?",
            "DELETE FROM documents WHERE document_id = ?",
        ):
            self._db.execute(sql, (document_id,))
