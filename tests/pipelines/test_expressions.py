import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cordis_harness.expressions import cost, syntax, values
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.functions import FUNCTIONS, MACROS, environment
from cordis_harness.expressions.paths import ExpressionError, Names, NoOutputError, Scope

PAGE = (Path(__file__).parents[2] / "docs/expressions.md").read_text()
INPUT = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
ROWS = [
    [cell.strip().strip("`").replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
    for line in PAGE.partition("## Examples")[2].partition("## Errors")[0].splitlines()
    if line.startswith("| ") and not line.endswith("| Result |")
]


def evaluate(expression, /, **given):
    names = Names({"done", "skipped", "step-1"})
    scope = Scope(given, {}, {"done": {"n": 1}, "step-1": {"n": 5}}, {"skipped": "skipped"})
    return Expression(expression, names).evaluate(scope)


@pytest.mark.parametrize(("example", "result"), [row[-2:] for row in ROWS])
def test_the_documented_examples(example, result):
    assert json.dumps(evaluate(example, **INPUT)) == json.dumps(json.loads(result))


def test_every_function_is_documented_with_an_example_of_it():
    documented = {row[0] for row in ROWS if len(row) == 4 and row[0] in row[2]}
    assert documented == {*FUNCTIONS, *MACROS}


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("'$.a' + \"it's $.b\" + r'\\d' + '''x.length'''", "$.ait's $.b\\dx.length"),
        ("$.n // $.absent is a comment\n + 1", 4),
        ("$.step-1.output.n-1", 4),
        ("$.n-1", 2),
        ("$.list[0]in['a']", True),
        ("$.input.content-type", "text"),
        ("$.城市 == '杭州'", True),
        ("$['城市']", "杭州"),
        ("$.box.length", 9),
        ("[$.box].map(b, b.length + 1)", [10]),
        ("[$.box, {}].map(b, has(b.length))", [True, False]),
        ("$.list[$.n - 2].length", 2),
        ("size($.list + $.list)", 4),
        ("[1].contains(true) || [true].contains(1)", False),
        ("$.n * 1.5 + $.n", 7.5),
        ("$.long > 0.1", True),
        ("[round(-2.5), round(0.49999999999999994)]", [-3, 0]),
        ("[1, 0.5, 9007199254740993, 9007199254740992].sort()", [0.5, 1, 2**53, 2**53 + 1]),
        ("($.list.sortBy(x, size($.list + [')']) - (x.length))).join('$')", "bc$a"),
        ("duration('90s')", "90s"),
        ("has($.skipped.output) || $.done.output.n == 1", True),
    ],
)
def test_paths_are_told_from_the_rest(text, result):
    given = {
        "n": 3,
        "content-type": "text",
        "城市": "杭州",
        "box": {"length": 9},
        "list": ["a", "bc"],
    }
    assert evaluate(text, **given, long=Decimal("0.12345678901234567890123")) == result


AMOUNT = Decimal("99999999999999.99")


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("has($.amount) ? $.amount : 1", AMOUNT),
        ("-$.amount", -AMOUNT),
        ("$.rows.filter(r, r.a > 1)", [{"a": AMOUNT}]),
        ("$.rows.map(r, r.a).sort()", [0.5, AMOUNT]),
        ("{'most': $.rows.map(r, r.a).max()}", {"most": AMOUNT}),
        ("[99999999999999.99, '99999999999999.98']", [AMOUNT, "99999999999999.98"]),
        ("$.amount / 2.0", float(AMOUNT) / 2),
    ],
)
def test_a_number_that_is_only_passed_on_keeps_its_digits(text, result):
    assert repr(evaluate(text, amount=AMOUNT, rows=[{"a": AMOUNT}, {"a": 0.5}])) == repr(result)


@pytest.mark.parametrize("text", ["[$.a, $.b]", "$.a > 0 ? 99999999999999.98 : $.a"])
def test_numbers_with_one_double_are_not_mixed_up(text):
    with pytest.raises(ExpressionError, match="cannot tell apart"):
        evaluate(text, a=AMOUNT, b=99999999999999.98)


