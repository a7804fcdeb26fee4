"""The mistakes that authors make are refused or pointed out at load, and nothing else is."""

import re

import pytest

from cordis_harness.pipelines import binding, files
from cordis_protocol.imported import ImportedSchema
from cordis_runtime.yaml_file import YamlFile
from tests.pipelines.bench import edges, node, object_of, statuses
from tests.pipelines.shop import GIVEN, ORDER, add_shop
from tests.support.virtual_time import on_fake_clock

BUYER = node("buyer", "find_customer", {"customer_id": "$.customer"})
STOCK = node("stock", "reserve", {"sku": "$.item.sku", "quantity": 1}, for_each="$.lines")
PROSE = ("Takes an order.", "Dear ", ", see ", "Welcome!")


@pytest.fixture
def bench(bench):
    add_shop(bench)
    return bench


@on_fake_clock
async def test_the_unchanged_pipeline_is_clean_and_runs(bench):
    assert bench.findings(text=ORDER) == []
    reply = await bench.run(given=GIVEN)
    assert (reply.value, len(statuses(reply))) == (["p1", True], 8)


def small_changes():
    prose = [range(ORDER.index(text), ORDER.index(text) + len(text)) for text in PROSE]
    for found in re.finditer(r"\$\.?|[A-Za-z_]{2,}", ORDER):
        word, start = found[0], found.start()
        if any(start in text for text in prose):
            continue
        changes = {word[1:], ""} if word[0] == "$" else {word[:-1], word[:-1] + word[-2:]}
        for changed in sorted(changes):
            line = ORDER.count("\n", 0, start) + 1
            yield f"{line}: {word} -> {changed}", ORDER[:start] + changed + ORDER[found.end() :]


def test_every_small_change_is_refused_or_pointed_out(bench):
    changes, silent = list(small_changes()), []
    for change, text in changes:
        findings = bench.findings(text=text)
        assert all(finding.line for finding in findings), findings
        silent += [] if findings else [change]
    assert len(changes) > 450
    # Nothing refers to this node, so its id is whatever its author says.
    assert [change.partition(" ")[2] for change in silent] == ["undo -> und", "undo -> unddo"]


def with_condition(text):
    return node("x", condition=text)


