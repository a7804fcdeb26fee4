"""Recognises literal text that was meant as an expression, and gives the right form."""

import re
from collections.abc import Collection

from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import BUILT_IN_NAMES, ExpressionError, Names
from cordis_protocol.names import shorten

FOREIGN_ROOTS = ("inputs", "steps", "needs", "tasks", "nodes", "params", "workflow")
PLACEHOLDER = re.compile(
    r"\$?\{\{.+?\}\}|\{%.+?%\}|\$\{.+?\}|\$\([\w.-]+\.\w+\)|\$(?:\.[^\W\d]|\[['\"])[^\s,;]*"
)
_NAME = re.compile(
    r"(?<![\w/@.-])(?P<opening>[.{$]|%\(|)(?P<name>[^\W\d][\w-]*)(?P<rest>[.\[]\S+)?"
)
_PATH = re.compile(r"[\w-]+(\.[\w-]+|\[\d+\])*")
_FILE_SUFFIX = re.compile(
    r"\.(csv|tsv|txt|md|jsonl?|ya?ml|toml|xml|html|pdf|docx|xlsx|png|jpe?g|wav|mp[34]|zip)", re.I
)
_IF_MEANT = "If it is meant as text, write {$expr: \"'...'\"}"


def advice_on(
    text: str, key: str | int, nodes: Collection[str], inputs: Collection[str]
) -> str | None:
    """For the `text` under `key`. `inputs` are the input's fields, as far as they are known."""
    was_escaped = text.startswith("$")
    mention = None if was_escaped else _mention(text, key, nodes, inputs)
    if mention is None:
        return None
    if _is_expression(text, nodes):
        return 'this is sent as text; to compute it, write {$expr: "..."} around it'
    steps = re.sub(r"^[\s{(%$.]+|[\s}).!?]+$", "", mention)
    is_path = _PATH.fullmatch(steps) and steps.partition(".")[0] not in FOREIGN_ROOTS
    path = f"$.{steps}" if is_path else "$.NODE.output.FIELD"
    form = f"`{path}`" if mention == text.strip() else f"{{$expr: \"'some text ' + {path}\"}}"
    sent = f"{shorten(mention, 60)!r} is sent as it is written"
    return f"{sent}; for its value, write {form}. {_IF_MEANT}"


def _mention(
    text: str, key: str | int, nodes: Collection[str], inputs: Collection[str]
) -> str | None:
    """The part that reads like an expression."""
    if found := PLACEHOLDER.search(text):
        return found[0]
    for found in _NAME.finditer(text):
        opening, name, rest = found["opening"], found["name"], found["rest"] or ""
        is_root = name in BUILT_IN_NAMES or name in inputs
        if name in nodes and re.match(r"\.(outputs?|status|result)\b", rest):
            return found[0]
        if opening == ".":  # all that is left of `$.`, if the text starts with it
            is_meant = not found.start() and (is_root or name == key)
        elif opening:
            is_meant = is_root or name == key or (name in nodes and bool(rest))
        elif rest:
            is_file = _FILE_SUFFIX.fullmatch(rest) and rest[1:] not in (key, *inputs)
            is_meant = found[0] == text and (is_root or name in FOREIGN_ROOTS) and not is_file
        else:
            is_meant = name == text and (name in inputs or name in ("item", key))
        if is_meant:
            return found[0]
    return None


def _is_expression(text: str, nodes: Collection[str]) -> bool:
    try:
        return bool(Expression(text, Names(nodes, item=True)).reads)
    except ExpressionError:
        return False
