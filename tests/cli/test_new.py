import subprocess
import sys
import zipfile

import pytest

from cordis_runtime.yaml_file import read_contract
from tests.support.processes import cordis, environment


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("new") / "a folder" / "word.Count"
    assert cordis("new", directory).returncode == 0
    return directory


def run(*command, cwd, env=None):
    done = subprocess.run(
        command, cwd=cwd, env=environment(env), capture_output=True, text=True, timeout=150
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_its_own_tests_pass(plugin):
    assert "Ran 2 tests" in run(sys.executable, "-m", "unittest", cwd=plugin)


def test_its_requirements_install_a_cordis_that_works(plugin, tmp_path):
    install = ("install", "--no-index", "--no-deps", "--no-compile", "--target", tmp_path)
    run(sys.executable, "-m", "pip", *install, "-r", "requirements.txt", cwd=plugin)
    env = {"PYTHONPATH": str(tmp_path)}
    where = "import cordis_sdk; print(cordis_sdk.__file__)"
    assert str(tmp_path) in run(sys.executable, "-c", where, cwd=plugin, env=env)
    run(tmp_path / "bin" / "cordis", "new", "second", cwd=tmp_path, env=env)
    first, second = (
        zipfile.ZipFile(next(d.glob("vendor/*.whl"))) for d in (plugin, tmp_path / "second")
    )
    assert first.namelist() == second.namelist()


def test_the_gateways_keys_stay_out_of_git_and_of_the_image(plugin):
    for name in (".gitignore", ".dockerignore"):
        assert ".cordis" in (plugin / name).read_text().splitlines()


def test_a_name_that_yaml_would_read_as_something_else_is_kept(tmp_path):
    cordis("new", "null", cwd=tmp_path)
    assert read_contract(tmp_path / "null/plugin.yaml").name == "null"


@pytest.mark.parametrize(("name", "words"), [('a"b', "cannot name"), ("taken", "is not empty")])
def test_nothing_is_made_or_overwritten_on_a_refusal(tmp_path, name, words):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/main.py").write_text("mine")
    refused = cordis("new", name, cwd=tmp_path)
    assert (refused.returncode, words in refused.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["main.py", "taken"]
    assert (tmp_path / "taken/main.py").read_text() == "mine"
