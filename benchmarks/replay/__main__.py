"""`python -m benchmarks.replay [DOCUMENT...]`; by default, five well-known APIs."""

import argparse
import json
import random
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.replay.run import DIRECTORY, WELL_KNOWN, Report, load, replay

parser = argparse.ArgumentParser(prog="python -m benchmarks.replay")
parser.add_argument("documents", nargs="*", help=f"files, or any of {', '.join(WELL_KNOWN)}")
parser.add_argument("--random", type=int, default=0, help="add so many, each of another provider")
parser.add_argument("--seed", type=int, default=0, help="for --random")
parser.add_argument("--sample", type=int, help="call at most so many operations of each")
parser.add_argument("--load-only", action="store_true", help="only count what is served")
parser.add_argument(
    "--examples-from", type=Path, help="for YAML or Swagger 2.0: the same API as OpenAPI 3 in JSON"
)
parser.add_argument("--show", type=int, default=2, help="findings to print of each sort")
options = parser.parse_args()

names = options.documents or ([] if options.random else list(WELL_KNOWN))
paths = [WELL_KNOWN.get(name, Path(name).absolute()) for name in names]
providers = defaultdict(list)
for file in sorted(DIRECTORY.rglob("[!_]*.json")):
    providers[file.relative_to(DIRECTORY).parts[0]].append(file)
choose = random.Random(options.seed)
paths += map(choose.choice, choose.sample(list(providers.values()), options.random))

total = Counter[str]()
for path in paths:
    if options.load_only:
        load(path, report := Report())
    else:
        report = replay(path, options.sample, options.examples_from)
    total += report.counts
    if report.findings or not options.load_only:
        print(f"{path.parent.name}/{path.name}: {dict(report.counts)}", flush=True)
    shown = Counter[tuple[str, str]]()
    for kind, operation, detail in report.findings:
        sort = kind, re.split("[:/]", detail)[0][:30]
        shown[sort] += 1
        if shown[sort] <= options.show:
            print(f"    {kind}: {operation}: {detail}")
share = total["served"] / max(total["operations"], 1)
print(f"{len(paths)} documents, {share:.2%} of operations served")
print(json.dumps(total))
sys.exit(share < 0.995 or total["withheld"] > 0)
