"""Testing by URL: what is diagnosed, what is only a warning, and what is never sent."""

import itertools
import socket
import time

import pytest

from cordis_harness.cli.tester.checks import Warned
from cordis_harness.cli.tester.requirements import check_weight
from tests.support.fake_plugin import Raw, rpc_error
from tests.tester.plugins import run_tester, said, write_plugin

COUNTED = {
    "type": "object",
    "required": ["n"],
    "properties": {"n": {"type": "integer", "minimum": 1, "maximum": 1000}},
}


def test_a_method_that_writes_gets_nothing_it_could_act_on(fake_plugin):
    plugin = fake_plugin(input_schema=COUNTED)
    results = run_tester(url=plugin.url)
    assert [hit.params for hit in plugin.hits if hit.method == "work"] == [{}]
    assert "pass --allow-writes" in said(results, "SKIP")

    run_tester(url=plugin.url, params={"n": 1})
    run_tester(url=plugin.url, params={"n": 1001})
    assert [hit.params for hit in plugin.hits if hit.method == "work"] == [{}]

    run_tester(url=plugin.url, allow_writes=True, count=0)
    assert {"n": 1000} in [hit.params for hit in plugin.hits]


@pytest.mark.parametrize("protocol", ["jsonrpc", "capability"])
def test_a_method_that_writes_and_needs_no_params_is_never_called(fake_plugin, protocol):
    plugin = fake_plugin(protocol=protocol)
    run_tester(url=plugin.url)
    assert [hit for hit in plugin.hits if hit.method != "cordis.test.no-such-method"] == []


def test_a_seed_decides_the_inputs(fake_plugin):
    def sent(seed):
        plugin = fake_plugin(input_schema=COUNTED, idempotent=True)
        run_tester(url=plugin.url, only="generated", seed=seed, count=8)
        return [hit.params for hit in plugin.hits]

    assert sent(1) == sent(1) != sent(2)


def test_generated_addresses_lead_nowhere(fake_plugin):
    properties = {name: {"type": "string", "format": name} for name in ("uri", "email")}
    schema = {"type": "object", "required": [*properties], "properties": properties}
    plugin = fake_plugin(input_schema=schema, idempotent=True)
    run_tester(url=plugin.url, only="handles", count=10)
    assert {(hit.params["uri"], hit.params["email"]) for hit in plugin.hits} == {
        ("https://example.invalid/", "a@example.invalid")
    }


def test_refusing_everything_is_no_failure_but_is_pointed_out(fake_plugin):
    plugin = fake_plugin(lambda _: Raw(422), protocol="capability", idempotent=True)
    results = [r for r in run_tester(url=plugin.url, count=5) if r.name.startswith("work")]
    assert said(results, "FAIL") == ""
    assert "No call succeeded" in said(results, "WARN")


@pytest.mark.parametrize(("code", "verdict"), [(-32001, "WARN"), (-32000, "FAIL"), (7, "PASS")])
def test_an_error_for_valid_input_is_judged_by_its_code(fake_plugin, code, verdict):
    plugin = fake_plugin(lambda _: rpc_error(code, "no model"), idempotent=True)
    assert run_tester(url=plugin.url, only="generated", count=3)[-1].verdict == verdict


def test_a_failure_reported_on_purpose_is_warned_of_once(fake_plugin):
    plugin = fake_plugin(lambda _: rpc_error(-32001), input_schema=COUNTED, idempotent=True)
    verdicts = [r.verdict for r in run_tester(url=plugin.url, only="handles", count=3)]
    assert verdicts[2:] == ["WARN", "SKIP", "SKIP", "SKIP"]


def test_a_slow_handler_and_unverified_tokens_are_warned_of(fake_plugin):
    delays = iter([1.1])
    plugin = fake_plugin(
        lambda _: time.sleep(next(delays, 0)) or {},
        protocol="capability",
        input_schema={"type": "object", "additionalProperties": False},
        idempotent=True,
    )
    warned = said(run_tester(url=plugin.url, count=0), "WARN")
    assert "work is quick: It is slow" in warned
    assert "ran with a token that was missing, forged, expired, meant for another method" in warned


def test_a_misspelt_keyword_is_warned_of(fake_plugin):
    plugin = fake_plugin(input_schema={"type": "object", "requierd": ["n"]})
    assert "did you mean 'required'" in said(run_tester(url=plugin.url, only="slips"), "WARN")


