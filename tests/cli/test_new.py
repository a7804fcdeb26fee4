import contextlib
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution, distribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cordis_harness.cli.tester.checks import Failed
from cordis_harness.cli.tester.requirements import requirement_checks
from cordis_runtime.yaml_file import read_contract
from tests.support.processes import ROOT, cordis, environment

ALONE = {"PYTHONPATH": ""}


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


@pytest.fixture
def venv(plugin, tmp_path):
    """The plugin's requirements alone. Libraries are linked from here, so no index is needed."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", cwd=tmp_path)
    python, [site] = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    pip(python, "install", "--no-index", "--no-deps", "-r", "requirements.txt", cwd=plugin)
    waiting = list(Distribution.at(next(site.glob("cordis_sdk-*"))).requires)
    for required in map(Requirement, waiting):
        if not required.marker or required.marker.evaluate({"extra": ""}):
            library = distribution(required.name)
            assert library.version in required.specifier
            waiting += library.requires or []
            for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(library.locate_file(top))
    return python


def pip(python, *words, cwd):
    return run(sys.executable, "-m", "pip", "--python", python, *words, cwd=cwd, env=ALONE)


def test_it_runs_on_its_requirements_alone(plugin, venv, start_gateway):
    assert "Ran 2 tests" in run(venv, "-m", "unittest", cwd=plugin, env=ALONE)
    absent = ("cordis_harness", "pyqwest", "cryptography", "typer")
    find = f"from importlib.util import find_spec; print(any(map(find_spec, {absent})))"
    assert run(venv, "-c", find, cwd=plugin, env=ALONE) == "False\n"
    command = [str(venv), "-E", "main.py"]
    gateway = start_gateway({"name": "words", "path": str(plugin), "command": command})
    assert gateway.result("word.Count", {"text": "a b"}) == {"words": 2}
    for variable, library in (("CORDIS_DISCOVERY", "pyqwest"), ("CORDIS_JWKS", "pyjwt[crypto]")):
        env = environment({variable: "x", "CORDIS_PORT": "0"})
        ended = subprocess.run(command, cwd=plugin, env=env, capture_output=True, text=True)
        assert (ended.returncode, f"add {library} to" in ended.stderr) == (1, True)


def test_its_libraries_cover_what_the_sdk_imports_at_any_time(plugin):
    wheel = zipfile.ZipFile(next(plugin.glob("vendor/cordis_sdk-*.whl")))
    code = "".join(wheel.read(name).decode() for name in wheel.namelist() if name.endswith(".py"))
    imported = set(
        re.findall(r"^ *(?:from|import) (\w+)[\w.]*(?: import |$|  #)", code, re.MULTILINE)
    )
    metadata = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    required = set(map(canonicalize_name, re.findall(r"Requires-Dist: ([\w.-]+)", metadata)))
    providers = packages_distributions()
    # An author who uses pydantic installs it, and pyjwt[crypto] brings cryptography.
    for name in imported - sys.stdlib_module_names - {"pydantic", "pydantic_core", "cryptography"}:
        if not name.startswith("cordis_"):
            assert required & set(map(canonicalize_name, providers[name])), name


@pytest.mark.parametrize("install", ["editable", "wheel"])
def test_beside_the_whole_of_cordis_neither_harms_the_other(plugin, venv, tmp_path, install):
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    if install == "editable":
        (site / "_editable_impl_cordis_harness.pth").write_text(str(ROOT / "src"))
    else:
        shutil.copytree(ROOT / "src", site, dirs_exist_ok=True)
    where = ("-c", "import cordis_sdk; print(cordis_sdk.__file__)")
    whole = f"{ROOT / 'src' if install == 'editable' else site}/cordis_sdk/__init__.py\n"
    assert run(venv, *where, cwd=plugin, env=ALONE) == whole
    pip(venv, "uninstall", "-y", "cordis-sdk", cwd=plugin)
    assert run(venv, *where, cwd=plugin, env=ALONE) == whole


@pytest.mark.parametrize(
    ("file", "text", "place"),
    [
        ("requirements.txt", "msgspec\r\nCordis_SDK[otlp] >=0.1 # ours\r\n", "requirements.txt:2"),
        ("requirements.txt", "-r more.txt\n-r requirements.txt", "more.txt:1"),
        ("pyproject.toml", '[project]\ndependencies = ["cordis-sdk"]', "pyproject.toml"),
        ("requirements.txt", "cordis_sdk-0.1.0-py3-none-any.whl\ncordis-sdk @ file:///a.whl", None),
        ("requirements.txt", "--no-index\n-f vendor\ncordis-sdk", None),
    ],
)
def test_a_requirement_that_would_come_from_an_index_is_explained(
    plugin, tmp_path, file, text, place
):
    shutil.copytree(plugin / "vendor", tmp_path / "vendor")
    (tmp_path / "more.txt").write_text("cordis-harness")
    (tmp_path / file).write_text(text)
    advice = rf"^{place}: .* from a package index.* ./vendor/cordis_sdk-"
    with pytest.raises(Failed, match=advice) if place else contextlib.nullcontext():
        for check in requirement_checks(tmp_path):
            check.run()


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
