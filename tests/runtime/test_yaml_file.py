from pathlib import Path

import pytest

from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime.yaml_file import YamlFile, read_contract

CONTRACT = """\
name: weather.forecast
version: 1.10
description: 获取天气 🌧
input_schema:
  type: object
  properties:
    on: {enum: [NO, SE, off]}
    n: {maximum: 1e3}
output_schema: {}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, model=object, environ=None):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_contract(path) if model is Contract else YamlFile(path, environ).read(model)

    return load


def test_scalars_mean_what_was_typed(load):
    spec = load(CONTRACT, Contract).spec
    assert spec.version == "1.10"
    assert spec.input_schema["properties"] == {
        "on": {"enum": ["NO", "SE", "off"]},
        "n": {"maximum": 1000},
    }
    text = (
        "%YAML 1.1\n---\n{a: 12:30, b: 2024-13-45, c: 1_000, 200: yes, d: !!str 5, e: 0x10, f: ~}"
    )
    assert load(text) == {
        "a": "12:30",
        "b": "2024-13-45",
        "c": "1_000",
        "200": "yes",
        "d": "5",
        "e": 16,
        "f": None,
    }


@pytest.mark.parametrize(
    "saved",
    [
        CONTRACT.encode("utf-8-sig"),
        CONTRACT.replace("\n", "\r\n").encode("utf-8-sig"),
        CONTRACT.replace("\n", "\r\n").encode("utf-16"),
        CONTRACT.replace("\n", "  \n\n").replace(": ", ":   ").encode(),
        f"---\n# 注释\n{CONTRACT}---\n".encode(),
        CONTRACT.rstrip().encode(),
    ],
    ids=["bom", "crlf", "utf-16", "spacing", "markers", "no last newline"],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved, Contract).digest == load(CONTRACT, Contract).digest


@pytest.mark.parametrize(
    ("content", "line", "says"),
    [
        (CONTRACT.replace("🌧", "").encode("gbk"), 3, "UTF-8"),
        (CONTRACT.replace("  type", "\ttype"), 5, "tab"),
        (CONTRACT.replace("version: ", "version："), 3, "line 2 has a full-width colon"),
        (
            CONTRACT.replace(
                "  type: object\n  prop", "\u00a0\u00a0type: object\n\u00a0\u00a0prop"
            ),
            5,
            "non-breaking",
        ),
        (CONTRACT + "name: again\n", 10, "duplicate key 'name', first on line 1"),
        (CONTRACT + "idempotnet: true\n", 10, "did you mean 'idempotent'"),
        (CONTRACT + "idempotent: yes\n", 10, "expected true or false, got text"),
        (CONTRACT + "timeout_ms: 3s\n", 10, "timeout_ms: expected a whole number"),
        (CONTRACT + "data_retention_policy: 3 days\n", 10, "not a duration"),
        (CONTRACT + "circuit_breaker:\n  key: a.{city\n", 10, "unmatched brace"),
        (CONTRACT + "---\nname: other\n", 11, "second YAML document"),
        (CONTRACT.replace("1e3", "010"), 8, "leading zero"),
        (CONTRACT.replace("1e3", "12e4567"), 8, "range"),
        (CONTRACT.replace("1e3", ".inf"), 8, "infinity"),
        (
            CONTRACT.replace("1e3", "many"),
            8,
            "input_schema.properties.n.maximum: not a valid JSON Schema",
        ),
        (CONTRACT.replace("1e3", "!!python/name:os.system x"), 8, "tag"),
        (CONTRACT.replace("  type: object\n", ""), 4, "needs `type: object`"),
        (CONTRACT.replace("output_schema: {}\n", ""), 1, "output_schema: missing"),
        ("", 1, "missing `name`"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_fault_names_its_line_and_cause(load, content, line, says):
    with pytest.raises(ConfigError) as caught:
        load(content, Contract)
    [finding] = caught.value.findings
    assert says in finding.message
    assert (finding.file.name, finding.line) == ("file.yaml", line)


def test_merge_keys_share_settings_and_still_refuse_duplicates(load):
    assert load("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}")["b"] == {"x": 1, "y": 2}
    with pytest.raises(ConfigError, match="duplicate key 'y'"):
        load("a: &a {x: 1}\nb: {<<: *a, y: 2, y: 3}")


def test_bombs_are_refused(load):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    with pytest.raises(ConfigError, match="aliases expand"):
        load("\n".join(["a0: &a0 [x]", *levels]))
    with pytest.raises(ConfigError, match="no earlier anchor"):
        load("&a [*a]")
    with pytest.raises(ConfigError, match="levels deep"):
        load("[" * 2000 + "]" * 2000)


def test_a_variable_takes_the_wanted_type_and_is_never_parsed_as_yaml(load):
    environ = {"N": "8080", "ODD": "a: [b # ${N}", "EMPTY": ""}
    assert load('a: ${N}\nb: "${N}"\nc: ${UNSET:-5}', dict[str, int], environ) == {
        "a": 8080,
        "b": 8080,
        "c": 5,
    }
    texts = load("a: ${N}\nb: ${ODD}\nc: $${N}\nd: ${EMPTY:-x}", dict[str, str], environ)
    assert texts == {"a": "8080", "b": "a: [b # ${N}", "c": "${N}", "d": "x"}
    with pytest.raises(
        ConfigError, match=r"file.yaml:1: a: the environment variable UNSET is not set"
    ):
        load("a: ${UNSET}", dict[str, int], environ)


def test_an_error_never_quotes_the_source(load):
    with pytest.raises(ConfigError) as caught:
        load('key: "hunter2-secret\nother: [')
    assert "hunter2" not in str(caught.value)


def test_an_emoji_that_a_json_writer_split_in_two_is_whole(load):
    assert load('"\\ud83c\\udf27"') == "🌧"
    for text in ('"\\ud83c"', '"\\UFFFFFFFF"', "%YAML 1.3\n---\na"):
        with pytest.raises(ConfigError):
            load(text)


def test_text_too_long_for_a_path_is_a_fault(tmp_path):
    with pytest.raises(ConfigError, match="too long"):
        YamlFile(tmp_path / "a.yaml", data=b"- " + b"x" * 256).read(list[Path])
