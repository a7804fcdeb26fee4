import os
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gateway import Gateway, kind
from tests.support.processes import ROOT, cordis, eventually

EXAMPLE = ROOT / "examples" / "kb-search"
LONG = "".join(f"Sentence {n} of a long paragraph. " for n in range(1500)) + "A zeppelin landed."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    outside = tmp_path_factory.mktemp("kb")
    (outside / "private").mkdir()
    (outside / "private" / "secret.md").write_text("The password is swordfish.")
    folder = shutil.copytree(EXAMPLE / "documents", outside / "documents")
    (folder / "link.md").symlink_to(outside / "private" / "secret.md")
    (folder / "linked").symlink_to(outside / "private")
    (folder / ".hidden.md").write_text("swordfish")
    (folder / "old.txt").write_bytes("旧的文档".encode("gbk"))
    (folder / "WINDOWS.TXT").write_bytes(
        b"\xef\xbb\xbf# Parking\r\n\r\nNone.\r\n\r\nBikes go left."
    )
    (folder / "long.txt").write_text(LONG)
    return folder


@pytest.fixture(scope="module")
def kb(folder, tmp_path_factory):
    config = (EXAMPLE / "harness.yaml").read_text().replace("path: .", f"path: {EXAMPLE}")
    gateway = Gateway(
        tmp_path_factory.mktemp("gateway"),
        config + "server: {port: 0}\n",
        env={"KB_FOLDER": str(folder)},
    )
    yield gateway
    gateway.stop()


def hits(kb, query):
    return kb.result("kb.search", {"query": query})["hits"]


@pytest.mark.parametrize(
    ("query", "document", "line", "heading"),
    [
        ("How do I claim expenses?", "handbook/expenses.md", 1, "Expenses"),
        ("hotel", "handbook/expenses.md", 5, "Travel"),
        ("preventing outages", "handbook/on-call.md", 5, "After an outage"),
        ("年假有几天", "手册/休假.md", 1, "年假"),
        ("电脑丢了怎么办", "手册/远程办公.md", 5, "设备"),
        ("病", "手册/休假.md", 5, "病假"),
        ("ｖｐｎ", "手册/远程办公.md", 1, "远程办公"),
        ("bike", "WINDOWS.TXT", 5, "Parking"),
    ],
)
def test_the_best_passage_comes_first(kb, query, document, line, heading):
    best = hits(kb, query)[0]
    assert (best["document_id"], best["line"], best["heading"]) == (document, line, heading)


def test_filler_words_alone_do_not_make_a_match(kb):
    assert hits(kb, "What is the unicorn?") == []


@pytest.mark.parametrize(
    "query", ['"hotel', "hotel NOT train", "nothing:hotel", "NEAR(hotel", "-hotel*", "hotel\0';--"]
)
def test_operators_are_plain_text(kb, query):
    assert [hit["heading"] for hit in hits(kb, query)] == ["Travel"]


def test_a_star_is_no_wildcard(kb):
    assert hits(kb, "hote*") == hits(kb, "*") == []


@settings(max_examples=60)
@given(st.text(min_size=1))
def test_any_query_gets_an_answer(kb, query):
    assert kb.call("kb.search", {"query": query}).status_code == 200


def test_nothing_outside_the_folder_can_be_reached(kb, folder):
    assert hits(kb, "swordfish") == []
    secret = str(folder.parent / "private" / "secret.md")
    for name in ["../private/secret.md", secret, "link.md", "linked/secret.md", ".hidden.md"]:
        response = kb.call("kb.read", {"document_id": name})
        assert (response.status_code, response.json()["error"]["code"]) == (422, 404)


def test_a_long_document_is_searched_in_passages_and_read_in_pages(kb):
    [hit] = hits(kb, "zeppelin")
    assert hit["text"].startswith("Sentence") and len(hit["text"]) <= 1001
    text, offset = "", 0
    while offset is not None:
        page = kb.result("kb.read", {"document_id": "long.txt", "offset": offset})
        text, offset = text + page["text"], page["next_offset"]
    assert text == LONG


def test_an_unreadable_document_is_reported(kb):
    listed = {d["document_id"]: d["problem"] for d in kb.result("kb.list")["documents"]}
    assert "not UTF-8" in listed["old.txt"]
    assert listed["手册/休假.md"] is None
    assert kb.result("kb.search", {"query": "文档"})["unreadable_documents"] == 1


def test_a_bad_document_opens_only_its_own_circuit(kb):
    kinds = [kind(kb.call("kb.read", {"document_id": "old.txt"})) for _ in range(4)]
    assert kinds == ["plugin_error"] * 3 + ["circuit_open"]
    assert "年假" in kb.result("kb.read", {"document_id": "手册/休假.md"})["text"]


def test_the_index_follows_the_folder(kb, folder):
    (folder / "new.md").write_text("Giraffes are welcome.")
    eventually(lambda: hits(kb, "giraffe"))
    (folder / "new.md").write_text("Only okapis now.")
    eventually(lambda: hits(kb, "okapi"))
    assert hits(kb, "giraffe") == []
    (folder / "new.md").unlink()
    eventually(lambda: not hits(kb, "okapi"))


def test_many_documents_are_listed_in_pages(start_gateway, tmp_path):
    names = [f"{n:04}.txt" for n in range(501)]
    for name in names:
        (tmp_path / name).write_text(name)
    kb = start_gateway({"name": "kb", "path": str(EXAMPLE), "env": {"KB_FOLDER": str(tmp_path)}})
    first = kb.result("kb.list")
    second = kb.result("kb.list", {"after": first["next_after"]})
    assert [d["document_id"] for d in first["documents"] + second["documents"]] == names
    assert second["next_after"] is None


def test_a_missing_folder_is_named(start_process, tmp_path):
    process = start_process(
        [sys.executable, EXAMPLE / "main.py"], env={"KB_FOLDER": str(tmp_path / "nowhere")}
    )
    assert process.popen.wait(60) == 1
    assert "nowhere is not" in process.output


def test_it_passes_the_tester():
    before = os.times().children_user  # CPU time, as the clock depends on the machine's load
    done = cordis("test", "--plugin-dir", EXAMPLE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert os.times().children_user - before < 10
