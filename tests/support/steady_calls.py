"""Steady calls in the background."""

import contextlib
import threading

import httpx

from tests.support.processes import eventually


@contextlib.contextmanager
def steady_calls(send, threads=4):
    """Gives the list of outcomes, once it has begun to fill: responses, and transport errors."""
    outcomes, stop = [], threading.Event()

    def repeat():
        while not stop.is_set():
            try:
                outcomes.append(send())
            except httpx.TransportError as error:
                outcomes.append(error)
                return

    workers = [threading.Thread(target=repeat) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        eventually(lambda: len(outcomes) >= threads)
        yield outcomes
    finally:
        stop.set()
        for worker in workers:
            worker.join()


def wait_for_more(outcomes, count=20):
    wanted = len(outcomes) + count
    eventually(lambda: len(outcomes) >= wanted, interval=0.002)
