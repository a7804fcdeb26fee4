import pytest

from cordis_harness.config.pipeline import matching_files
from cordis_harness.pipelines.files import PipelineFiles
from cordis_runtime import yaml_tree
from cordis_runtime.yaml_file import YamlFile


@pytest.mark.parametrize("pattern", ["x" * 300, "~no-such-user/a.yaml"], ids=["long", "home"])
def test_a_name_that_no_file_can_have_matches_nothing(tmp_path, pattern):
    assert matching_files(tmp_path, pattern) == []


def test_what_was_read_ahead_is_parsed_again_only_if_it_changed_since(tmp_path, monkeypatch):
    config, files = YamlFile(tmp_path / "harness.yaml", data=b""), PipelineFiles()
    for name in ("kept", "edited"):
        (tmp_path / f"{name}.yaml").write_text("nodes: [{id: old, capability: echo}]")
    files.read_ahead(config, ["*.yaml"])
    (tmp_path / "edited.yaml").write_text("nodes: [{id: new, capability: echo}]")
    parsed, parse = [], yaml_tree.parse
    monkeypatch.setattr(yaml_tree, "parse", lambda d, f: parsed.append(f.stem) or parse(d, f))
    pipelines, _ = files.load(config, ["*.yaml"])
    assert parsed == ["edited"]
    assert {name: list(p.nodes) for name, p in pipelines.items()} == {
        "kept": ["old"],
        "edited": ["new"],
    }