def with_value(value):
    return node("x", mapping={"v": value})


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (with_condition('$.buyer.status == "succes"'), "did you mean 'success'?"),
        (with_condition('$.buyer.status != "Succeeded"'), "is not one of error, fallback"),
        (with_condition('$.buyer.status.startsWith("fail")'), "fits none of"),
        (with_condition('["gold", "glod"].contains($.buyer.output.tier)'), "did you mean 'gold'"),
        (with_condition("$.buyer.output.since < $.now"), "`timestamp(x)`"),
        (with_condition("$.at == $.now"), "`timestamp(x)`"),
        (with_condition("$.at.getHours() > 9"), "`timestamp(x)`"),
        (with_condition('$.now - duration("2d") > $.now'), 'such as "48h"'),
        (with_condition('$.stock.output[0].price > "5"'), "number > string"),
        (with_condition("sum($.prices) > 1"), "like `x.sum()`"),
        (with_condition('"a" in $.buyer.output.name'), "`text.contains(x)`"),
        (with_condition("$.buyer.output.email"), "ask `has(...)`"),
        (with_condition("$.n === 1"), "the operators are == and !="),
        (with_condition("${{ inputs.n > 1 }}"), "has no braces"),
        (with_condition("not $.flag"), "write `!(...)`"),
        (with_condition("success()"), '$.NODE.status == "success"'),
        (with_value("$.stock.output.map(r, r.reff)"), "did you mean 'ref'?"),
        (with_value("$.stock.output.map(r, {'a': r.ref}).map(m, m.b)"), "does not declare 'b'"),
        (with_value("$.stock.output.map(r, r.price).join(',')"), "items of the type string"),
        (with_value("$.stock.output[-1]"), "cannot be negative"),
        (with_value("$.stock.output[*].ref"), "`list.map(x, x.field)`"),
        (with_value("$.stock.output[?(@.price > 1)]"), "`list.filter("),
        (with_value("$.stock.output.map(r => r.ref)"), "a comma for the arrow"),
        (with_value("$.stock.output | length"), "there are no filters"),
        (with_value("$.buyer.output.name.toUpperCase()"), "`x.upperAscii()`"),
        (with_value("$.buyer.output.name + 1"), "`string(x)`"),
        (with_value("$.name || 'guest'"), "`has($.x) ? $.x : ...`"),
        (with_value("$.first $.last"), "to build text"),
        (with_value("$.context.caller.name"), "the token has the type string"),
        (node("x") | {"depends_on": ["buyer"]}, "`edges: [{from: A, to: B}]`"),
        (with_value("$.stock.output.0.ref"), "write `[0]`"),
        (node("x", fallback_strategy={"plugin": "release"}), "backup release/release requires"),
        (node("x") | {"when": "true"}, "`condition: EXPRESSION`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_comes_with_the_right_form(bench, faulty, message):
    (finding,) = bench.findings(BUYER, STOCK, faulty)
    assert (finding.is_fault, message in finding.message) == (True, True), finding


@pytest.mark.parametrize("condition", ["!$.x", "! $.x", "!has($.x)"])
def test_an_unquoted_negation_is_never_dropped(bench, condition):
    text = f"nodes:\n- id: a\n  capability: echo\n  condition: {condition}\n"
    (finding,) = bench.findings(text=text)
    assert (finding.line, "in quotes" in finding.message) == (4, True)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("item.sku", "write `$.item.sku`"),
        ("{{ $.item.sku }}", "write `$.item.sku`"),
        ("{{ item.sku }}", "write `$.item.sku`"),
        ("Dear $.buyer.output.name", "'some text ' + $.buyer.output.name"),
        ("Dear {customer}", "'some text ' + $.customer"),
        ("Dear ${name}!", "'some text ' + $.name"),
        ("steps.buyer.outputs.name", "`$.NODE.output.FIELD`"),
        ("$.buyr.status", "did you mean 'buyer'?"),
        ("$.inputs.customer", "the input is `$.FIELD`"),
        ("$.item.sku", "only a node with `for_each`"),
        ("$.context.traceid", "did you mean 'trace_id'?"),
        ("$.buyer.output.name != null", "write `has(...)`"),
        ("'Dear ' + $.name", "to compute it, write {$expr"),
        ("$.buyer.output.name + ' is $.customer'", "is in quotes, so it is text"),
        ("Dear #{buyer.name}", "is sent as it is written"),
        ("$.cents / 100", "so 5 / 2 is 2"),
        ({"expr": "1 + 1"}, "did you mean '$expr'?"),
    ],
)
def test_a_likely_slip_is_a_note(bench, value, message):
    (finding,) = bench.findings(BUYER, with_value(value))
    assert (finding.is_fault, message in finding.message) == (False, True), finding


@pytest.mark.parametrize(
    "value",
    [
        "example.com",
        "https://example.com/buyer.output",
        "report.csv",
        "input.csv",
        "params.yaml",
        ".csv",
        "It costs 5$. Thanks, customer.",
        "$$.buyer.output",
        '{"a": {"b": 1}}',
        {"$expr": "'item.sku'"},
    ],
)
def test_text_that_is_meant_is_left_alone(bench, value):
    assert bench.findings(BUYER, STOCK, with_value(value)) == []


