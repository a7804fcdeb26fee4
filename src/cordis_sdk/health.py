"""CPU and memory figures for `/health`."""

import time

import psutil

_MEGABYTE = 1024 * 1024
_MIN_SAMPLE_S = 1


class Usage:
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
