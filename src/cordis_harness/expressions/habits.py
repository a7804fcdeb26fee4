"""The right form for what people bring from JSONPath, Jinja, JavaScript and Python."""

import re

from cordis_harness.expressions.source import QUOTED

_SYNTAX = {
    r"\{\{|\{%": "write the expression without braces, with paths that start with `$.`",
    r"\[\s*\*\s*\]|\.\*|\.\.": "for a field of every item, write `list.map(x, x.field)`",
    r"\[\s*\?": "to choose items, write `list.filter(x, x.field > 1)`",
    r"\[[\d\s-]*:[\d\s-]*\]": "for a part, write `list.slice(0, 3)` or `text.substring(0, 3)`",
    r"=>": "write `list.map(x, x.field)`, with a comma for the arrow",
    r"[=!]==": "the operators are == and !=",
    r"\?\?|\?\.|\|\s*default\b": "for a default, write `has($.x) ? $.x : ...`",
    r"(?<!\|)\|(?!\|)": "there are no filters; call a function, as in `$.x.size()`",
    r"\bif\b": "write `test ? this : that`",
    r"\bnot\b": "write `!(...)`",
    r"\bis\b": "write `has($.x)`, or compare with ==",
    r"^[^)]*\([^)]*$|^[^\]]*\[[^\]]*$": (
        "a bracket is left open; inside {...} or [...], YAML ends an unquoted value at a comma"
    ),
    r"^_0[\s,:/]+(?!in\b)\w": "to build text, write `$.a + ' and ' + $.b`",
}
_FUNCTIONS = {
    "len count": "size(x)",
    "includes": "x.contains(y)",
    "lower toLowerCase": "x.lowerAscii()",
    "upper toUpperCase": "x.upperAscii()",
    "strip": "x.trim()",
    "str toString toFixed": "string(x)",
    "float parseFloat Number": "double(x)",
    "parseInt": "int(x)",
    "some any": "list.exists(x, ...)",
    "every": "list.all(x, ...)",
    "find first": "list.filter(x, ...)[0]",
    "format concat": "'text ' + string(x)",
    "now": "$.now",
    "success failure always": '$.NODE.status == "success"',
}


def in_syntax(source: str) -> str:
    """A suffix for a syntax error; empty when no habit shows."""
    code = re.sub(QUOTED, "''", source, flags=re.VERBOSE | re.DOTALL)
    return next((f"; {form}" for habit, form in _SYNTAX.items() if re.search(habit, code)), "")


def for_function(name: str) -> str:
    forms = (form for names, form in _FUNCTIONS.items() if name in names.split())
    return next((f"; write `{form}`" for form in forms), "")