@pytest.mark.parametrize(
    "text",
    [
        "$.input.item.sku",
        "$.context.tenant",
        "(has($.tier) ? $.tier : 'none') == $.buyer.output.tier",
        "($.flag ? $.buyer.output.tier : 'none') == 'none'",
        "[$.cents / 100.0, double($.a) / $.b, int($.a / $.b), $.a * 1.0 / 3]",
        "$.stock.output.map(r, $.now).exists(t, t > $.now - duration('1h'))",
        "($.flag ? $.now : timestamp($.at)) < $.now",
        "[{'at': $.now}, {'at': $.now}].sortBy(x, x.at)[0].at.getHours()",
        "[$.now].max() > $.now",
        "($.flag ? $.buyer.output : $.other).anything",
        "($.flag ? $.stock.output : []).map(r, r.ref)",
        "($.stock.output + $.more).map(r, r.anything)",
        "$.buyer.output.map(key, $.buyer.output[key])",
        "$.stock.output[$.n].price * 2 + $.stock.output.size()",
        "type($.v) == string ? $.v.trim() : string($.v)",
        "{'basic': 1, 'gold': 2}[$.buyer.output.tier]",
        "$.buyer.output.tier in $.tiers && $.buyer.output.tier.upperAscii() == 'GOLD'",
        "$.context.intent_trace.contains('mcp') && $.context.exp > 0",
    ],
)
def test_what_is_correct_is_left_alone(bench, text):
    assert bench.findings(BUYER, STOCK, with_value({"$expr": text})) == []


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("x", mapping={"v": "$.line"}, for_each="$.lines")], "nothing reads `$.item`"),
        ([node("x", fallback_strategy={"value": {"v": "$.v"}})], "an expression in it stays text"),
        ([node("x", fallback_strategy=["skip", {"plugin": "sleep"}])], "never tried"),
        ([node("x", "score_risk", {"email": "a", "amount": "$.amuont"})], "`$.amount`?"),
        (
            [node("a", fallback_strategy="skip"), with_condition("$.a.status == 'error'")],
            "its status is 'fallback'",
        ),
    ],
)
def test_a_setting_without_its_likely_effect_is_a_note(bench, nodes, message):
    (finding,) = bench.findings(*nodes)
    assert (finding.is_fault, message in finding.message) == (False, True), finding


def test_a_key_with_nothing_after_it_is_not_passed_over(bench):
    start = "nodes:\n- id: a\n  capability: echo\n  "
    assert [f.is_fault for f in bench.findings(text=start + "condition:")] == [True]
    (note,) = bench.findings(text=start + "input_mapping: {v: Hello, world, w: null}")
    assert "input_mapping.world: it has no value" in note.message


def test_a_fixed_fallback_must_answer_what_is_read_of_it(bench):
    def findings(strategy, reader, *others, **settings):
        source = BUYER | {"fallback_strategy": strategy}
        return [f.is_fault for f in bench.findings(source, reader, *others, **settings)]

    needs = node("b", "score_risk", {"email": "$.buyer.output.email"})
    assert findings("empty", needs) == findings("skip", needs) == [True]
    assert findings("empty", with_condition("$.buyer.output.tier == 'gold'")) == [True]
    assert findings("return_empty_list", with_value("$.buyer.output.name")) == [True]
    covers = node("c", fallback_strategy="skip")
    assert findings("empty", needs, covers, edges=edges(("b", "c"))) == [False]
    for guard in (
        "$.buyer.status == 'success'",
        "has($.buyer.output.email)",
        "$.buyer.output != {}",
    ):
        assert findings("empty", needs | {"condition": guard}) == []
    assert findings("skip", needs | {"condition": "$.buyer.output != null"}) == []
    assert findings("empty", needs | {"fallback_strategy": "skip"}) == []
    assert findings("empty", with_value("$.buyer.output.name")) == []


def test_a_backup_may_answer_with_values_of_its_own(bench):
    bench.method("spare", gives=object_of(tier={"enum": ["unknown"]}))
    backed = BUYER | {"fallback_strategy": {"plugin": "spare"}}
    assert bench.findings(backed, with_condition("$.buyer.output.tier == 'unknown'")) == []


def test_a_check_that_raises_stops_only_its_own_pipeline(bench, monkeypatch):
    def slips(pipeline, fields):
        return [] if pipeline.id == "good" else 1 / 0

    monkeypatch.setattr(binding, "slips", slips)
    bench.define(node("a"), id="bad")
    bench.define(node("a"), id="good")
    bad, good = bench.bind().values()
    assert ([f.is_fault for f in bad.findings], len(bad.faults)) == ([False], 1)
    assert (good.findings, good.faults) == ([], [])


def test_a_file_whose_compiling_raises_is_left_out_alone(bench, monkeypatch, tmp_path):
    bench.define(node("a"), id="bad")
    bench.define(node("a"), id="good")
    real = files.Pipeline
    monkeypatch.setattr(files, "Pipeline", lambda p, f: real(p, f) if p.stem == "good" else 1 / 0)
    config = YamlFile(tmp_path / "harness", data=b"")
    pipelines, (note,) = files.PipelineFiles().load(config, ["*.yaml"])
    assert (list(pipelines), note.file.stem, note.is_fault) == (["good"], "bad", False)


