import pytest

from cordis_harness.catalog.plugin import Policies
from cordis_harness.config.harness import Config
from cordis_harness.config.patch import Override
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.findings import ConfigError

PLUGIN = "plugins:\n  - name: a\n    endpoint: http://127.0.0.1:1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **environ):
        (tmp_path / "harness.yaml").write_text(text)
        return Config(tmp_path / "harness.yaml", environ)

    return load


def test_an_empty_file_is_a_gateway_on_loopback(load, tmp_path):
    config = load("# nothing yet\nplugins:\n")
    assert (config.settings.server.host, config.plugins) == ("127.0.0.1", {})
    assert config.data_dir == tmp_path / ".cordis"


def test_paths_start_at_the_file_and_one_item_may_stand_for_a_list(load, tmp_path):
    config = load(f"data_dir: state\npipelines: a.yaml\n{PLUGIN}    fallback: empty\n")
    assert config.data_dir == tmp_path / "state"
    assert (config.settings.pipelines, config.plugins["a"].config.fallback) == (
        ("a.yaml",),
        ("empty",),
    )


def test_plugins_may_share_settings_through_an_anchor(load):
    config = load(
        f"all: &all {{timeout_ms: 5, retry_count: 1}}\n{PLUGIN}    <<: *all\n    retry_count: 0\n"
    )
    assert (config.plugins["a"].config.timeout_ms, config.plugins["a"].config.retry_count) == (5, 0)


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        *(
            (f"data_dir: '{text}'", 1, "write ${NAME}")
            for text in ("${A:?x}", "${A", "${A:-${B:-c}}", "$MY_KEY")
        ),
        (PLUGIN + "    headers: {a:1}", 4, "a space"),
        (PLUGIN + "    headers: {a: }", 4, "no value"),
        ("plugin: []", 1, "did you mean 'plugins'"),
        ("server:\n  port: 99999", 2, "server.port"),
        ("server:\n  port: ${PORT}", 2, "PORT is not set"),
        ("auth:\n  keys: [{name: a, key: ${KEY}}]", 2, "in quotes"),
        (PLUGIN + "    timeout: 5", 4, "did you mean 'timeout_ms'"),
        (PLUGIN + "    protocol: grpc", 4, "grpc"),
        (PLUGIN + "    fallback: [emty]", 4, "emty"),
        (PLUGIN + "    fallback:\n      - {plugin: b, value: 1}", 5, "one of"),
        (
            PLUGIN
            + "    methods:\n      ok: {retry_count: 1}\n      bad:\n        retry_count: -1",
            7,
            "methods.bad.retry_count",
        ),
        (PLUGIN + "    ca_cert: nowhere.pem", 4, "nowhere.pem: cannot be read"),
        (PLUGIN + '    headers: {x: "a\\r\\nb"}', 2, "header"),
        (PLUGIN + PLUGIN.removeprefix("plugins:\n"), 4, "another plugin is named 'a'"),
        (PLUGIN.replace("http://", ""), 2, "a URL such as"),
        ("plugins:\n  - name: a", 2, "needs `endpoint`"),
        ("plugins:\n  - name: a\n    path: .", 3, "no main.py"),
    ],
)
def test_a_fault_names_its_line_and_cause(load, text, line, says):
    with pytest.raises(ConfigError) as caught:
        load(text)
    [finding] = caught.value.findings
    assert says in finding.message
    assert finding.line == line


def test_the_order_of_precedence(load):
    def timeout(override=None, method="", plugin="", declared=None, shared=""):
        config = load(
            f"cordis: {{{shared}}}\n{PLUGIN}    {plugin}\n    methods: {{m: {{{method}}}}}"
        )
        spec = MethodSpec(
            name="m", input_schema={"type": "object"}, output_schema={}, timeout_ms=declared
        )
        policies = Policies(
            Override(timeout_ms=override), config.plugins["a"].config, config.settings.cordis
        )
        return policies.of_method(Method(spec)).timeout_ms

    sources = {
        "override": 1,
        "method": "timeout_ms: 2",
        "plugin": "timeout_ms: 3",
        "declared": 4,
        "shared": "timeout_ms: 5",
    }
    assert [timeout(**dict(list(sources.items())[n:])) for n in range(6)] == [1, 2, 3, 4, 5, 30_000]
