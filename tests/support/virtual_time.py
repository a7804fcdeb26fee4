"""An event loop on a fake clock: when every task waits, time jumps to the next timer."""

import asyncio
import functools
import inspect
import selectors
from unittest import mock


class _Selector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return super().select(0)


class _Loop(asyncio.SelectorEventLoop):
    def time(self):
        return self._selector.now


def on_fake_clock(test):
    """Decorates an async test, whose clock is then `now`, as is `time.monotonic`."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        loop = _Loop(_Selector())
        with (
            mock.patch("time.monotonic", loop.time),
            asyncio.Runner(loop_factory=lambda: loop) as r,
        ):
            r.run(test(*arguments, **fixtures))

    del run.__wrapped__  # or pytest would see a coroutine and run it on a real loop
    run.__signature__ = inspect.signature(test)
    return run


def now():
    return asyncio.get_running_loop().time()
