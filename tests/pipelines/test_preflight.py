"""A caller's mistakes are refused in its own terms, before any node runs."""

import pytest

from tests.pipelines.bench import edges, node, object_of, statuses
from tests.pipelines.shop import add_shop
from tests.support.virtual_time import on_fake_clock

GOOD = {"who": "c-1", "limit": 9, "lines": [{"code": "a", "n": 1}]}


@pytest.fixture
def bench(bench):
    add_shop(bench)
    bench.define(
        node("pay", "charge", {"amount": 1, "currency": "EUR"}),
        node("buyer", "find_customer", {"customer_id": "$.who"}),
        node("large", condition="$.buyer.output.name.size() > $.limit"),
        node(
            "stock",
            "reserve",
            {"sku": "$.item.code", "quantity": "$.item.n"},
            for_each="$.lines",
            condition="$.buyer.output.tier == 'gold'",
            fallback_strategy="return_empty_list",
        ),
        node(
            "mail",
            "send_mail",
            {"address": "$.email", "body": "Hello"},
            condition="has($.notify) && $.notify",
            required_context_fields=["tenant"],
        ),
        edges=edges(("pay", "buyer"), ("pay", "mail")),
    )
    return bench


@pytest.mark.parametrize(
    ("change", "path", "suggestion"),
    [
        ({"who": None}, "/who", "add 'who'"),
        ({"who": None, "whom": "c-1"}, "/who", "rename 'whom' to 'who'"),
        ({"who": "li"}, "/who", 'use text that matches "^c-"'),
        ({"limit": None}, "/limit", "add 'limit'"),
        ({"lines": "a"}, "/lines", 'use the type "array"'),
        ({"lines": ["a"]}, "/lines/0", "use the type object"),
        ({"lines": [*GOOD["lines"], {"code": "b", "n": 0}]}, "/lines/1/n", "no less than 1"),
        ({"notify": True}, "/email", "add 'email'"),
        ({"notify": "yes"}, "/notify", 'use the type "boolean"'),
        ({"notify": True, "email": "a"}, "/context/tenant", "add 'tenant'"),
    ],
)
@on_fake_clock
async def test_a_bad_input_runs_nothing(bench, change, path, suggestion):
    given = {key: value for key, value in (GOOD | change).items() if value is not None}
    failure = await bench.run(given=given)
    assert (failure.status, failure.data["path"], failure.sent) == (400, path, False)
    assert suggestion in failure.data["suggestion"]
    assert bench.calls == []


@pytest.mark.parametrize("change", [{}, {"notify": False, "email": 5}, {"extra": 1}])
@on_fake_clock
async def test_what_only_a_skipped_node_would_refuse_is_let_in(bench, change):
    assert (await bench.run(given=GOOD | change)).status == "success"


@on_fake_clock
async def test_a_value_that_one_branch_takes_is_let_in(bench):
    bench.define(
        node("kind", mapping={"text": False}),
        node("a", "score_risk", {"email": "$.v"}, condition="$.kind.output.text"),
        node("b", "charge", {"amount": "$.v", "currency": "EUR"}, condition="!$.kind.output.text"),
    )
    assert statuses(await bench.run(given={"v": 5}))["b"] == "success"
    assert (await bench.run(given={"v": []})).data["path"] == "/v"


@on_fake_clock
async def test_a_backup_may_take_what_the_node_does_not(bench):
    backed = node("a", "score_risk", {"email": "$.v"}, fallback_strategy={"plugin": "echo"})
    assert (await bench.run(backed, given={"v": 5})).value == {"email": 5}


def test_a_declared_default_is_pointed_out_as_it_is_not_filled_in(bench):
    schema = object_of(n={"type": "integer", "default": 5})
    [note] = bench.findings(node("a", mapping={"n": "$.n"}), input_schema=schema)
    assert ("has($.n)" in note.message, note.is_fault) == (True, False)
    guarded = node("a", mapping={"n": {"$expr": "has($.n) ? $.n : 5"}})
    assert not bench.findings(guarded, input_schema=schema)


@pytest.mark.parametrize("text", ["$.v.map(c, c)", "$.v.size()", "$.v.join(',')", "$.v + 1"])
@on_fake_clock
async def test_a_value_that_an_expression_cannot_work_on_runs_nothing(bench, text):
    nodes = node("a"), node("b", mapping={"x": text, "y": "$.a.output"})
    assert ((await bench.run(*nodes, given={"v": True})).data["path"], bench.calls) == ("/v", [])


def nest(bench, mapping, **settings):
    """A charge, and then a pipeline that is two levels down."""
    bench.define(
        node("buyer", "find_customer", {"customer_id": "$.who"}),
        node("stock", "reserve", {"sku": "$.sku", "quantity": "$.n"}, condition="$.wanted"),
        node("mail", required_context_fields=["tenant"], condition="has($.notify)"),
        id="inner",
    )
    fields = ("who", "sku", "n", "wanted", "notify")
    middle = {key: f"$.{key}" for key in fields if not isinstance(mapping, dict) or key in mapping}
    bench.define(
        node("inner", "inner", middle if isinstance(mapping, dict) else "$.input"), id="mid"
    )
    bench.define(
        node("pay", "charge", {"amount": 1, "currency": "EUR"}),
        node("rest", "mid", mapping, **settings),
        edges=edges(("pay", "rest")),
    )


MAPPED = {"who": "$.buyer", "sku": "$.pay.output.receipt", "n": "$.order.n", "wanted": True}
ITEM = {"who": "c-1", "wanted": False}


@pytest.mark.parametrize(
    ("mapping", "settings", "given", "path"),
    [
        (MAPPED, {}, {"buyer": "li", "order": {"n": 1}}, "/buyer"),
        (MAPPED, {}, {"order": {"n": 1}}, "/buyer"),
        (MAPPED, {"fallback_strategy": "skip"}, {"buyer": "c-1", "order": {"n": 0}}, "/order/n"),
        ("$.input", {}, {"who": "c-1", "wanted": True, "n": 1}, "/sku"),
        ("$.input", {}, ITEM | {"notify": True}, "/context/tenant"),
        ("$.item", {"for_each": "$.all"}, {"all": [ITEM, ITEM | {"who": 5}]}, "/all/1/who"),
    ],
)
@on_fake_clock
async def test_what_a_nested_pipeline_would_refuse_runs_nothing(
    bench, mapping, settings, given, path
):
    nest(bench, mapping, **settings)
    failure = await bench.run(given=given)
    assert (failure.status, failure.data["path"], bench.calls) == (400, path, [])


@pytest.mark.parametrize(
    ("mapping", "settings", "given"),
    [
        (MAPPED, {}, {"buyer": "c-1", "order": {"n": 1}}),
        (MAPPED, {"condition": "has($.buyer)"}, {}),
        (
            MAPPED | {"wanted": "$.pay.output.outcome == 'pending'"},
            {},
            {"buyer": "c-1", "order": {"n": 0}},
        ),
        ("$.input", {}, ITEM | {"n": 0}),
        ("$.item", {"for_each": "$.all"}, {"all": []}),
    ],
)
@on_fake_clock
async def test_what_a_nested_pipeline_may_take_is_let_in(bench, mapping, settings, given):
    nest(bench, mapping, **settings)
    assert (await bench.run(given=given)).status == "success"
