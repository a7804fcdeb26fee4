"""Does what docs/tutorial.md says, and expects what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from cordis_runtime.ports import free_port
from tests.support.processes import ROOT, cordis, environment, needs

BLOCK = re.compile(r"(?:[Rr]eplace `(\S+)`:\n\n)?```\w+\n(.*?)```", re.DOTALL)


def test_the_tutorial_works_as_written(tmp_path, start_process):
    needs("curl")
    port, directory, commands_run = free_port(), tmp_path, 0
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "PORT": str(port), "no_proxy": "*"}
    text = (ROOT / "docs/tutorial.md").read_text().replace("localhost:8080", f"localhost:{port}")
    for file, block in BLOCK.findall(text):
        if file:
            (directory / file).write_text(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            commands_run += 1
            if command.startswith("cd "):
                directory /= command.removeprefix("cd ")
            elif command == "cordis serve":
                start_process(command.split(), port=port, cwd=directory, env=env)
            else:
                run(command, shown, directory, env)
    assert commands_run == text.count("\n$ ")


def run(command, shown, directory, env):
    done = subprocess.run(
        command, shell=True, cwd=directory, env=environment(env), capture_output=True, text=True
    )
    output = done.stdout + done.stderr
    assert [line for line in shown if line not in output] == [], output
    assert done.returncode == shown[0].startswith(("FAIL", "error")), output


def test_the_typed_plugin_in_the_manual_passes_the_tester(tmp_path):
    blocks = [block for _, block in BLOCK.findall((ROOT / "docs/plugins.md").read_text())]
    [typed] = [block for block in blocks if "@plugin.method" in block]
    (tmp_path / "main.py").write_text(typed)
    assert "checks passed" in cordis("test", tmp_path).stdout
