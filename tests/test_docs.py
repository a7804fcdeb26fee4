"""The manual stays true to the product."""

import json
import re

import pytest

from cordis_protocol.schema import Schema
from cordis_runtime.yaml_file import YamlFile
from scripts.reference import generated
from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
SAMPLES = [*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("src/cordis_harness/demo/**/*.yaml")]


def test_the_reference_and_schemas_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_the_editors_schemas_accept_the_examples_and_catch_a_typo():
    for file in (file for file in SAMPLES if ".venv" not in file.parts):
        kind = file.stem if file.stem in ("harness", "plugin") else "pipeline"
        schema = Schema(json.loads((ROOT / f"docs/schemas/{kind}.json").read_text()))
        value = YamlFile(file).read(object)
        assert schema.problem(value) is None, file
        assert not schema.accepts(value | {"timeot_ms": 1})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("page", "says"), [("README.md", "Hello, Ada!"), ("README.zh.md", "你好，Ada！")]
)
def test_the_first_tool_works_as_written(page, says, tmp_path, start_gateway):
    text = (ROOT / page).read_text()
    files = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", text, re.DOTALL))
    (tmp_path / "greeter").mkdir()
    (tmp_path / "greeter/main.py").write_text(files["greeter/main.py"])
    gateway = start_gateway(files["harness.yaml"] + "server: {port: 0}")
    assert json.loads(gateway.cli("call", "greet", "name=Ada").stdout) == says
    assert gateway.call("greet", {"name": 7}).json()["error"]["data"]["path"] == "/name"
