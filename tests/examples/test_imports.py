"""An example can be imported, as a unit test of it would, and starts nothing by that."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT, environment, needs_venv

SCRIPTS = [
    script
    for folder in ("examples", "src/cordis_harness/cli/demo/project")
    for script in sorted((ROOT / folder).rglob("*.py"))
    if ".venv" not in script.parts and "__main__" in script.read_text()
]
IMPORT = """
import importlib, sys, threading
module = importlib.import_module(sys.argv[1])
if hasattr(module, "plugin"):
    module.plugin.methods()
print(threading.active_count())
"""


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: "/".join(script.parts[-2:]))
def test_importing_it_starts_nothing_and_needs_no_settings(script, tmp_path):
    imported = subprocess.run(
        [
            needs_venv("meeting") if script.parent.name in ("asr", "meeting") else sys.executable,
            "-B",
            "-c",
            IMPORT,
            script.stem,
        ],
        cwd=script.parent,
        env=environment({"PYTHONPATH": str(ROOT / "src"), "KB_FOLDER": str(tmp_path / "nowhere")}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (imported.stdout, imported.stderr) == ("1\n", "")
