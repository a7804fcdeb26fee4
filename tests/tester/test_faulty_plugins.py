"""Each plugin differs from a sound one by one fault, which the tester must name."""

import pytest

from tests.tester.plugins import run_tester, said, write_plugin

BEFORE_ANSWER = "    each = ROUND"


def doing(code):
    return BEFORE_ANSWER, f"    {code}\n{BEFORE_ANSWER}"


# fault: the sound plugin, the change, and words of the failure
FAULTS = {
    "a timestamp with no zone": ("sdk", ("now(UTC)", "now()"), "/at: the value is not a"),
    "a missing field": ("sdk", ('"each": each, ', ""), '/each: "each" is a required'),
    "a crash on an empty list": ("sdk", ("if not people:", "if False:"), "/people empty: Input"),
    "a crash at the maximum": (
        "sdk",
        doing("assert amount < 100000"),
        "/amount at its maximum (100000): Input",
    ),
    "an enum value with no code": ("sdk", (', "up": math.ceil', ""), '/rounding = "up": Input'),
    "an optional param taken for granted": (
        "sdk",
        ('params.get("rounding", "down")', 'params["rounding"]'),
        "answers example 1: Input",
    ),
    "a crash on Chinese text": (
        "sdk",
        doing('"".join(people).encode("ascii")'),
        "/people/0 with Chinese",
    ),
    "a refusal of its own example": (
        "sdk",
        ("if not people:", "if len(people) < 3:"),
        "own example was declined",
    ),
    "an example that breaks the schema": ("sdk", ("amount: 90", "amount: -1"), "Example 1 breaks"),
    "a process that dies": ("sdk", doing("amount or os._exit(1)"), "no longer answers"),
    "a misspelt key": ("sdk", ("timeout_ms:", "timout_ms:"), "plugin.yaml:2"),
    "a handler for another method": ("sdk", ('("share")', '("shares")'), "ended with status 1"),
    "no server": ("sdk", ("plugin.run()", ""), "never listened"),
    "a wrong error code": ("node", ("RpcError(-32602", "RpcError(-32000"), "must get error -32602"),
    "no check of a limit": (
        "node",
        ("[...text].length <= MAX_CHARACTERS", "true"),
        "past its maxLength (5001): It ran",
    ),
    "an output of the wrong type": ("node", ("(s) => s.segment", "(s) => s.index"), "/words/0"),
    "a constant id": ("node", ("id = message?.id ?? null", "id = 1"), "The id 0 came back as 1"),
    "no jsonrpc member": (
        "node",
        ('{ jsonrpc: "2.0", id, result', "{ id, result"),
        "not a JSON-RPC 2.0 object",
    ),
    "a wrong code for broken JSON": ("node", ("-32700", "-32603"), "broken JSON gets error -32700"),
    "any method is served": (
        "node",
        ("message.method !== contract.name", "false"),
        "an unknown method gets error -32601",
    ),
    "the gateway's params are refused": (
        "node",
        ("timeout_ms, retry_count, circuit_breaker_key, ", ""),
        "remove them before validating",
    ),
    "a crash on a dropped connection": (
        "node",
        ("const isOurs =", "if (!request.complete) throw thrown;\n    const isOurs ="),
        "dropped in mid-request does no harm: Afterwards",
    ),
    "a key of its own": ("node", ('"sha256", SECRET', '"sha256", "x"'), "It refused the token"),
    "a port of its own": ("node", ("listen(CORDIS_PORT,", "listen(0,"), "It listens on port"),
    "no validation": (
        "fastapi",
        ("int = Field(ge=0, le=100)", "object = 0"),
        "refuses /n left out",
    ),
    "a fraction for an integer": ("fastapi", ("// 2", "/ 2"), "/half: the value is not of type"),
    "no /execute": ("fastapi", ('"/execute"', '"/run"'), "does not serve this call"),
}


@pytest.mark.parametrize("base", ["sdk", "node", "fastapi"])
def test_a_sound_plugin_passes(base, tmp_path):
    results = run_tester(directory=tmp_path, command=write_plugin(tmp_path, base))
    assert said(results, "FAIL") == ""
    assert "gave a result to check" in said(results, "PASS")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, tmp_path):
    base, change, words = FAULTS[fault]
    command = write_plugin(tmp_path, base, change)
    assert words in said(run_tester(directory=tmp_path, command=command, count=0), "FAIL")


def test_a_fault_between_the_limits_is_found_and_shrunk(tmp_path):
    write_plugin(tmp_path, "sdk", doing("assert not 1000 <= amount < 100000"))
    [failed] = [r for r in run_tester(directory=tmp_path) if r.failure]
    assert failed.name == "share handles generated inputs"
    assert 1000 <= failed.failure.params["amount"] < 100000
    assert len(failed.failure.params["people"]) == 1
    assert "AssertionError" in failed.log


def test_a_hang_fails_once_and_is_not_waited_for_again(tmp_path):
    write_plugin(tmp_path, "sdk", doing("amount or await asyncio.sleep(600)"))
    results = run_tester(directory=tmp_path, timeout_ms=1500)
    [failed] = [r for r in results if r.failure]
    assert failed.detail == "It did not answer within its timeout of 1500 ms"
    assert failed.failure.params["amount"] == 0
    assert "generated inputs: An earlier call ran out of time" in said(results, "SKIP")


def test_a_handler_that_blocks_past_its_deadline_is_warned_of(tmp_path):
    write_plugin(tmp_path, "sdk", doing("time.sleep(0.6)"))
    assert "worked on for" in said(run_tester(directory=tmp_path, only="deadline"), "WARN")


def test_a_handler_that_waits_is_ended_at_its_deadline(tmp_path):
    write_plugin(tmp_path, "sdk", doing("await asyncio.sleep(0.6)"))
    last = run_tester(directory=tmp_path, only="deadline")[-1]
    assert (last.name, last.verdict, last.detail) == ("a call ends at its deadline", "PASS", "")


@pytest.mark.parametrize(
    ("base", "changes", "causes"),
    [
        ("sdk", [("now(UTC)", "now()")], 1),
        ("sdk", [("datetime.now", "datetime.nwo")], 1),
        (
            "sdk",
            [("now(UTC)", "now()"), ("if not people:", "if False:"), ('"up": math', '"u": math')],
            3,
        ),
        ("node", [("RpcError(-32602", "RpcError(-32000")], 1),
    ],
)
def test_there_is_one_failure_for_each_cause(base, changes, causes, tmp_path):
    results = run_tester(directory=tmp_path, command=write_plugin(tmp_path, base, *changes))
    assert sum(r.verdict == "FAIL" for r in results) == causes, said(results, "FAIL")
    assert "It fails as" in said(results, "SKIP")
