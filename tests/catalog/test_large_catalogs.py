"""A method costs little until it is called, and behaves the same whenever its stack is built."""

import asyncio
import gc
import itertools
import json
import threading
from pathlib import Path

import msgspec
import pytest

from cordis_harness.backends.native import NativeBackend
from cordis_harness.catalog import stacks
from cordis_harness.catalog.index import not_found
from cordis_harness.catalog.targets import unbuilt
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import json_codec, schema
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_protocol.schema_lint import KEYWORDS
from cordis_runtime import tasks
from tests.support.in_process import Stack, make_call
from tests.support.virtual_time import now, on_fake_clock


def described(count, **changes):
    methods = [
        {
            "name": f"m{n}",
            "input_schema": {"type": "object", "properties": {"n": {"const": n}}},
            "output_schema": {"title": f"Out {n}"},
        }
        for n in range(count)
    ]
    methods[-1] |= changes
    return json.dumps({"name": "main", "idempotent": True, "methods": methods}).encode()


async def call(stack, n, **options):
    made = make_call({"n": options.pop("given", n)}, name=f"m{n}", **options)
    return (await stack.dispatcher.call(made)).result


def reconfigure(stack, **settings):
    source = stack.plugin.source
    config = msgspec.convert({"name": "main", "send_token": False, **settings}, type(source.config))
    stack.catalog.update({"main": (PluginSource(config, source.directory), stack.plugin.pool)})


@pytest.mark.parametrize(
    "changes",
    [
        {"input_schema": {"type": "object", "properties": {"a": {"pattern": "("}}}},
        {"input_schema": {"type": "object", "properties": {"a": {"$ref": "#/gone"}}}},
        {"input_schema": {"type": "string"}},
        {"output_schema": {"type": "str"}},
        {"output_schema": None},
        {"timeout_ms": "soon"},
        {"name": "m0"},
    ],
)
def test_a_bad_contract_is_refused_at_load_with_its_place(changes):
    with pytest.raises(ConfigError, match=r"methods\W+2"):
        Contract.from_json(described(3, **changes))


def test_a_schema_that_is_accepted_at_load_compiles_at_its_first_call():
    values = [None, True, -1, 1.5, 1e30, 2**64, "", "(", "#/no", [], ["a", "a"], [{}], {"(": {}}]
    accepted = 0
    for keyword, value in itertools.product(KEYWORDS, values):
        try:
            loaded = schema.Schema({"properties": {"p": {keyword: value}}})
        except schema.SchemaError:
            continue
        accepted += loaded.accepts({})
    assert 100 < accepted < len(KEYWORDS) * len(values) / 2


def test_a_description_reads_the_same_in_pieces_as_whole():
    draft_7 = {"type": "array", "items": [{"type": "string"}]}
    text = described(2, output_schema=draft_7, idempotent=None, description="Its own.")
    pieces, whole = Contract.from_json(text), Contract.from_description(json_codec.decode(text))
    for one, other in zip(pieces.methods.values(), whole.methods.values(), strict=True):
        assert one.input is other.input and one.output is other.output
        assert (one.spec.idempotent, one.spec.description) == (True, other.spec.description)
    assert one.output.published == {"$schema": schema.DRAFT_7, **draft_7}
    assert one.output.normal["prefixItems"] and not one.output.accepts([1])
    assert pieces.digest != Contract.from_json(described(2)).digest


@on_fake_clock
async def test_an_idle_method_gives_the_garbage_collector_few_objects():
    gc.collect()
    before = len(gc.get_objects())
    stack = await Stack(contract=Contract.from_json(described(1000)))
    gc.collect()
    assert len(stack.plugin.targets) == 1000 and len(gc.get_objects()) - before < 8 * 1000


