"""What `/health` says: CPU and memory figures, and the verdict of the author's own check."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import psutil

from cordis_protocol import json_codec
from cordis_runtime import tasks
from cordis_sdk import exact

log = logging.getLogger("cordis.sdk")

HealthCheck = Callable[[Any], Awaitable[Any]]  # given the lifespan's state

_MEGABYTE = 1024 * 1024
_MIN_SAMPLE_S = 1
_WAIT_S = 0.8  # within the patience of a gateway, and of a Kubernetes probe
_CHECK_TIMEOUT_S = 10
_FORM = 'return True, False, or a dict such as {"status": "DOWN", "metrics": {"gpu_percent": 40}}'


class _Usage:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._sampled_at = time.monotonic()
        self._cpu_percent = self._process.cpu_percent()
        self._machine_percent = psutil.cpu_percent()

    def metrics(self) -> dict[str, float]:
        if time.monotonic() - self._sampled_at >= _MIN_SAMPLE_S:
            self._sampled_at = time.monotonic()
            self._cpu_percent = self._process.cpu_percent()
            self._machine_percent = psutil.cpu_percent()
        cores = psutil.cpu_count() or 1
        return {
            "cpu_usage_percent": self._cpu_percent,
            "mem_rss_mb": round(self._process.memory_info().rss / _MEGABYTE, 1),
            "cpu_free_cores": round(cores * (1 - self._machine_percent / 100), 2),
            "mem_free_mb": round(psutil.virtual_memory().available / _MEGABYTE),
        }


class Health:
    """One check runs at a time. While a slow one does, the verdict before it stands."""

    def __init__(self, check: HealthCheck | None, state: Any) -> None:
        self._check = check
        self._state = state
        self._usage = _Usage()
        self._running: asyncio.Task[None] | None = None
        self._is_up = check is None
        self._problem: str | None = None
        self._metrics: dict[str, Any] = {}

    async def report(self) -> dict[str, Any]:
        if self._check:
            if self._running is None or self._running.done():
                self._running = tasks.spawn(self._run(self._check))
            await asyncio.wait([self._running], timeout=_WAIT_S)
        metrics = self._usage.metrics() | self._metrics
        return {"status": "UP" if self._is_up else "DOWN", "metrics": metrics}

    async def aclose(self) -> None:
        await tasks.cancel([self._running])

    async def _run(self, check: HealthCheck) -> None:
        crash = None
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT_S) as timer:
                is_up, self._metrics = _verdict(await check(self._state))
            problem = None if is_up else "says DOWN"
        except Exception as error:
            crash, self._metrics = error, {}
            problem = f"raised {type(error).__name__}"
            if timer.expired():
                problem = f"took more than {_CHECK_TIMEOUT_S} s"
        # Only in the log, and only on a change: anyone may read /health, and it is read often.
        if problem != self._problem:
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "the health check %s", problem or "passes again", exc_info=crash)
        self._is_up, self._problem = problem is None, problem


def _verdict(said: Any) -> tuple[bool, dict[str, Any]]:
    if said is None or type(said) is bool:
        return said is not False, {}
    if isinstance(said, dict) and said.keys() <= {"status", "metrics"}:
        status, metrics = str(said.get("status", "UP")).upper(), said.get("metrics", {})
        if status in ("UP", "DOWN") and isinstance(metrics, dict):
            return status == "UP", json_codec.decode(exact.encode(metrics))
    raise TypeError(f"a health check must {_FORM}")
