"""What is found at load, and where."""

import pytest

from cordis_harness.pipelines.files import PipelineFiles
from cordis_runtime.yaml_file import YamlFile
from tests.pipelines.bench import edges, node, object_of

SEGMENT = object_of("text", text="string", start="number")
GIVES = {
    "$defs": {"segment": SEGMENT, "tree": object_of(child={"$ref": "#/$defs/tree"}, n="integer")},
    **object_of(
        segments={"type": "array", "items": {"$ref": "#/$defs/segment"}},
        best={"anyOf": [{"$ref": "#/$defs/segment"}, {"type": "null"}]},
        tree={"$ref": "#/$defs/tree"},
        words={"type": "array", "items": {"type": "string"}},
        free={"type": "object"},
        scores={"type": "object", "properties": {"a": {}}, "additionalProperties": {}},
        title="string",
        score="number",
    ),
}
TAKES = {
    **object_of(
        "text",
        text={"type": "string", "description": "What was said."},
        count={"type": "integer", "maximum": 9},
        counts={"type": "array", "items": {"type": "integer"}},
        options=object_of("depth", depth="integer"),
    ),
    "additionalProperties": False,
}
SOURCE = node("a", "source")


@pytest.fixture
def bench(bench):
    bench.method("source", gives=GIVES)
    bench.method("sink", takes=TAKES, gives=object_of("n", n="integer"))
    return bench


def sink(**mapping):
    return node("b", "sink", {"text": "x", **mapping})