def test_the_context_reaches_the_token(start_plugin, tmp_path):
    write_plugin(
        tmp_path,
        "sdk",
        ("timeout_ms: 20000", "idempotent: true\nrequired_context_fields: [team, tenant]"),
        ("share(params):", "share(params, ctx):\n    assert ctx.claims['team'] == ['a']"),
        ("    if not people", "    assert ctx.claims['tenant']\n    if not people"),
    )
    url = start_plugin(tmp_path, env={"CORDIS_JWT_SECRET": "k" * 32}).url
    results = run_tester(url=url, secret="k" * 32, context={"team": ["a"]}, count=0)
    assert said(results, "FAIL") == ""

    *_, last = locked_out = run_tester(url=url)
    assert "Set CORDIS_JWT_SECRET" in last.detail
    assert [r for r in locked_out if r.failure] == [last]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_model_frameworks_are_warned_of(tmp_path, encoding):
    file = tmp_path / "requirements.txt"
    file.write_text("Torch==2.1\r\n# keras\r\ntorchless\r\n tensorflow-cpu>=2\r\n", encoding)
    with pytest.raises(Warned, match="installs Torch, tensorflow-cpu, so"):
        check_weight(file)


class TestRegistration:
    def test_listening_on_loopback_only(self, fake_plugin):
        plugin = fake_plugin()
        with socket.socket() as closed:  # ours, and it accepts nothing
            closed.bind(("127.0.0.2", plugin.port))
            failed = said(run_tester(url=f"http://127.0.0.2:{plugin.port}"), "FAIL")
        assert f"port {plugin.port} is open on 127.0.0.1 only" in failed

    def test_an_invalid_description(self, fake_plugin):
        plugin = fake_plugin(input_schema={"properties": {}})
        failed = said(run_tester(url=plugin.url), "FAIL")
        assert "REJECTED" in failed
        assert "input_schema: input is an object, so this needs `type: object`" in failed

    @pytest.mark.parametrize(
        ("health", "words"),
        [(Raw(404), "exactly this path"), (Raw(500), "HTTP 500"), ({"ok": 1}, '{"status": "UP"')],
    )
    def test_bad_health(self, fake_plugin, health, words):
        plugin = fake_plugin()
        plugin.health = health
        failed = said(run_tester(url=plugin.url, only="/health"), "FAIL")
        assert "UNHEALTHY" in failed
        assert words in failed

    def test_health_that_flaps(self, fake_plugin):
        plugin, usage = fake_plugin(), itertools.cycle([10, 95])
        plugin.health = lambda: {"status": "UP", "metrics": {"cpu_usage_percent": next(usage)}}
        assert "between 10 and 95" in said(run_tester(url=plugin.url, only="steady"), "WARN")
        plugin.health = lambda: {"status": "UP" if next(usage) == 10 else "DOWN"}
        assert "healthy and not" in said(run_tester(url=plugin.url, only="steady"), "FAIL")

    def test_a_gateway_that_does_not_know_it(self, fake_plugin, start_gateway):
        known, unknown = fake_plugin(), fake_plugin(name="other")
        gateway = start_gateway(known.entry())
        options = ("--gateway", gateway.url, "--only", "gateway lists")
        assert (
            "lists the plugin: as fake" in gateway.cli("test", "--url", known.url, *options).stdout
        )
        tested = gateway.cli("test", "--url", unknown.url, *options)
        assert tested.returncode == 1
        assert "discovery.type" in tested.stdout

    def test_an_error_hook_that_answers_rubbish(self, fake_plugin):
        plugin = fake_plugin()
        plugin.explain = lambda code: {"message": code}
        assert "no `user_message`" in said(run_tester(url=plugin.url, only="handle_error"), "FAIL")

    def test_a_file_stands_in_for_describe_and_must_agree_with_it(self, fake_plugin, tmp_path):
        (tmp_path / "plugin.yaml").write_text(
            "name: work\ninput_schema: {type: object}\noutput_schema: {type: object}"
        )
        plugin = fake_plugin()
        options = {"url": plugin.url, "directory": tmp_path, "only": "/describe"}
        assert "differ in the output_schema of work" in said(run_tester(**options), "FAIL")
        plugin.describe = Raw(404)
        results = run_tester(**options)
        assert said(results, "FAIL") == ""
        assert "needs `contract: plugin.yaml`" in said(results, "WARN")