@on_fake_clock
async def test_what_only_an_imported_output_schema_speaks_against_is_a_note(bench):
    bench.method(
        "tool",
        lambda params: {"state": "draft", "added": "x"},
        takes=ImportedSchema(object_of("to", to={"type": "string", "format": "email"})),
        gives=ImportedSchema(object_of(state={"enum": ["open"]})),
    )
    tool = node("t", "tool", {"to": "$.to"}, fallback_strategy={"value": {"state": "none"}})
    bench.define(node("t", "tool", {"to": "li"}), id="inner")
    for source in (tool | {"fallback_strategy": None}, node("t", "inner")):
        reader = node(
            "r", mapping={"v": "$.t.output.added"}, condition="$.t.output.state == 'draft'"
        )
        assert [f.is_fault for f in bench.findings(source, reader)] == [False, False]
        assert (await bench.run(given={"to": "not an address"})).value == {"v": "x"}
    assert [f.is_fault for f in bench.findings(tool)] == [False]
    misspelt = with_condition("$.t.status == 'succes'")
    assert [f.is_fault for f in bench.findings(node("t", "tool"), misspelt)] == [True, True]


@pytest.mark.parametrize(("value", "notes"), [("photo.png", [False]), ("+/8=", [])])
def test_text_in_place_of_base64_is_pointed_out(bench, value, notes):
    bench.method("scan", takes=object_of(image={"type": "string", "contentEncoding": "base64"}))
    assert [f.is_fault for f in bench.findings(node("x", "scan", {"image": value}))] == notes


@pytest.fixture
def findings_on_a_bill(bench):
    amount = {"type": "string", "format": "decimal"}
    day, moment = ({"type": "string", "format": name} for name in ("date", "date-time"))
    lines = {"type": "array", "items": object_of(price=amount)}
    bench.method("bill", gives=object_of(total=amount, lines=lines, day=day, at=moment))
    bench.method("book", takes=object_of(day={"anyOf": [day, {"type": "null"}]}, at=moment, v={}))

    def findings(param, text):
        mapping = {param: {"$expr": text.replace("@", "$.bill.output")}}
        return bench.findings(BUYER, node("bill", "bill"), node("x", "book", mapping))

    return findings


@pytest.mark.parametrize(
    ("param", "text", "is_fault", "message"),
    [
        ("v", '@.total > "100"', True, "`double(x)`"),
        ("v", "@.total > 100", True, "`double(x)`"),
        ("v", "@.total + @.lines[0].price", True, "would join the two"),
        ("v", "@.lines.map(l, l.price).max()", True, "`double(x)`"),
        ("v", "@.lines.map(l, l.price).sort()", True, "`double(x)`"),
        ("v", "@.lines.sortBy(l, l.price)", True, "`double(x)`"),
        ("v", "@.lines.size > 0", True, "`.size()`"),
        ("v", '$.now.getHours("Europe/Berln")', True, "is not a time zone"),
        ("day", "$.now", True, "takes a date; for its date"),
        ("at", "@.day", True, "takes a date-time"),
        ("v", '"totl" in @', False, "did you mean 'total'?"),
        ("v", '$.buyer.output.tier != ""', False, "is not one of"),
    ],
)
def test_text_is_held_to_its_format(findings_on_a_bill, param, text, is_fault, message):
    (finding,) = findings_on_a_bill(param, text)
    assert (finding.is_fault, message in finding.message) == (is_fault, True), finding


@pytest.mark.parametrize(
    ("param", "text"),
    [
        ("v", "double(@.total) > 100"),
        ("v", '@.total + " EUR"'),
        ("v", "@.lines.sortBy(l, double(l.price))"),
        ("v", '$.now.getHours("-08:00")'),
        ("v", '"total" in @'),
        ("day", "string($.now).substring(0, 10)"),
        ("day", "@.day"),
        ("at", '@.day + "T00:00:00Z"'),
        ("at", "$.now"),
    ],
)
def test_the_right_form_for_a_format_is_clean(findings_on_a_bill, param, text):
    assert findings_on_a_bill(param, text) == []
