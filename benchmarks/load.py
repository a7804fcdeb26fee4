"""Load from h2load, with its answers verified, and medians of interleaved runs."""

import json
import math
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from benchmarks import rig


@dataclass(frozen=True)
class Sample:
    calls_per_s: float
    cpu_us: float
    p50_ms: float
    p99_ms: float
    max_ms: float
    memory_mb: float


@dataclass
class Contender:
    """One request to one server. `is_right` judges the JSON of an answer."""

    name: str
    server: rig.Server
    path: str
    body: Any
    is_right: Callable[[Any], bool]
    headers: dict[str, str] = field(default_factory=dict)
    status: int = 200

    def __post_init__(self) -> None:
        self.data = json.dumps(self.body, separators=(",", ":")).encode()
        self._file = self.server.log.with_name(f"body-{id(self)}.json")
        self._file.write_bytes(self.data)

    def verify(self) -> int:
        """Gives the size of a right answer."""
        status, answer = rig.fetch(self.server.url + self.path, self.data, self.headers)
        try:
            if status == self.status and self.is_right(json.loads(answer)):
                return len(answer)
        except (ValueError, LookupError):
            pass
        sys.exit(f"{self.name} gave a wrong answer: HTTP {status} {answer[:600]!r}")

    def start(self, callers: int, *options: object) -> tuple["subprocess.Popen[str]", Path]:
        """h2load over HTTP/1.1, and the file of its timings."""
        timings = self._file.with_suffix(".tsv")
        timings.unlink(missing_ok=True)
        headers = {"content-type": "application/json", **self.headers}
        command = [
            rig.program("h2load", "nghttp2-client"), "--h1", f"-c{callers}", *options,
            "-d", self._file, f"--log-file={timings}",
            *(f"-H{name}: {value}" for name, value in headers.items()), self.server.url + self.path,
        ]  # fmt: skip
        return subprocess.Popen(
            rig.pinned(rig.LOAD_CORE, command), stdout=subprocess.PIPE, text=True
        ), timings

    def run(
        self,
        callers: int = 64,
        seconds: float = 3,
        *,
        calls: int | None = None,
        calls_per_s: float | None = None,
    ) -> Sample:
        size, cpu_s = self.verify(), self.server.cpu_s()
        options = [f"-n{calls}" if calls else f"-D{int(seconds * 1000)}ms"]
        options += [f"--rps={calls_per_s / callers}"] if calls_per_s else []
        load, timings = self.start(callers, *options)
        report = load.communicate()[0]
        cpu_s, memory_mb = self.server.cpu_s() - cpu_s, self.server.memory_mb()
        rows = read_timings(timings)
        self._require_all_right(rows, report, size)
        self.verify()
        waits = sorted(wait for _, wait in rows)
        rate = float(re.findall(r"([\d.]+) req/s", report)[0])
        return Sample(
            rate,
            cpu_s / len(rows) * 1e6,
            quantile(waits, 0.5),
            quantile(waits, 0.99),
            waits[-1],
            memory_mb,
        )

    def _require_all_right(self, rows: list[tuple[int, float]], report: str, size: int) -> None:
        """MCP reports errors with HTTP 200, so the answers must also be the right size."""
        received = int(re.findall(r"\((\d+)\) data", report)[0])
        lost = int(re.findall(r"(\d+) errored", report)[0])
        wrong = sum(status != self.status for status, _ in rows)
        if not rows or wrong or lost or not 0.97 < received / len(rows) / size < 1.1:
            sys.exit(f"{self.name} gave wrong answers under load:\n{report}")


def read_timings(file: Path) -> list[tuple[int, float]]:
    """Each call's status and milliseconds."""
    with file.open() as lines:
        return [(int(status), int(micros) / 1000) for _, status, micros in map(str.split, lines)]


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[math.ceil(share * len(ordered)) - 1]


def interleaved(contenders: Sequence[Contender], rounds: int = 3, **load: Any) -> dict[str, Sample]:
    """A round to warm up, then the median of each figure."""
    warm_up = load if load.get("calls") else load | {"seconds": 1}
    for contender in contenders:
        contender.run(**warm_up)
    runs = [[contender.run(**load) for contender in contenders] for _ in range(rounds)]
    return {
        contender.name: Sample(
            *(statistics.median(getattr(s, f.name) for s in samples) for f in fields(Sample))
        )
        for contender, samples in zip(contenders, zip(*runs, strict=True), strict=True)
    }


def print_samples(title: str, samples: dict[str, Sample], *baselines: str) -> None:
    """With each row's calls a second as a multiple of each baseline's."""
    heads = [
        "",
        "calls/s",
        "CPU µs/call",
        "p50 ms",
        "p99 ms",
        "MB",
        *(f"x {name}" for name in baselines),
    ]
    rows = [
        [
            name, f"{s.calls_per_s:,.0f}" if s.calls_per_s > 50 else f"{s.calls_per_s:.1f}",
            f"{s.cpu_us:,.0f}", f"{s.p50_ms:.2f}", f"{s.p99_ms:.2f}", f"{s.memory_mb:.0f}",
            *(f"{s.calls_per_s / samples[other].calls_per_s:.3g}" for other in baselines),
        ]
        for name, s in samples.items()
    ]  # fmt: skip
    print_table(title, heads, rows)


def print_table(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(3, *map(len, column)) for column in zip(heads, *rows, strict=True)]
    print(f"\n{title}\n")
    for first, *rest in (heads, ["-" * width for width in widths], *rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)
