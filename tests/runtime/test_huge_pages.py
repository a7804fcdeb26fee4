"""The restart that asks glibc for huge pages."""

import subprocess
import sys

import pytest

from tests.support.processes import environment

SCRIPT = f"""#!{sys.executable} -B
import os, sys
from cordis_runtime import huge_pages

huge_pages._MODE = sys.argv[1]
before = [os.getpid(), open("/proc/self/comm").read(), sys.argv, sys.flags.dont_write_bytecode]
print(os.environ.get("GLIBC_TUNABLES"), before, flush=True)
huge_pages.restart_with_huge_pages()
before[1] = open("/proc/self/comm").read()
print([name for name in os.environ if name.startswith(("GLIBC", "CORDIS"))], before, input())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has them")
def test_a_restart_changes_nothing_else_about_the_process(tmp_path):
    script, mode = tmp_path / "gateway", tmp_path / "the mode"
    script.write_text(SCRIPT)
    script.chmod(0o700)
    mode.write_text("always [madvise] never")
    env = {name: value for name, value in environment().items() if name != "GLIBC_TUNABLES"}
    said = subprocess.check_output([script, mode], input="typed", text=True, env=env, timeout=60)
    first, second, last = said.splitlines()
    assert second.startswith("glibc.malloc.hugetlb=1 ")
    assert last == f"[] {first.removeprefix('None ')} typed"