def test_now_is_text_as_a_param():
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", evaluate("$.now"))


def test_the_output_of_a_skipped_node_is_told_from_an_error():
    with pytest.raises(NoOutputError):
        evaluate("$.done.output.n == 1 && [1].all(x, $.skipped.output.n > x)")


@pytest.mark.parametrize(
    "text",
    [
        '$.v == "safe"',
        '!($.v != "safe")',
        '!$.v.contains("evil")',
        '"safe" in $.list',
        '"role" in $.map',
    ],
)
def test_a_nul_never_makes_a_condition_true(text):
    with pytest.raises(ExpressionError, match="NUL"):
        evaluate(text, v="safe\0evil", list=["safe\0evil"], map={"role\0": 1})


def test_only_what_is_read_matters():
    holder = {"n": 1, "huge": 2**70, "text": "\0", "many": [0] * 1_000_000}
    assert evaluate("$.p.n + $.p.many.size() + $.p.text.length", p=holder) == 1_000_002


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$.p.size() + $.p['n'] + $.p[$.key]", "more than 64 bits"),
        ("{'a': 1}[$.key]", "there is no such key"),
        ("[{'a': 1}].map(x, x.b)", "there is no field 'b'"),
        ("$.key + 1", "the types do not fit: +(string, int)"),
        ("int($.key)", "cannot convert"),
        ("timestamp($.key)", "conversion failed"),
        ("$.now.getHours($.key)", "timezone"),
        ("duration($.key)", "conversion"),
        ("[$.key].sum()", "unsupported operand"),
        ("[].max()", "empty"),
        ("1.0 / 0.0", "infinity"),
        ("{1: 2}", "not a string"),
        ("b'x'", "bytes"),
        (r"'\é'", "syntax error"),
        ("$.key.x", "a value of type string has no field 'x'"),
        ("$.many.all(x, true)", "10,000 steps"),
    ],
)
def test_an_error_names_its_cause_and_no_value(text, cause):
    with pytest.raises(ExpressionError) as raised:
        evaluate(text, key="SECRET", p={"n": 1, "big": 2**70, "s": "SECRET"}, many=[0] * 10_000)
    assert cause in str(raised.value)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("$.a >", "syntax error"),
        ("$.a > 1 and $.b", "at 'and'; write &&"),
        ("$.城市 == '杭州' &&\n $.b == “x”", "at '“'"),
        ("$5.00", "`$$`"),
        ("${HOME}", "`$$`"),
        ("$.a == safe", "text needs quotes"),
        ("$.a == True", "write true"),
        ("$.a.startswith('x')", "did you mean 'startsWith'"),
        ("$.a.filter(x > 1)", "write it like"),
        ("$.a.matches($.b)", "must be written out"),
        ("$.a.matches('(')", "regular expression"),
        ("$.don.output", "did you mean 'done'"),
        ("$.done.n", "`$.done.output`"),
        ("$.a + _0", "reserved"),
        ("(" * 100 + "1" + ")" * 100, "recursion limit"),
        ("1" + " + 1" * 499, "recursion limit"),
        ("$.a" + ".trim()" * 280, "recursion limit"),
        ("'" + "x" * 2000 + "'", "2,000 characters"),
        ("$.a.all(a, a.all(b, b.all(c, c.all(d, d.all(e, e)))))", "nested more than"),
        ("['x']" + ".map(x, x + x + x + x)" * 13, "cost too much"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_expression_is_refused_when_it_is_compiled(text, cause):
    with pytest.raises(ExpressionError) as raised:
        Expression(text, Names({"done"}))
    assert cause in str(raised.value)


TEXT, NUMBERS = "a" * 1_000_000, list(range(9000))


@pytest.mark.parametrize(
    "text",
    [
        "$.numbers.map(n, $.text)",
        "$.numbers.all(n, n in $.numbers)",
        "$.numbers.all(n, $.numbers.sum() > n)",
        "$.numbers.all(n, $.numbers.contains(n))",
        "$.numbers.map(n, string(n)).join($.text)",
        "$.numbers.distinct()",
        "[$.numbers].map(all, all.map(n, all))",
        "$.text.replace('a', $.text)",
        "$.text.contains($.text + 'b')",
        "$.text.split('')",
        "$.many[$.numbers[0]]",
    ],
)
def test_an_expression_that_data_would_make_costly_is_refused(text):
    evaluate(text, text="a", numbers=[0], many=[0])
    with pytest.raises(ExpressionError, match="cost too much"):
        evaluate(text, text=TEXT, numbers=NUMBERS, many=[0] * 1_000_000)


@pytest.mark.parametrize(
    "text",
    [
        "$.turns.filter(t, t.end > t.start && t.text.contains($.word)).map(t, t.text).join(' ')",
        "$.turns.map(t, {'text': t.text.trim(), 'word': $.word})",
        "$.turns.sortBy(t, t.start).slice(0, 5)",
        "$.ids.filter(i, i in $.ids).map(i, $.turns[i].text)",
        "$.audio.startsWith('UklGR')",
        "'{a} {b} {c}'.replace('{a}', $.word).replace('{b}', $.word).replace('{c}', $.word)",
    ],
)
def test_ordinary_work_on_large_values_is_allowed(text):
    turns = [{"start": n, "end": n + 2.5, "text": "we ship on Friday " * 5} for n in range(4000)]
    audio = "UklGR" + "A" * 30_000_000
    assert evaluate(text, turns=turns, word="ship", ids=list(range(1000)), audio=audio)


@settings(max_examples=60)
@given(st.lists(st.lists(st.text("ab", max_size=300), max_size=5), max_size=5), st.text("ab"))
def test_the_estimate_is_never_below_the_size_of_the_result(rows, text):
    for source in (
        "rows.map(r, r.map(x, [x + x, text, r]))",
        "rows.flatten().filter(x, x != text).join(text)",
        "rows.map(r, r.map(x, x.replace('a', text).split('b')))",
        "rows.map(r, {'all': rows, 'own': r + r})",
    ):
        program = environment().compile(source, disable_check=True)
        data = {"rows": rows, "text": text}
        sizes = {name: values.into_cel(value)[1] for name, value in data.items()}
        bound, _ = cost._estimate(syntax.read_tree(program.serialize()), sizes)
        assert bound.weight >= values.into_cel(program.eval(data=data).plain_value())[1].weight


def test_plain_paths_do_not_load_the_library():
    program = (
        "import sys, cordis_harness.app.pipelines\n"
        "from cordis_harness.expressions.expression import Expression, Names\n"
        "Expression('$.a.b[0].length', Names())\n"
        "sys.exit('cel_expr_python' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("length", [1, 100, 101, 250])
def test_a_loop_gives_the_same_whatever_the_length_of_its_list(length):
    items = list(range(length))
    given = {"items": items, "named": dict.fromkeys(map(str, items)), "text": "a" * length}
    for text, result in {
        "[7] + $.items.filter(n, n % 2 == 1).map(n, [n])": [7, *([n] for n in items[1::2])],
        "-$.items.map(n, n > 0, 1).sum()": -len(items[1:]),
        "0 in $.items // .map(\n .map(n, n)": True,
        "[1, 2].map(m, $.items.map(n, m * n))": [items, [2 * n for n in items]],
        "{'k': $.text.split('').map(c, c + ').map(')}.k": ["a).map("] * length,
        "$.named.map(k, int(k)).sort()": items,
        "$.items.map(n, timestamp(n)).filter(t, t > timestamp(0)).size()": len(items[1:]),
    }.items():
        assert evaluate(text, **given) == result, text


def test_a_loop_over_a_long_list_takes_little_memory():
    program = (
        "import psutil, resource\n"
        "from cordis_harness.expressions.expression import Expression, Names, Scope\n"
        "expression = Expression('$.items.sort()', Names())\n"
        "most = psutil.Process().memory_info().vms + 200_000_000\n"
        "resource.setrlimit(resource.RLIMIT_AS, (most, most))\n"
        "expression.evaluate(Scope({'items': [0] * 9900}, {}))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
