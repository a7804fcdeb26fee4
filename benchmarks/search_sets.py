"""Public sets of tools, with requests and the right tools for each. None is kept in this project.

Each is read from `$CORDIS_SEARCH_SETS`, or else from `$CORDIS_SHARED/data/tools`.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import rig

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array"}
_TYPES |= {"str": "string", "int": "integer", "bool": "boolean"}
_TYPES |= {name: name for name in _TYPES.values()}


class SearchSet(NamedTuple):
    tools: list[dict[str, Any]]  # as a contract's methods
    requests: list[tuple[str, str]]  # each with the name of its tool


def toole(file: Path) -> SearchSet:
    data = json.loads(file.read_bytes())
    tools = [_tool(name, text, {}) for name, text in data["tools"].items()]
    return SearchSet(tools, [(query, name) for query, name in data["queries"]])


def bfcl(file: Path) -> SearchSet:
    """The functions of all cases together. Of several with one name, the first is taken."""
    answers = {
        a["id"]: a["ground_truth"] for a in _lines(file.parent / "possible_answer" / file.name)
    }
    tools: dict[str, dict[str, Any]] = {}
    requests = []
    for case in _lines(file):
        for one in case["function"]:
            params = one["parameters"]["properties"]
            tools.setdefault(one["name"], _tool(one["name"], one["description"], params))
        said = [turn["content"] for turn in case["question"][0] if turn["role"] == "user"]
        if case["id"] in answers:
            requests.append((said[-1], next(iter(answers[case["id"]][0]))))
    return SearchSet(list(tools.values()), requests)


def seal_tools(file: Path) -> SearchSet:
    """The requests that need one tool, of both test files and the development file."""
    tools = {
        one["api_name"]: _tool(
            one["api_name"].replace(" ", "_"), one["api_description"], one["parameters"]
        )
        for one in _lines(file.with_name("tool.jsonl"))
    }
    files = (file, file.with_name("test_out_domain.jsonl"), file.with_name("dev.jsonl"))
    cases = [case for one in files for case in _lines(one) if len(case["calling"]) == 1]
    return SearchSet(
        list(tools.values()), [(c["query"], tools[c["calling"][0]["api"]]["name"]) for c in cases]
    )


# name: its reader, its file, and where that is published
SETS: dict[str, tuple[Callable[[Path], SearchSet], str, str]] = {
    "ToolE": (toole, "toole.json", "a sample of HowieHwong/MetaTool; see docs/performance.md"),
    "BFCL live": (
        bfcl,
        "bfcl/BFCL_v4_live_multiple.json",
        "with possible_answer/, from berkeley-function-call-leaderboard/bfcl_eval/data"
        " in ShishirPatil/gorilla",
    ),
    "BFCL multiple": (bfcl, "bfcl/BFCL_v4_multiple.json", "from the same folder as BFCL live"),
    "BFCL live simple": (bfcl, "bfcl/BFCL_v4_live_simple.json", "from the same folder"),
    "BFCL simple": (bfcl, "bfcl/BFCL_v4_simple_python.json", "from the same folder"),
    "Seal-Tools": (
        seal_tools,
        "seal-tools/test_in_domain.jsonl",
        "with test_out_domain.jsonl, dev.jsonl and tool.jsonl,"
        " from Seal-Tools_Dataset in fairyshine/Seal-Tools",
    ),
}


def find(name: str) -> Path | None:
    shared = Path(os.environ.get("CORDIS_SHARED", rig.ROOT.parent / "shared")) / "data/tools"
    homes = [Path(os.environ.get("CORDIS_SEARCH_SETS", shared)), shared]
    return next((home / name for home in homes if (home / name).exists()), None)


def load(name: str) -> SearchSet | None:
    read, file, origin = SETS[name]
    if found := find(file):
        return read(found)
    print(f"{name} is skipped: put {file} in $CORDIS_SEARCH_SETS ({origin})")
    return None


def _lines(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _tool(name: str, description: str, params: dict[str, Any]) -> dict[str, Any]:
    schema = _schema({"type": "object", "properties": params})
    return {"name": name, "description": description, "input_schema": schema, "output_schema": {}}


def _schema(given: dict[str, Any]) -> dict[str, Any]:
    """These sets write Python's types."""
    schema = {key: given[key] for key in ("description", "enum") if given.get(key)}
    if given.get("type") in _TYPES:
        schema["type"] = _TYPES[given["type"]]
    if "properties" in given:
        schema["properties"] = {k: _schema(v) for k, v in given["properties"].items()}
    if isinstance(given.get("items"), dict):
        schema["items"] = _schema(given["items"])
    return schema
