"""Pipelines, wired into a gateway."""

from cordis_harness.app.gateway import Gateway


def install(gateway: Gateway) -> None:
    """Not built yet."""