@on_fake_clock
async def test_what_is_dropped_is_built_again_and_keeps_its_state(monkeypatch):
    monkeypatch.setattr(stacks, "MAX_BUILT", 3)
    monkeypatch.setattr(schema.COMPILED, "max_count", 3)
    breaker = {"failure_threshold": 1}
    stack = await Stack(contract=Contract.from_json(described(9)), circuit_breaker=breaker)
    stack.backends[0].failure = lambda: Failure("plugin_error", "It broke", blame=Blame.PLUGIN)
    assert (await call(stack, 8)).kind == "plugin_error"
    stack.backends[0].failure = None
    for n in [*range(8)] * 2:
        assert isinstance(await call(stack, n), Reply)
        assert (await call(stack, n, given=n + 1)).kind == "invalid_params"
    targets = stack.plugin.targets
    assert sum(target.service is not unbuilt for target in targets) == 3
    assert sum("_validator" in vars(target.method.input) for target in targets) <= 3
    assert (await call(stack, 8)).kind == "circuit_open"


@on_fake_clock
async def test_a_first_call_gets_no_more_time_than_any_other():
    stack = await Stack(contract=Contract.from_json(described(2)), timeout_ms=1000)
    stack.backends[0].delay_s = 0.5
    await asyncio.sleep(5)
    assert (await call(stack, 1, started=now() - 0.9)).kind == "timeout"


@on_fake_clock
async def test_a_stack_built_after_a_reload_has_its_own_rules_and_sets_no_breaker_back():
    stack = await Stack(contract=Contract.from_json(described(2)))
    earlier = stack.plugin.targets[1]  # as a pipeline's run holds it
    reconfigure(stack, require="false", circuit_breaker={"failure_threshold": 77})
    assert (await call(stack, 1)).kind == "forbidden"
    stack.catalog.stacks.build(earlier)
    assert isinstance(await earlier.service(make_call({"n": 1})), Reply)
    assert stack.plugin.breakers["m1"].rule.threshold == 77


@on_fake_clock
async def test_a_misspelt_approval_is_told_at_once_and_holds_for_a_stack_built_later(caplog):
    methods = {"m1": {"approval": "has($.params.amount)"}}
    stack = await Stack(contract=Contract.from_json(described(2)), methods=methods)
    assert caplog.text.count("every call to main/m1 waits") == 1
    earlier = stack.plugin.targets[1]  # as a pipeline's run holds it
    with_amount = {"type": "object", "properties": {"amount": {}}}
    stack.backends[0].contract = Contract.from_json(described(2, input_schema=with_amount))
    stack.plugin.pool.replicas["r0"].describe_soon()
    await asyncio.sleep(60)
    assert isinstance(await call(stack, 1), Reply)
    stack.catalog.stacks.build(earlier)
    with pytest.raises(Failure, match="needs approval"):
        await earlier.service(make_call({"n": 1}))


@pytest.mark.parametrize(
    "asked", ["git__issues__craete", "git/issues/create", "git__isues__create"]
)
def test_a_near_name_is_suggested_however_many_come_before_it(asked):
    known = [*(f"git__actions__update-{n}-state" for n in range(1000)), "git__issues__create"]
    assert not_found("There is no tool", asked, known).data["near"][0] == "git__issues__create"


async def test_a_long_description_is_read_once_though_a_check_runs_out_of_time(
    fake_plugin, monkeypatch
):
    plugin, reads, may_end = fake_plugin(**json.loads(described(500))), [], threading.Event()
    read = Contract.from_json
    monkeypatch.setattr(
        Contract, "from_json", lambda text: reads.append(text) or (may_end.wait(60) and read(text))
    )
    source = PluginSource(msgspec.convert(plugin.entry(), PluginConfig), Path())
    backend = NativeBackend(source, plugin.url, 1 << 20)
    async with tasks.supervising(backend.describe), asyncio.timeout(60):
        while not reads:
            await asyncio.sleep(0.01)
    may_end.set()
    assert len((await backend.describe()).methods) == 500 and len(reads) == 1
