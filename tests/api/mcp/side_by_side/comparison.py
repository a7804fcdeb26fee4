"""Has one client meet servers directly and through a gateway, and names every difference."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.processes import CORDIS, ROOT, missing, needs

HERE = Path(__file__).parent
CLIENTS = ["python auto", "python legacy", "typescript-1 legacy", "typescript-2 auto"]
# What a server itself says differently each time: the date, the time of day and a counter.
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\dT|\d+:\d\d:\d\d\s[AP]M|\w+day(?=\W)|(?<=thoughtHistoryLength)[\\\": ]+\d+"
)
# The gateway's user keeps its session, and so what the calls of an earlier visit have made.
_MADE = "demo://resource/session/README.md.gz"


def entry_of(name, server):
    place = {"endpoint": server.url} if server.url else server.place
    return {"name": name, "protocol": "mcp", **place}


def differences(client, servers, gateway):
    direct = _visit(client, [{**s.place, **s.requests()} for s in servers.values()])
    each = [server.requests(f"{name}__") for name, server in servers.items()]
    requests = {kind: [one for own in each for one in own[kind]] for kind in each[0]}
    bridge = [*map(str, CORDIS), "mcp", "--url", gateway.url]
    found = []
    for way_in, place in (("/mcp", {"url": f"{gateway.url}/mcp"}), ("stdio", {"command": bridge})):
        [through] = _visit(client, [{**place, **requests}])
        results = iter(through["results"])
        found += _compare_features(way_in, servers, direct, through)
        for (name, server), seen in zip(servers.items(), direct, strict=True):
            where = f"{way_in} {name}"
            if (seen["instructions"] or "").strip() not in (through["instructions"] or ""):
                found.append(f"{where}: its instructions are lost")
            found += _compare(where, _tools(seen["tools"]), _tools(through["tools"], f"{name}__"))
            for (tool, _), result in zip(server.calls, seen["results"], strict=True):
                found += _compare_results(f"{where} {tool}()", result, next(results))
    return found


def _compare_features(where, servers, direct, through):
    """No two of these servers have the same URI, so none may change."""
    expected = {"resources": {}, "templates": {}, "prompts": {}, "asked": []}
    others = {"reads": [], "prompts": [], "completions": []}
    for (name, server), seen in zip(servers.items(), direct, strict=True):
        assert len(seen["asked"]) == server.questions, (name, seen["results"][-2:])
        assert not any("thrown" in result for result in seen["others"]), seen["others"]
        expected["resources"] |= {one["uri"]: one for one in seen["resources"]}
        expected["templates"] |= {one["uriTemplate"]: one for one in seen["templates"]}
        for one in seen["prompts"]:
            expected["prompts"][f"{name}__{one['name']}"] = _without(one, "name")
        expected["asked"] += seen["asked"]
        results = iter(seen["others"])
        for kind, of_kind in others.items():
            of_kind += [next(results) for _ in getattr(server, kind)]
    got = {
        "resources": {one["uri"]: one for one in through["resources"] if one["uri"] != _MADE},
        "templates": {one["uriTemplate"]: one for one in through["templates"]},
        "prompts": {one["name"]: _without(one, "name") for one in through["prompts"]},
        "asked": through["asked"],
    }
    for seen, results in ((expected, itertools.chain(*others.values())), (got, through["others"])):
        # The modern era has no `elicitationId`, and only it has hints for caches.
        seen["asked"] = {n: _without(q, "elicitationId") for n, q in enumerate(seen["asked"])}
        seen |= {n: _without(_result(r), "ttlMs", "cacheScope") for n, r in enumerate(results)}
    return _compare(where, expected, got)


def _visit(client, visits):
    name, mode = client.split()
    if name == "python":
        command = [sys.executable, HERE / "client.py", mode]
    else:
        directory = Path(os.environ.get("TOOLS", ROOT / ".tools")) / f"mcp-client-{name[-1]}"
        if not directory.exists():
            missing(f"{directory} is missing; .ci/run installs it")
        command = [needs("node"), HERE / "client.cjs", directory, name[-1], mode]
    done = subprocess.run(
        command, input=json.dumps(visits), capture_output=True, text=True, timeout=150, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def _tools(listed, prefix=""):
    """The gateway has no tasks: it leaves out a tool that needs one, and what tools say of them."""
    return {
        tool["name"].removeprefix(prefix): _without(tool, "name", "execution")
        | {"inputSchema": _with_typed_params(tool["inputSchema"])}
        for tool in listed
        if tool["name"].startswith(prefix)
        and tool.get("execution", {}).get("taskSupport") != "required"
    }


def _with_typed_params(schema):
    """The gateway spells out a param that is only a reference, as models misread those."""

    def spelt_out(param):
        if "$ref" not in param:
            return param
        *_, holder, name = param["$ref"].split("/")
        return schema[holder][name] | _without(param, "$ref")

    params = schema.get("properties", {})
    return schema | {"properties": {name: spelt_out(param) for name, param in params.items()}}


def _compare_results(where, direct, through):
    if "thrown" in direct:  # a server's JSON-RPC error becomes a result, for the model to read
        said = through["_meta"].get("cordis/error", {}).get("message") if "_meta" in through else ""
        is_same = direct == through or (said and through["isError"] and said in direct["thrown"])
        return [] if is_same else [f"{where}: {direct} became {through}"]
    return _compare(where, _result(direct), _result(through))


def _result(result):
    ours = ("cordis/meta", "cordis/error", "io.modelcontextprotocol/serverInfo")
    meta = _without(result.get("_meta", {}), *ours)
    result = {"isError": False, **_without(result, "resultType"), "_meta": meta}
    return {key: _unvaried(value) for key, value in result.items()}


def _unvaried(value):
    if isinstance(value, dict):
        return {k: _unvaried(v) for k, v in _without(value, "thoughtHistoryLength").items()}
    if isinstance(value, list):
        return list(map(_unvaried, value))
    return _VARYING.sub("", value) if isinstance(value, str) else value


def _without(fields, *keys):
    return {key: value for key, value in fields.items() if key not in keys}


def _compare(where, direct, through):
    if isinstance(direct, dict) and isinstance(through, dict):
        return [
            difference
            for key in direct | through
            for difference in _compare(
                f"{where}/{key}", direct.get(key, ...), through.get(key, ...)
            )
        ]
    return [] if direct == through else [f"{where}: {direct!r:.300} became {through!r:.300}"]
