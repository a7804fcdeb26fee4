"""Small sound plugins, and a way to put one fault into each."""

import shutil

from cordis_harness.cli.tester.run import results_of
from cordis_harness.cli.tester.subject import Options
from tests.support.processes import ROOT, environment, needs, needs_module

SHARE_YAML = """\
name: share
timeout_ms: 20000
input_schema:
  type: object
  required: [amount, people]
  properties:
    amount: {type: integer, minimum: 0, maximum: 100000}
    people: {type: array, maxItems: 20, items: {type: string, maxLength: 30}}
    rounding: {enum: [down, up]}
output_schema:
  type: object
  required: [each, at]
  properties:
    each: {type: integer}
    at: {type: string, format: date-time}
examples:
  - {amount: 90, people: [a, b]}
"""
SHARE_MAIN = """\
import asyncio, math, os, time
from datetime import UTC, datetime

from cordis_sdk import CordisError, CordisPlugin, register_method

plugin = CordisPlugin()
ROUND = {"down": math.floor, "up": math.ceil}


@register_method("share")
async def share(params):
    amount, people = params["amount"], params["people"]
    if not people:
        raise CordisError(-32602, "nobody to share with")
    each = ROUND[params.get("rounding", "down")](amount / len(people))
    return {"each": each, "at": datetime.now(UTC)}


plugin.run()
"""
HALVE_MAIN = """\
import os

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

app = FastAPI()


class Given(BaseModel):
    n: int = Field(ge=0, le=100)


@app.get("/health")
def health():
    return {"status": "UP"}


@app.get("/describe")
def describe():
    return {
        "name": "halve",
        "input_schema": {
            "type": "object",
            "required": ["n"],
            "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 100}},
        },
        "output_schema": {"type": "object", "properties": {"half": {"type": "integer"}}},
    }


@app.post("/execute")
def execute(given: Given):
    return {"half": given.n // 2}


uvicorn.run(app, port=int(os.environ["CORDIS_PORT"]), log_level="warning")
"""
NODE = ("node", "main.mjs")


def write_plugin(directory, base, *changes):
    """Each change is (old, new), in whichever file holds `old`. Gives the command to run."""
    if base == "node":
        needs("node")
        shutil.copy(ROOT / "examples/node-plugin/main.mjs", directory)
    elif base == "fastapi":
        needs_module("fastapi")
        (directory / "main.py").write_text(HALVE_MAIN)
    else:
        (directory / "main.py").write_text(SHARE_MAIN)
        (directory / "plugin.yaml").write_text(SHARE_YAML)
    for old, new in changes:
        [file] = [f for f in directory.iterdir() if f.is_file() and old in f.read_text()]
        file.write_text(file.read_text().replace(old, new))
    return NODE if base == "node" else ()


def run_tester(listing=None, **options):
    return list(results_of(Options(environment=environment(), **options), listing))


def said(results, verdict):
    """Every result of that verdict, as text."""
    return "\n".join(f"{r.name}: {r.detail}" for r in results if r.verdict == verdict)
