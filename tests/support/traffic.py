"""Steady calls from a few threads, none of which may fail."""

import threading
import time

from tests.support.processes import eventually

_MAX_S = 120


class Traffic:
    def __init__(self, gateway, method="work", params=None, callers=3, pause_s=0.01):
        self.replies = []
        self.failures = []
        self._call = lambda: gateway.call(method, params)
        self._pause_s = pause_s
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run) for _ in range(callers)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        assert not self.failures, self.failures[:3]
        assert kind or self.replies

    def next(self, count=40):
        """The next so many successful replies."""
        start = len(self.replies)
        eventually(lambda: self.failures or len(self.replies) >= start + count)
        assert not self.failures, self.failures[:3]
        return self.replies[start : start + count]

    def _run(self):
        give_up = time.monotonic() + _MAX_S
        while not self._stop.wait(self._pause_s) and time.monotonic() < give_up:
            try:
                reply = self._call().json()
            except Exception as error:
                reply = {"error": repr(error)}
            (self.failures if "error" in reply else self.replies).append(reply)