@pytest.mark.parametrize(
    "fitting",
    [
        sink(text="$.a.output.segments[0].text"),
        sink(text="$.a.output.best.text"),
        sink(text="$.a.output.free.any.thing"),
        sink(text="$.a.output.scores.other"),
        sink(text="$.a.output.words.join(' ')"),
        sink(text="$.a.status"),
        sink(text="$.now"),
        sink(count="$.a.output.tree.child.child.n"),
        sink(count="$.a.output.segments.length"),
        sink(count="$.a.output.score"),
        sink(count=3.0),
        sink(counts=[], options={"depth": "$.n"}),
        sink(text="$.item.text") | {"for_each": "$.a.output.segments"},
        sink() | {"condition": "$.a.output.score > 1 && $.a.output.best != null"},
        sink() | {"condition": True},
        node("b", "sink", "$.a.output.best"),
    ],
)
def test_what_may_fit_is_accepted(bench, fitting):
    assert bench.findings(SOURCE, fitting) == []


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (sink(text="$.a.output.titel"), "does not declare 'titel'; did you mean 'title'?"),
        (sink(text="$.a.output.best.txt"), "did you mean 'text'?"),
        (sink(text="$.a.output.segments[0].zzz"), "it has text, start"),
        (sink(text="$.a.output.segments.text"), "the type array there, which has no field"),
        (sink(text="$.item.txt") | {"for_each": "$.a.output.segments"}, "did you mean 'text'?"),
        (
            sink(text="$.a.output.score"),
            "this has the type number; sink/sink takes the type string",
        ),
        (sink(text="$.a.output.words.size()"), "this has the type integer"),
        (sink(count="3"), "this has the type string"),
        (sink(count=10), "no greater than 9"),
        (sink(counts="$.a.output.words"), "its items have the type string"),
        (sink(options={}), "requires 'depth'"),
        (sink(cuont=1), "has no param 'cuont'; did you mean 'count'?"),
        (node("b", "sink"), "requires 'text', which is not mapped"),
        (node("b", "sinc"), "did you mean 'sink'"),
        (node("b", mapping={"x": "$.c.output"}), "there is no node 'c'"),
        (node("b", mapping={"x": "$.b.output"}), "cycle: b -> b"),
        (node("b", mapping={"x": {"$expr": "1", "y": 2}}), "stands alone"),
        (node("b", mapping=["x"]), "expected a mapping"),
        (node("b", condition="$.a.output.title"), "`condition` takes the type boolean"),
        (node("b", condition="$.a.output.words.size()"), "`condition` takes the type boolean"),
        (
            node("b", condition="$.a.output.title == 1"),
            "the type string is used as the type number",
        ),
        (node("b", condition="$.a.output.nope.size() > 0"), "does not declare 'nope'"),
        (node("b", for_each="$.a.output.title"), "`for_each` takes the type array"),
        (node("b", for_each=[1], condition="$.item > 0"), "only for `input_mapping`"),
        (node("b", max_concurrency=2), "only with `for_each`"),
        (sink() | {"fallback_strategy": {"value": {}}}, "breaks the output schema"),
        (sink() | {"fallback_strategy": {"plugin": "ecko"}}, "did you mean 'echo'"),
        (sink() | {"fallback_strategy": "return_empty"}, "return_empty"),
        (sink() | {"conditon": "true"}, "did you mean 'condition'"),
        (node("input"), "built in"),
        (node("a"), "another node is named 'a'"),
        (node("two words"), "must be letters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(bench, faulty, message):
    (finding,) = bench.findings(SOURCE, faulty)
    assert finding.is_fault
    assert finding.message.startswith("nodes[1]")
    assert message in finding.message


def test_every_fault_has_its_own_line(bench):
    text = """\
nodes:
  - id: a
    capability: echo
    input_mapping:
      x: $.b.output
      y: $.n +
  - {id: b, capability: echo}
edges:
  - from: a
    to: b
  - from: a
    to: bb
"""
    found = {finding.line: finding.message for finding in bench.findings(text=text)}
    assert "syntax error" in found.pop(6)
    assert "did you mean 'b'" in found.pop(12)
    ((line, message),) = found.items()
    assert line in (5, 9)
    assert "cycle" in message


def test_the_input_and_the_output_are_checked_too(bench):
    findings = bench.findings(
        node("a", "source", {"x": "$.ciyt"}),
        input_schema=object_of(city="string"),
        output={"t": "$.a.output.titel"},
    )
    assert [finding.message.rpartition("; ")[2] for finding in findings] == [
        "did you mean 'city'?",
        "did you mean 'title'?",
    ]


def test_a_nested_pipeline_is_checked_by_what_it_gives(bench):
    bench.define(SOURCE, id="inner", output={"heading": "$.a.output.title"})
    assert bench.findings(node("a", "inner"), sink(text="$.a.output.heading")) == []
    (finding,) = bench.findings(node("a", "inner"), sink(count="$.a.output.heading"))
    assert "this has the type string" in finding.message


def test_a_fault_in_a_nested_pipeline_keeps_its_callers_from_running(bench):
    bench.define(node("a", "sink"), id="inner")
    (finding,) = bench.findings(node("a", "inner"))
    assert bench.bind()["main"].faults == [finding]


def test_pipelines_may_not_form_a_cycle_or_nest_without_end(bench):
    bench.define(node("a", "main"), id="inner")
    (finding,) = bench.findings(node("a", "inner"))
    assert "cycle: inner -> main -> inner" in finding.message
    for depth in range(17):
        bench.define(node("a", f"p{depth - 1}" if depth else "echo"), id=f"p{depth}")
    (finding,) = bench.findings(node("a"))
    assert (finding.file.name, "nested more than 16" in finding.message) == ("p16.yaml", True)


def test_a_name_that_may_yet_be_discovered_is_a_note(bench):
    bench.define(node("a", "later"))
    (finding,) = bench.bind(others_may_appear=True)["main"].findings
    assert not finding.is_fault


def test_a_plugin_that_coerces_takes_text_for_a_number(bench):
    bench.define(sink(count="3"))
    assert bench.bind(coercing=frozenset({"sink"}))["main"].findings == []


def test_an_input_schema_is_derived_from_the_uses_of_the_input(bench):
    bench.define(
        node("a", "sink", {"text": "$.said", "count": "$.limits.most"}),
        node("b", "sink", {"text": "$.input.extra"}, condition="$.deep && $.level > 2"),
        node("c", mapping={"x": "$.item"}, for_each="$.files"),
        edges=edges(("a", "b")),
    )
    assert bench.bind()["main"].method.input.source == {
        "type": "object",
        "required": ["said", "files"],
        "properties": {
            "said": TAKES["properties"]["text"],
            "limits": {"type": "object", "properties": {"most": TAKES["properties"]["count"]}},
            "extra": TAKES["properties"]["text"],
            "deep": {"type": "boolean"},
            "level": {"type": "number"},
            "files": {"type": "array"},
        },
    }


def test_a_derived_schema_never_refers_to_its_contract(bench):
    bench.method("referring", takes=GIVES)
    bench.define(node("a", "referring", "$.input"))
    derived = bench.bind()["main"].method.input
    assert derived.accepts({"tree": {"child": {}}, "best": None})
    assert not derived.accepts({"tree": 1})


def test_a_param_that_several_schemas_describe_is_derived_as_its_types(bench):
    bench.method("either", takes={"anyOf": [object_of(x="string"), object_of(x="number")]})
    bench.define(node("a", "either", {"x": "$.x"}))
    derived = bench.bind()["main"].method.input.source
    assert derived["properties"] == {"x": {"type": ["number", "string"]}}


def test_files_are_found_once_and_ids_are_unique(tmp_path):
    directory = tmp_path / "a[1]"
    (directory / "flows").mkdir(parents=True)
    (directory / "harness.yaml").write_text("{}")
    for name, own_id in (("one.yaml", ""), ("two.yml", "pipeline_id: one")):
        (directory / "flows" / name).write_text(f"nodes: [{{id: a, capability: b}}]\n{own_id}")

    def load(*patterns):
        pipelines, findings = PipelineFiles().load(YamlFile(directory / "harness.yaml"), patterns)
        return list(pipelines), [(f.is_fault, f.message.split()[-1]) for f in findings]

    assert load("flows/*.yaml", "flows/../flows/one.yaml") == (["one"], [])
    assert load("flows") == (["one"], [(True, "too")])
    assert load("none/*.yaml", "none.yaml") == (
        [],
        [(False, "'none/*.yaml'"), (True, "'none.yaml'")],
    )
