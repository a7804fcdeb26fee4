import json
import random
import subprocess

import pytest

from cordis_harness.toolset.portable_patterns import is_portable
from tests.support import vendor_rules
from tests.support.processes import needs

PIECES = [
    *[
        r"a",
        r"z",
        r"0",
        r"-",
        r"^",
        r"$",
        r".",
        r"|",
        r"*",
        r"+",
        r"?",
        r"(",
        r"(",
        r")",
        r")",
        r"[",
        r"[",
        r"]",
        r"]",
        r"[^",
        r"{",
        r"}",
        r"&",
        r"~",
        r"/",
        r",",
        r"中",
        r"{2}",
        r"{1,3}",
        r"{,3}",
        r"{3,1}",
    ]
]
PIECES += [
    r"\d",
    r"\w",
    r"\-",
    r"\.",
    r"\:",
    r"\b",
    r"\1",
    r"\/",
    r"\]",
    r"\x41",
    r"\u4e00",
    r"\p{L}",
    r"\Z",
    r"(?:",
    r"(?=",
    r"(?<!",
    r"(?<n>",
    r"(?P<n>",
    r"(?i)",
]
REFUSED_BY_JAVASCRIPT = """
const refused = (p) => { try { new RegExp(p, "u"); } catch { return true; } };
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).filter(refused)));
"""


@pytest.mark.parametrize(
    "pattern",
    [r"^[\w.+\-]+@[a-z-]+\.\w{2,}$", r"^(?:\d{4})-(0[1-9]|1[0-2])?$", r"[\u4e00-\u9fa5]+?"],
)
def test_usual_patterns_are_portable(pattern):
    assert is_portable(pattern, to_vendors=True)


def test_only_clients_take_lookarounds():
    assert is_portable("^(?!a).", to_vendors=False) and not is_portable("^(?!a).", to_vendors=True)


def test_what_is_called_portable_compiles_in_real_engines():
    rng = random.Random(0)
    patterns = {"".join(rng.choices(PIECES, k=rng.randint(1, 7))) for _ in range(60_000)}
    portable = [pattern for pattern in patterns if is_portable(pattern, to_vendors=False)]
    assert len(portable) > 1000
    command = [needs("node"), "-e", REFUSED_BY_JAVASCRIPT]
    assert json.loads(subprocess.check_output(command, input=json.dumps(portable).encode())) == []
    for pattern in portable:
        if is_portable(pattern, to_vendors=True):
            assert not any(vendor_rules.schema_problems({"type": "object", "pattern": pattern}))
