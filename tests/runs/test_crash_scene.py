"""The verdict of `make chaos ARGS=crashes` must be able to go against the gateway."""

import json

import pytest

from benchmarks.crashes import NEEDS, judge


@pytest.mark.parametrize(
    ("again", "after", "expected"),
    [
        (None, None, set()),
        ("r4", "r4", {"reads in flight sent again"}),
        ("w2", "w3", {"writes run twice"}),
        ("r1", "w2", {"finished nodes run again"}),
    ],
)
def test_a_repeated_node_is_judged_by_what_it_is_and_what_followed(
    tmp_path, again, after, expected
):
    order = [step for name in NEEDS for step in ([name, again] if name == after else [name])]
    lines = [json.dumps([0, name, NEEDS[name], name, f"key of {name}"]) for name in order]
    (journal := tmp_path / "journal").write_text("\n".join(lines))
    answer = {"run": {"status": "succeeded"}, "nodes": {name: {"output": name} for name in NEEDS}}
    assert set(+judge(journal, {0: answer})) == {"succeeded", *expected}
    assert judge(journal, {0: {"run": {"status": "running"}}})["never ended"] == 1
    answer["nodes"]["r10"]["output"] = "from no call"
    assert judge(journal, {0: answer})["wrong"] == 1
